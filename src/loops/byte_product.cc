#include "loops/byte_product.h"

#include "kernels/requantize.h"
#include "loops/chains.h"

namespace ranvier::loops {
namespace {

using kernels::IntegerEnding;
using kernels::Segment;
using kernels::step_bytes;
using kernels::Tile;
using kernels::TileArguments;

/// The most rows whose integer sums are kept at a time.
constexpr Index max_batch_rows = 48;
constexpr Index max_byte_columns = 64;

/// Leaves the sums over all of `depth` in `ending.sums`.
void sum_byte_chains(const Tile& tile, Depth depth, TileArguments arguments,
                     IntegerEnding& ending) {
  join_runs(depth, step_bytes, arguments.b_stride);
  Chains chains(tile, depth, arguments);
  arguments.integers = &ending;
  ending.continues = false;
  do {
    chains.next(arguments);
    tile.run(arguments);
    ending.continues = true;
  } while (!chains.done());
}

/// Ones, as either operand: a product with them sums the other.
constexpr auto ones = [] {
  std::array<std::byte, max_chain_steps * step_bytes> bytes{};
  bytes.fill(std::byte{1});
  return bytes;
}();

/// For each column, the sum over `depth` of its weights less their zero point.
void sum_columns(const Depth& depth, const TileArguments& arguments, std::int32_t* sums) {
  const IntegerEnding& ending = *arguments.integers;
  const Index tap_bytes = depth.run_steps * arguments.b_stride;
  const Index width = arguments.b_stride / step_bytes;
  if (tap_bytes == 0) return;
  const auto& [outer, middle, inner] = depth.loops;
  const auto taps_in = [&](Index bytes) { return bytes / tap_bytes * width; };
  const std::int32_t* const first = ending.tap_sums + taps_in(arguments.b - ending.panel);
  const std::array steps{taps_in(outer.b_bytes), taps_in(middle.b_bytes), taps_in(inner.b_bytes)};
  for (Index i = 0; i < outer.count; ++i) {
    for (Index j = 0; j < middle.count; ++j) {
      for (Index k = 0; k < inner.count; ++k) {
        const std::int32_t* const tap = first + i * steps[0] + j * steps[1] + k * steps[2];
        for (Index column = 0; column < width; ++column) sums[column] += tap[column];
      }
    }
  }
  const auto terms = static_cast<std::int32_t>(depth.steps() / depth.run_steps * ending.tap_depth);
  for (Index column = 0; ending.weight_zeros != nullptr && column < arguments.columns; ++column)
    sums[column] -= terms * ending.weight_zeros[column];
}

/// Each row's sum over `depth`. `room` is as large as the ending's sums.
void sum_rows(const Tile& tile, Depth depth, const TileArguments& rows, std::int32_t* room,
              std::int32_t* sums) {
  for (Depth::Loop& loop : depth.loops) loop.b_bytes = 0;
  IntegerEnding ending{.sums = room};
  sum_byte_chains(
      tile, depth,
      {.a = rows.a, .a_rows = rows.a_rows, .b = ones.data(), .rows = rows.rows, .columns = 1},
      ending);
  for (Index row = 0; row < rows.rows; ++row) sums[row] = room[row * tile.lanes];
}

/// Sums a few rows at a time into L1, and ends them from there.
void end_in_batches(const Tile& tile, const Depth& depth, const TileArguments& whole,
                    IntegerEnding ending) {
  // NOLINTBEGIN(*-member-init)
  alignas(64) std::array<std::int32_t, max_batch_rows * max_byte_columns> sums;
  std::array<std::int32_t, max_batch_rows> row_sums;
  // NOLINTEND(*-member-init)
  ending.sums = sums.data();
  if (ending.weight_zeros != nullptr) ending.row_sums = row_sums.data();
  const Index even = ceil_div(whole.rows, ceil_div(whole.rows, max_batch_rows));
  const Index height = std::min(max_batch_rows, round_up(even, tile.max_rows));
  TileArguments batch = whole;
  batch.integers = &ending;
  for (Index first = 0; first < whole.rows; first += height) {
    batch.a_rows = whole.a_rows + first;
    batch.c_rows = whole.c_rows + first;
    batch.rows = std::min(height, whole.rows - first);
    if (ending.row_zeros != nullptr) ending.row_zeros = whole.integers->row_zeros + first;
    if (ending.row_scales != nullptr) ending.row_scales = whole.integers->row_scales + first;
    if (ending.row_sums != nullptr) sum_rows(tile, depth, batch, sums.data(), row_sums.data());
    sum_byte_chains(tile, depth, batch, ending);
    ending.requantize(sums.data(), round_up(batch.columns, tile.lanes), batch);
    batch.next_b = 0;
  }
}

}  // namespace

// With zero points a and b, the sum of (x - a)(w - b) is that of x w, less a times that of w - b,
// less b times that of x. Only the taps of this product count, so a border needs nothing more.
void multiply_bytes(const Tile& tile, const Depth& depth, const TileArguments& whole) {
  IntegerEnding ending = *whole.integers;
  alignas(64) std::array<std::int32_t, max_byte_columns> column_sums{};
  alignas(64) std::array<std::int32_t, max_byte_columns> offsets{};
  if (ending.input_zero != 0 || ending.row_zeros != nullptr) {
    sum_columns(depth, whole, column_sums.data());
    // A term may wrap around, as the tile's sums do, where the exact sum does not.
    std::ranges::transform(column_sums, offsets.begin(),
                           [zero = ending.input_zero](std::int32_t sum) {
                             return static_cast<std::int32_t>(static_cast<std::uint32_t>(-zero) *
                                                              static_cast<std::uint32_t>(sum));
                           });
  }
  ending.offsets = offsets.data();
  ending.column_sums = column_sums.data();
  const bool has_row_terms =
      ending.weight_zeros != nullptr || ending.row_zeros != nullptr || ending.row_scales != nullptr;
  const bool is_simple =
      ending.bytes != nullptr ? !ending.steps.continues : ending.multipliers != nullptr;
  const bool in_registers = tile.rounds_to != DataType::none && is_simple && !has_row_terms;
  if (in_registers && Chains(tile, depth, whole).single()) {
    sum_byte_chains(tile, depth, whole, ending);
  } else {
    end_in_batches(tile, depth, whole, ending);
  }
}

void sum_steps(const Tile& tile, const std::byte* b, Index b_stride, Index steps,
               std::int32_t* sums) {
  static constexpr Index row = 0;
  IntegerEnding ending{.sums = sums};
  Segment segment{0, 0, 0};
  TileArguments arguments{.a = ones.data(),
                          .a_rows = &row,
                          .b = b,
                          .b_stride = b_stride,
                          .rows = 1,
                          .columns = b_stride / step_bytes,
                          .segments = &segment,
                          .segment_count = 1,
                          .integers = &ending};
  for (Index first = 0; first < steps; first += max_chain_steps, ending.continues = true) {
    arguments.steps = std::min(max_chain_steps, steps - first);
    segment = {0, first * b_stride, arguments.steps};
    tile.run(arguments);
  }
}

}  // namespace ranvier::loops
