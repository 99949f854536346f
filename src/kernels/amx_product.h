#pragma once

// A tile's product on AMX, 16 rows by up to 64 columns at a time.
//
// `Unit` has one function for each instruction, so that tests can run these loops on a model:
// `configure`, `release`, and with the registers' numbers as template arguments `zero`, `load`,
// `store`, `add_pairs` and `add_bytes`.

#include <algorithm>
#include <array>
#include <span>
#include <utility>

#include "kernels/requantize.h"
#include "kernels/tile_amx.h"

namespace ranvier::kernels {

/// What LDTILECFG reads.
struct alignas(64) AmxConfiguration {
  std::uint8_t palette = 1;
  std::uint8_t start_row = 0;
  std::array<std::uint8_t, 14> reserved{};
  std::array<std::uint16_t, 16> row_bytes{};
  std::array<std::uint8_t, 16> rows{};
};
static_assert(sizeof(AmxConfiguration) == 64);

/// Copies `steps` steps from each of the `rows` of `from` to rows that are `stride` bytes apart.
void gather_steps(const std::byte* from, std::span<const Index> rows, Index steps, std::byte* to,
                  Index stride);

/// An instruction takes a chunk of 16 steps from evenly spaced rows. Other rows are gathered first.
/// So are the steps that end each segment, which are joined and padded with zeros in both operands.
/// Neither changes the order of a sum, which depends on the segments alone.
template <class Unit, bool Bytes>
class AmxProduct {  // NOLINT(*-member-init): the buffers are written before they are read.
 public:
  static void run(const TileArguments& arguments) {
    if (suits(arguments)) {
      AmxProduct(arguments).multiply();
    } else {
      // NOLINTNEXTLINE(bugprone-unchecked-optional-access): this tile was made from that one.
      (Bytes ? byte_tile(Isa::avx512_vnni) : *bfloat16_tile(Isa::avx512_bf16, 0)).run(arguments);
    }
  }

 private:
  static constexpr Index line_bytes = amx_side * step_bytes;
  static constexpr int max_vectors = 4;
  static constexpr Index max_ends = 64;
  /// A load cannot be forwarded from stores, so it waits for them once in this many steps.
  static constexpr Index gathered_steps = 128;
  static constexpr Index gathered_stride = gathered_steps * step_bytes + line_bytes;
  static constexpr Index panel_stride = max_vectors * line_bytes;

  // The sums have the registers from 0. Each operand has two, since they are not renamed.
  static constexpr int a_register = 4;
  static constexpr int b_register = 6;

  static std::span<const Segment> segments_of(const TileArguments& arguments) {
    return {arguments.segments, static_cast<std::size_t>(arguments.segment_count)};
  }

  /// AMX rounds otherwise than vectors do, and the number of threads decides a call's rows. So only
  /// exact sums may choose by the rows.
  static bool suits(const TileArguments& arguments) {
    if (Bytes && (arguments.rows < 4 || arguments.integers->continues)) return false;
    Index steps = 0;
    Index ends = 0;
    for (const Segment& segment : segments_of(arguments)) {
      steps += segment.steps;
      ends += segment.steps % amx_side;
    }
    return steps >= amx_side && steps >= Index{8} * arguments.segment_count && ends <= max_ends;
  }

  explicit AmxProduct(const TileArguments& arguments)  // NOLINT(*-member-init)
      : arguments_(arguments),
        height_(ceil_div(arguments.rows, ceil_div(arguments.rows, amx_side))),
        vectors_(ceil_div(arguments.columns, amx_side)) {}

  void multiply() {
    join_ends_of_b();
    AmxConfiguration configuration;
    for (int each = 0; each < b_register + 2; ++each) {
      configuration.row_bytes[each] = line_bytes;
      configuration.rows[each] = static_cast<std::uint8_t>(each < b_register ? height_ : amx_side);
    }
    Unit::configure(configuration);
    for (Index done = 0; done < arguments_.rows; done += height_) {
      if (arguments_.lookahead != nullptr) arguments_.lookahead->fetch_some();
      // The last rows start early, so that one configuration serves all.
      const Index first = std::min(done, arguments_.rows - height_);
      sum_rows({arguments_.a_rows + first, static_cast<std::size_t>(height_)});
      end_rows(first, done);
    }
    // Live registers would be saved at each context switch, and keep the core from deep sleep.
    Unit::release();
  }

  void join_ends_of_b() {
    std::byte* to = b_ends_.data();
    for (const Segment& segment : segments_of(arguments_)) {
      const Index whole = segment.steps - segment.steps % amx_side;
      for (Index step = whole; step < segment.steps; ++step, ++ends_, to += panel_stride) {
        const Index row = segment.b_offset + step * arguments_.b_stride;
        gather_steps(arguments_.b, {&row, 1}, vectors_ * amx_side, to, 0);
      }
    }
    std::fill_n(to, padding_steps() * panel_stride, std::byte{0});
  }

  Index padding_steps() const { return round_up(ends_, amx_side) - ends_; }

  void sum_rows(std::span<const Index> rows) {
    for_each_sum([]<int V>() { Unit::template zero<V>(); });
    const Index stride = rows.size() > 1 ? rows[1] - rows[0] : 0;
    const auto is_uneven = [&](Index row, Index next) { return next - row != stride; };
    const bool in_place = std::ranges::adjacent_find(rows, is_uneven) == rows.end();
    const Index b_stride = arguments_.b_stride;
    for (const Segment& segment : segments_of(arguments_)) {
      const Index whole = segment.steps - segment.steps % amx_side;
      for (Index first = 0; first < whole; first += gathered_steps) {
        const Index steps = std::min(gathered_steps, whole - first);
        const Index at = segment.a_offset + first * step_bytes;
        const std::byte* const b = arguments_.b + segment.b_offset + first * b_stride;
        if (in_place) {
          add_chunks(arguments_.a + rows[0] + at, stride, b, b_stride, steps);
        } else {
          gather_steps(arguments_.a + at, rows, steps, gathered_.data(), gathered_stride);
          add_chunks(gathered_.data(), gathered_stride, b, b_stride, steps);
        }
      }
    }
    if (ends_ > 0) add_ends(rows);
  }

  void add_ends(std::span<const Index> rows) {
    std::byte* to = gathered_.data();
    for (const Segment& segment : segments_of(arguments_)) {
      const Index steps = segment.steps % amx_side;
      gather_steps(arguments_.a + segment.a_offset + (segment.steps - steps) * step_bytes, rows,
                   steps, to, gathered_stride);
      to += steps * step_bytes;
    }
    for (Index row = 0; row < height_; ++row)
      std::fill_n(to + row * gathered_stride, padding_steps() * step_bytes, std::byte{0});
    add_chunks(gathered_.data(), gathered_stride, b_ends_.data(), panel_stride,
               ends_ + padding_steps());
  }

  void add_chunks(const std::byte* a, Index a_stride, const std::byte* b, Index b_stride,
                  Index steps) const {
    const auto add_chunk = [&]<int A>(Index step) {
      Unit::template load<A>(a + step * step_bytes, a_stride);
      for_each_sum([&]<int V>() {
        constexpr int columns = b_register + V % 2;
        Unit::template load<columns>(b + step * b_stride + V * line_bytes, b_stride);
        if constexpr (Bytes) {
          Unit::template add_bytes<V, A, columns>();
        } else {
          Unit::template add_pairs<V, A, columns>();
        }
      });
    };
    for (Index step = 0; step < steps; step += 2 * amx_side) {
      add_chunk.template operator()<a_register>(step);
      if (step + amx_side < steps) add_chunk.template operator()<a_register + 1>(step + amx_side);
    }
  }

  /// The registers hold the rows from `first` on, of which those before `done` have been ended.
  void end_rows(Index first, Index done) const {
    const Index stride = vectors_ * amx_side;
    const auto store = [&](auto* sums) {
      for_each_sum(
          [&]<int V>() { Unit::template store<V>(sums + V * amx_side, stride * step_bytes); });
    };
    if constexpr (Bytes) {
      store(arguments_.integers->sums + first * stride);
    } else {
      alignas(64) std::array<float, amx_side * amx_side * max_vectors> sums;  // NOLINT(*-init)
      store(sums.data());
      finish_rows_kernel(Isa::avx512)(sums.data() + (done - first) * stride, stride, arguments_,
                                      done, first + height_ - done);
    }
  }

  void for_each_sum(const auto& visit) const {
    [&]<int... V>(std::integer_sequence<int, V...> /*vectors*/) {
      ((V < vectors_ ? visit.template operator()<V>() : void()), ...);
    }(std::make_integer_sequence<int, max_vectors>());
  }

  const TileArguments& arguments_;
  Index height_;
  Index vectors_;
  Index ends_ = 0;
  alignas(64) std::array<std::byte, amx_side * gathered_stride> gathered_;
  alignas(64) std::array<std::byte, max_ends * panel_stride> b_ends_;
};

template <class Unit>
inline constexpr AmxKernels amx_kernels{AmxProduct<Unit, false>::run, AmxProduct<Unit, true>::run};

}  // namespace ranvier::kernels
