#include "loops/product.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "kernels/requantize.h"

namespace ranvier::loops {
namespace {

using kernels::IntegerEnding;
using kernels::Segment;
using kernels::step_bytes;
using kernels::Tile;
using kernels::TileArguments;

void run_tile(const Tile& tile, const TileArguments& arguments) {
  if (tile.generated == nullptr) {
    tile.run(arguments);
  } else if (arguments.rehearsal) {
    tile.generated->prepare(arguments);
  } else {
    tile.generated->run(arguments);
  }
}

/// Joins loops whose runs continue each other in both A and B.
void join_runs(Depth& depth, Index a_stride, Index b_stride) {
  for (auto loop = depth.loops.rbegin(); loop != depth.loops.rend(); ++loop) {
    if (loop->count == 1) continue;
    if (loop->a_bytes != depth.run_steps * a_stride || loop->b_bytes != depth.run_steps * b_stride)
      return;
    depth.run_steps *= loop->count;
    loop->count = 1;
  }
}

/// Hands out the depth as chains of nearly equal length. For a generated tile, a chain is whole
/// runs or a piece of one run, so that its segments are alike and few lengths occur.
class Chains {  // NOLINT(*-member-init): the segments are written before they are read.
 public:
  Chains(const Tile& tile, const Depth& depth, Index b_stride)  // NOLINT(*-member-init)
      : depth_(depth),
        a_stride_(tile.words * step_bytes),
        b_stride_(b_stride),
        left_(depth.steps()) {
    // Integer sums are exact, so only the room for segments limits them.
    if (tile.multiplies_bytes()) chain_steps_ = (max_chain_steps - 1) * depth.run_steps;
    if (left_ <= chain_steps_) return;
    if (tile.generated != nullptr) {
      within_runs_ = depth.run_steps > max_chain_steps;
      if (!within_runs_) chain_steps_ -= chain_steps_ % depth.run_steps;
      return;
    }
    chain_steps_ = ceil_div(left_, ceil_div(left_, chain_steps_));
    // A lanewise tile tells its inputs apart by their place in the segment.
    if (tile.lanewise) chain_steps_ -= chain_steps_ % depth.run_steps;
  }

  bool done() const { return left_ == 0; }
  bool single() const { return left_ <= chain_steps_; }
  bool too_many_for_float() const {
    if (!within_runs_) return left_ > max_float_chains * chain_steps_;
    return left_ / depth_.run_steps * ceil_div(depth_.run_steps, chain_steps_) > max_float_chains;
  }

  /// Sets the segments of the next chain, and returns the offset in B of the chain after it.
  Index next(TileArguments& arguments) {
    int count = 0;

    arguments.steps = std::min(chain_steps_, within_runs_ ? depth_.run_steps - within_run_ : left_);
    for (Index room = arguments.steps; room > 0;) {
      const Index steps = std::min(room, depth_.run_steps - within_run_);
      segments_[count++] = {a_offset_ + within_run_ * a_stride_,
                            b_offset_ + within_run_ * b_stride_, steps};
      room -= steps;
      left_ -= steps;
      within_run_ += steps;

      if (within_run_ == depth_.run_steps) next_run();
    }
    arguments.segments = segments_.data();
    arguments.segment_count = count;
    return b_offset_ + within_run_ * b_stride_;
  }

 private:
  void next_run() {
    within_run_ = 0;
    for (int level = 2; level >= 0; --level) {
      const Depth::Loop& loop = depth_.loops[level];
      a_offset_ += loop.a_bytes;
      b_offset_ += loop.b_bytes;
      if (++position_[level] < loop.count) return;
      position_[level] = 0;
      a_offset_ -= loop.count * loop.a_bytes;
      b_offset_ -= loop.count * loop.b_bytes;
    }
  }

  const Depth& depth_;
  Index a_stride_;
  Index b_stride_;
  Index left_;
  Index chain_steps_ = max_chain_steps;
  bool within_runs_ = false;
  std::array<Index, 3> position_{};
  Index a_offset_ = 0;
  Index b_offset_ = 0;
  Index within_run_ = 0;
  std::array<Segment, max_chain_steps> segments_;
};

/// Sums the next chains, up to the most that float32 allows, in C itself.
void sum_chains(const Tile& tile, Chains& chains, TileArguments& arguments) {
  const kernels::Finish finish = arguments.finish;
  std::uint16_t* const rounded = arguments.rounded.values;
  const std::uintptr_t next_panel = arguments.next_b;
  const float* addend = finish.addend;
  for (Index chain = 1;; ++chain) {
    const Index next_b = chains.next(arguments);
    const std::uintptr_t next_chain =
        reinterpret_cast<std::uintptr_t>(arguments.b) + static_cast<std::uintptr_t>(next_b);
    arguments.next_b = next_panel == 0 || chains.done() ? next_panel : next_chain;
    const bool last = chains.done() || chain == max_float_chains;
    arguments.finish = last ? finish : kernels::Finish{};
    arguments.finish.addend = addend;
    arguments.rounded.values = last ? rounded : nullptr;
    run_tile(tile, arguments);
    if (last) break;
    addend = arguments.c;
  }
  arguments.finish = finish;
}

/// For a depth with too many chains: sums them in batches, a few rows at a time, and the batches in
/// float64.
[[gnu::noinline]] void sum_in_float64(const Tile& tile, const Depth& depth,
                                      const TileArguments& whole) {
  constexpr Index capacity = 3072;
  constexpr Index max_rows = 96;
  std::array<float, capacity> batch;       // NOLINT(*-member-init)
  std::array<double, capacity> totals;     // NOLINT(*-member-init)
  std::array<Index, max_rows> batch_rows;  // NOLINT(*-member-init)
  const Index columns = whole.columns;
  for (Index row = 0; row < max_rows; ++row) batch_rows[row] = row * columns;

  const Index parts = ceil_div(whole.rows, std::min(max_rows, capacity / columns));
  for (Index index = 0; index < parts; ++index) {
    const Range rows = even_part(whole.rows, parts, index);
    TileArguments part = whole;
    part.a_rows += rows.first;
    part.rows = rows.count;
    part.c = batch.data();
    part.c_rows = batch_rows.data();
    part.finish = {};
    part.rounded = {};
    const Index count = rows.count * columns;
    std::fill_n(totals.begin(), count, 0.0);
    for (Chains chains(tile, depth, whole.b_stride); !chains.done();) {
      sum_chains(tile, chains, part);
      if (whole.rehearsal) continue;
      for (Index i = 0; i < count; ++i) totals[i] += batch[i];
    }
    if (whole.rehearsal) continue;
    for (Index row = 0; row < rows.count; ++row) {
      const Index offset = whole.c_rows[rows.first + row];
      for (Index column = 0; column < columns; ++column) {
        const double addend =
            whole.finish.addend == nullptr ? 0 : whole.finish.addend[offset + column];
        whole.c[offset + column] = static_cast<float>(totals[row * columns + column] + addend);
      }
    }
  }
  // With no depth, the tile just finishes what is in C.
  TileArguments finishing = whole;
  finishing.segment_count = 0;
  finishing.finish.addend = whole.c;
  run_tile(tile, finishing);
}

/// The most rows whose integer sums are kept at a time.
constexpr Index max_kept_rows = 48;
constexpr Index max_byte_columns = 64;

/// Leaves the sums over all of `depth` in `ending.sums`.
void sum_byte_chains(const Tile& tile, Depth depth, TileArguments arguments,
                     IntegerEnding& ending) {
  join_runs(depth, step_bytes, arguments.b_stride);
  Chains chains(tile, depth, arguments.b_stride);
  const std::uintptr_t next_panel = arguments.next_b;
  arguments.integers = &ending;
  ending.continues = false;
  do {
    const std::uintptr_t next_chain = reinterpret_cast<std::uintptr_t>(arguments.b) +
                                      static_cast<std::uintptr_t>(chains.next(arguments));
    arguments.next_b = next_panel == 0 || chains.done() ? next_panel : next_chain;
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

/// With zero points a and b, the sum of (x - a)(w - b) is that of x w, less a times that of w - b,
/// less b times that of x. Only the taps of this product count, so a border needs nothing more.
[[gnu::noinline]] void multiply_bytes(const Tile& tile, const Depth& depth,
                                      const TileArguments& whole) {
  IntegerEnding ending = *whole.integers;
  alignas(64) std::array<std::int32_t, max_kept_rows * max_byte_columns>
      sums;  // NOLINT(*-member-init)
  alignas(64) std::array<std::int32_t, max_byte_columns> column_sums{};
  alignas(64) std::array<std::int32_t, max_byte_columns> offsets{};
  if (ending.input_zero != 0 || ending.row_zeros != nullptr) {
    sum_columns(depth, whole, column_sums.data());
    for (Index column = 0; column < max_byte_columns; ++column)
      offsets[column] = static_cast<std::int32_t>(static_cast<std::uint32_t>(-ending.input_zero) *
                                                  static_cast<std::uint32_t>(column_sums[column]));
  }
  ending.offsets = offsets.data();
  ending.column_sums = column_sums.data();
  const bool plain = ending.bytes != nullptr && !ending.steps.continues &&
                     ending.weight_zeros == nullptr && ending.row_zeros == nullptr &&
                     ending.row_scales == nullptr;
  if (plain && tile.rounds_to != DataType::none && Chains(tile, depth, whole.b_stride).single()) {
    sum_byte_chains(tile, depth, whole, ending);
    return;
  }
  ending.sums = sums.data();

  std::array<std::int32_t, max_kept_rows> row_sums;  // NOLINT(*-member-init)
  constexpr Index most = max_kept_rows;
  const Index height =
      std::min(most, round_up(ceil_div(whole.rows, ceil_div(whole.rows, most)), tile.max_rows));
  TileArguments part = whole;
  part.integers = &ending;
  for (Index first = 0; first < whole.rows; first += height) {
    part.a_rows = whole.a_rows + first;
    part.c_rows = whole.c_rows + first;
    part.rows = std::min(height, whole.rows - first);
    if (ending.row_zeros != nullptr) ending.row_zeros = whole.integers->row_zeros + first;
    if (ending.row_scales != nullptr) ending.row_scales = whole.integers->row_scales + first;
    if (ending.weight_zeros != nullptr) {
      Depth of_ones = depth;
      for (Depth::Loop& loop : of_ones.loops) loop.b_bytes = 0;
      IntegerEnding only_sums{.sums = sums.data()};
      sum_byte_chains(
          tile, of_ones,
          {.a = part.a, .a_rows = part.a_rows, .b = ones.data(), .rows = part.rows, .columns = 1},
          only_sums);
      for (Index row = 0; row < part.rows; ++row) row_sums[row] = sums[row * tile.lanes];
      ending.row_sums = row_sums.data();
    }
    sum_byte_chains(tile, depth, part, ending);
    ending.requantize(sums.data(), round_up(part.columns, tile.lanes), part);
    part.next_b = 0;
  }
}

}  // namespace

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

void multiply(const Tile& tile, Depth depth, TileArguments& arguments) {
  if (tile.multiplies_bytes()) return multiply_bytes(tile, depth, arguments);
  // Joined runs make the rows of A overlap, which generated kernels do not allow.
  if (!tile.lanewise && tile.generated == nullptr)
    join_runs(depth, tile.words * step_bytes, arguments.b_stride);
  Chains chains(tile, depth, arguments.b_stride);
  if (chains.too_many_for_float()) {
    sum_in_float64(tile, depth, arguments);
  } else {
    sum_chains(tile, chains, arguments);
  }
}

Grid row_grid(const Tile& tile, const Dims& shape, const Dims& block) {
  const Grid grid(shape, block);
  return tile.generated == nullptr ? grid : Grid(shape, grid.largest(), grid.largest());
}

void for_each_kind_of_box(const Dims& shape, const Dims& block,
                          FunctionRef<std::optional<Index>(int, Range)> kind,
                          FunctionRef<void(const Box&)> visit) {
  std::vector<std::vector<Range>> ranges(static_cast<std::size_t>(shape.size()));
  Dims counts = shape;
  for (int dim = 0; dim < shape.size(); ++dim) {
    std::optional<Index> previous;
    for (Index first = 0; first < shape[dim]; first += block[dim]) {
      const Range range{first, std::min(block[dim], shape[dim] - first)};
      const std::optional<Index> current = kind(dim, range);
      if (!current || current != previous || range.count != block[dim])
        ranges[dim].push_back(range);
      previous = current;
    }
    counts[dim] = std::ssize(ranges[dim]);
  }
  for_each_index(counts, [&](const Dims& index) {
    Box box{shape, shape};
    for (int dim = 0; dim < shape.size(); ++dim) {
      box.origin[dim] = ranges[dim][index[dim]].first;
      box.extent[dim] = ranges[dim][index[dim]].count;
    }
    visit(box);
  });
}

double multiply_cycles(const Tile& tile, double rows, Index columns, double steps) {
  // A core starts two multiplications and two loads a cycle, a sum waits four cycles (six for
  // pairs), and B comes from L2.
  const bool pairs = tile.type == DataType::bfloat16;
  const auto vectors = static_cast<double>(ceil_div(columns, tile.lanes));
  const double tiles = std::ceil(rows / (columns == tile.max_columns() || tile.lanewise
                                             ? static_cast<double>(tile.max_rows)
                                         : pairs && vectors == 1 ? 12
                                                                 : 8));
  const double loads = rows * std::ceil(vectors / tile.vectors_per_load) + tiles * vectors;
  // Each step of a lanewise tile also finds its rows anew.
  const double per_step = (tile.lanewise && tile.words == 1 && !pairs ? 2 * tiles : 0) +
                          std::max({rows * vectors / 2, loads * 0.65,
                                    std::max(pairs ? 6.0 : 4.0, 1.5 * vectors) * tiles});
  const double per_chain = 40 + 15 * tiles + rows * (tile.words > 1 ? 4 : vectors);
  return steps * per_step + std::ceil(std::max(steps, 1.0) / max_chain_steps) * per_chain;
}

}  // namespace ranvier::loops
