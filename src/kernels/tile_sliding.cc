#include "kernels/tile_sliding.h"

#include "kernels/fetch.h"

// Narrower vectors give the common tile two products for each load already.
#define RANVIER_SKIPPED_TARGETS (HWY_AVX2 | HWY_SVE)
#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/tile_sliding.cc"
#include <hwy/foreach_target.h>

#include <algorithm>
#include <span>

#include "kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ranvier::kernels::HWY_NAMESPACE {
namespace {

using Run = void (*)(const TileArguments&);

#if HWY_TARGET == HWY_AVX3

/// The neighbouring rows that share their loads. Their sums start one after another, so it takes
/// several such strips to keep the multipliers busy, and more if the windows overlap little.
constexpr int rows_of_strip(int steps, int shift) { return 2 * shift > steps ? 3 : 4; }

/// Each segment has `Steps`, and a row of A starts `Shift` steps after the one before it.
template <int Steps, int Shift, int Strips>
HWY_INLINE void multiply_strips(const TileArguments& arguments, const Index (&first_rows)[Strips]) {
  constexpr int strip_rows = rows_of_strip(Steps, Shift);
  constexpr int bursts_ahead = 3;
  Vector sums[Strips * strip_rows];
  HWY_UNROLL(32)
  for (Vector& sum : sums) sum = hn::Zero(Floats());
  const Index columns = arguments.columns;
  for (const Segment& segment : std::span(arguments.segments, arguments.segment_count)) {
    Vector weights[Steps];
    const auto* b = reinterpret_cast<const float*>(arguments.b + segment.b_offset);
    HWY_UNROLL(32)
    for (Vector& each : weights)
      each = load_and_advance(b, arguments.b_stride / step_bytes, columns);
    const float* a[Strips];
    HWY_UNROLL(8)
    for (int strip = 0; strip < Strips; ++strip) {
      a[strip] = reinterpret_cast<const float*>(
          arguments.a + (arguments.a_rows[first_rows[strip]] + segment.a_offset));
      fetch<Cache::first>(a[strip], Index{bursts_ahead} * Strips * strip_rows * Shift);
    }
    HWY_UNROLL(64)
    for (int at = 0; at < (strip_rows - 1) * Shift + Steps; ++at) {
      HWY_UNROLL(8)
      for (int strip = 0; strip < Strips; ++strip) {
        const Vector input = hn::Set(Floats(), a[strip][at]);
        HWY_UNROLL(8)
        for (int row = 0; row < strip_rows; ++row) {
          const int step = at - row * Shift;
          Vector& sum = sums[strip * strip_rows + row];
          if (step >= 0 && step < Steps) sum = hn::MulAdd(input, weights[step], sum);
        }
      }
    }
  }
  const Finish finish = arguments.finish;
  if (finish.bias != nullptr) {
    const Vector bias = load(finish.bias, columns);
    HWY_UNROLL(32)
    for (Vector& sum : sums) sum = hn::Add(sum, bias);
  }
  if (finish.clamps) {
    HWY_UNROLL(32)
    for (Vector& sum : sums) sum = clamp(sum, finish);
  }
  float* const c = arguments.c;
  const Index* const c_rows = arguments.c_rows;
  HWY_UNROLL(32)
  for (int i = 0; i < Strips * strip_rows; ++i)
    store(sums[i], c + c_rows[first_rows[i / strip_rows] + i % strip_rows], columns);
}

/// Where a strip that holds `row` starts, or -1. It may overlap the strip before.
HWY_INLINE Index strip_over(const TileArguments& arguments, Index row, int strip_rows,
                            Index shift_bytes) {
  for (Index first = std::min(row, arguments.rows - strip_rows);
       first > row - strip_rows && first >= 0; --first) {
    const Index* const at = arguments.a_rows + first;
    if (at[1] - at[0] == shift_bytes && at[2] - at[1] == shift_bytes &&
        at[strip_rows - 1] - at[strip_rows - 2] == shift_bytes)
      return first;
  }
  return -1;
}

template <int Steps, int Shift>
HWY_FLATTEN void slide(const TileArguments& arguments) {
  constexpr int strip_rows = rows_of_strip(Steps, Shift);
  constexpr int strips = std::min(vector_registers - 2 - Steps, 21) / strip_rows;
  // A row may be computed twice, so an addend could be an output by then.
  bool slides = arguments.finish.addend == nullptr;
  for (const Segment& segment : std::span(arguments.segments, arguments.segment_count))
    slides &= segment.steps == Steps;
  Index row = 0;
  while (slides && row < arguments.rows) {
    Index first_rows[strips];
    int found = 0;
    for (; found < strips && row < arguments.rows; ++found) {
      first_rows[found] = strip_over(arguments, row, strip_rows, Shift * step_bytes);
      slides = first_rows[found] >= 0;
      if (!slides) break;
      row = first_rows[found] + strip_rows;
      // Stores come in bursts, which the CPU does not foresee. These are the next burst's lines.
      for (int i = 0; i < strip_rows; ++i) {
        const Index ahead = (strips * strip_rows + i) * arguments.columns;
        fetch<Cache::first>(arguments.c, arguments.c_rows[row - 1] + ahead);
      }
      if (arguments.lookahead != nullptr) arguments.lookahead->fetch_some();
    }
    if (found == 0) break;
    for (; found < strips; ++found) first_rows[found] = first_rows[0];
    multiply_strips<Steps, Shift>(arguments, first_rows);
  }
  if (row == arguments.rows) return;
  TileArguments rest = arguments;
  rest.a_rows += row;
  rest.c_rows += row;
  rest.rows -= row;
  broadcast_tile(Isa::avx512, DataType::float32).run(rest);
}

template <int Channels, int Taps>
Run for_stride(Index stride) {
  if (stride == 1) return slide<Channels * Taps, Channels>;
  return stride == 2 ? slide<Channels * Taps, 2 * Channels> : nullptr;
}

template <int Channels>
Run for_taps(const SlidingWindow& window) {
  if (window.taps == 3) return for_stride<Channels, 3>(window.stride);
  return window.taps == 5 ? for_stride<Channels, 5>(window.stride) : nullptr;
}

Run find_run(const SlidingWindow& window) {
  if (window.channels == 1) return for_taps<1>(window);
  return window.channels == 3 ? for_taps<3>(window) : nullptr;
}

#else

Run find_run(const SlidingWindow& /*window*/) { return nullptr; }

#endif

}  // namespace
}  // namespace ranvier::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::kernels {

std::optional<Tile> sliding_tile(Isa isa, const SlidingWindow& window) {
  const auto run = RANVIER_CHOOSE(isa, find_run)(window);
  if (run == nullptr) return std::nullopt;
  Tile tile = broadcast_tile(isa, DataType::float32);
  tile.run = run;
  return tile;
}

}  // namespace ranvier::kernels
#endif
