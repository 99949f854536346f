#include "kernels/depthwise.h"

// The sums are an array of vectors, which SVE does not allow. NEON's version serves it.
#define RANVIER_SKIPPED_TARGETS HWY_SVE
#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/depthwise.cc"
#include <hwy/foreach_target.h>

#include <algorithm>

#include "kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ranvier::kernels::HWY_NAMESPACE {
namespace {

constexpr int max_strip = vector_registers / 4;
using Sums = Vector[2][max_strip];

/// Whether two rows' sums and taps fit in the registers. With 7 taps, they spill on Arm.
template <int Taps, bool Exact>
constexpr bool takes_two_rows = Exact && Taps <= (vector_registers < 32 ? 3
                                                  : HWY_ARCH_ARM        ? 5
                                                                        : 7);

/// Calls `body(i)` for constants i from 0 on, until it returns false.
template <int... I>
HWY_INLINE void unrolled_while(std::integer_sequence<int, I...> /*indices*/, const auto& body) {
  static_cast<void>((body(std::integral_constant<int, I>()) && ...));
}

/// Calls `body(channel, count)` for each vector of channels. NEON loads a varying number of lanes
/// with branches, which would make the sums spill, so there a short vector goes in fixed pieces.
HWY_INLINE void for_each_piece(Index channels, const auto& body) {
  if constexpr (HWY_ARCH_ARM) {
    Index at = 0;
    for (; at + float_lanes() <= channels; at += float_lanes()) body(at, Whole{});
    if (channels - at >= 2) body(at, std::integral_constant<Index, 2>());
    if (channels % 2 != 0) body(channels - 1, std::integral_constant<Index, 1>());
  } else {
    for_each_vector(channels, body);
  }
}

/// Which of a strip's pixels and outputs exist. Testing each one costs as much as multiplying it,
/// so a `Full` strip promises all but a few at either end.
template <int Taps, int Stride, bool Full>
struct Strip {
  static constexpr int span = (max_strip - 1) * Stride + Taps;
  static constexpr int sure_first = Full ? Taps / 2 : span;
  static constexpr int sure_end = Full ? span - Stride - Taps / 2 : 0;
  static constexpr int sure_outputs = Full ? max_strip - 1 : 1;

  Index first;
  Index end;
  Index outputs;

  bool keeps_promise() const {
    return first <= sure_first && end >= sure_end && outputs >= sure_outputs;
  }

  /// Adds `Taps` neighbouring taps to the sums of the `Rows`. `input` is pixel `first`.
  template <int... Rows>
  HWY_INLINE void add(Sums& sums, const float* input, const float* weights, const DepthwiseRow& row,
                      const DepthwiseRow::Taps& taps, auto count) const {
    Vector factors[2][Taps];
    const auto load_factors = [&](int which) HWY_ATTR {
      const float* const start = weights + taps.weights[which];
      unrolled<Taps>([&](int tap) HWY_ATTR {
        factors[which][tap] = load(start + tap * row.tap_stride, count);
      });
    };
    (load_factors(Rows), ...);
    unrolled_while(std::make_integer_sequence<int, span>(), [&](auto pixel) HWY_ATTR {
      if (pixel >= sure_end && pixel >= end) return false;
      if (pixel < sure_first && HWY_UNLIKELY(pixel < first)) return true;
      const Vector value = load_and_advance(input, row.pixel_stride, count);
      unrolled<Taps>([&](auto tap) HWY_ATTR {
        constexpr int start = decltype(pixel)::value - tap;
        if constexpr (start >= 0 && start % Stride == 0 && start / Stride < max_strip) {
          ((sums[Rows][start / Stride] =
                hn::MulAdd(value, factors[Rows][tap], sums[Rows][start / Stride])),
           ...);
        }
      });
      return true;
    });
  }

  HWY_INLINE void for_each_output(const auto& body) const {
    unrolled_while(std::make_integer_sequence<int, max_strip>(), [&](int i) HWY_ATTR {
      if (i >= sure_outputs && i >= outputs) return false;
      body(i);
      return true;
    });
  }

  HWY_INLINE void finish(Vector (&sums)[max_strip], const DepthwiseRow& row, Index offset,
                         Vector bias, auto count) const {
    if (row.finish.addend != nullptr) {
      const float* addend = row.finish.addend + offset;
      for_each_output([&](int i) HWY_ATTR {
        sums[i] = hn::Add(sums[i], load_and_advance(addend, row.output_stride, count));
      });
    }
    float* to = row.output + offset;
    for_each_output([&](int i) HWY_ATTR {
      store(clamp(hn::Add(sums[i], bias), row.finish), to, count);
      advance(to, row.output_stride);
    });
  }
};

/// `Exact` if the kernel is just `Taps` wide. A wider one goes in such pieces, and then tap by tap.
template <int Taps, int Stride, bool Exact, bool Full>
HWY_NOINLINE HWY_FLATTEN void run_strip(const DepthwiseRow& given,
                                        const Strip<Taps, Stride, Full> strip, Index first_output) {
  const DepthwiseRow row = given;
  const DepthwiseRow::Taps* const taps_end =
      row.taps + (strip.first < strip.end ? row.tap_rows : 0);
  const float* panel = row.weights;
  Index column = 0;
  for_each_piece(row.channels, [&](Index channel, auto count) HWY_ATTR {
    if (row.lookahead != nullptr) row.lookahead->fetch_some();
    Sums sums;
    unrolled<max_strip>([&](int i) HWY_ATTR { sums[0][i] = sums[1][i] = hn::Zero(Floats()); });
    for (const DepthwiseRow::Taps* taps = row.taps; taps != taps_end; ++taps) {
      const auto input = [&](Index tap) {
        return row.input +
               (taps->input +
                (first_output * Stride + std::max(strip.first, tap)) * row.pixel_stride + channel);
      };
      if constexpr (!Exact) {
        const auto add_piece = [&](auto piece, Index tap) HWY_ATTR {
          piece = {strip.first - tap, strip.end - tap, strip.outputs};
          piece.template add<0>(sums, input(tap), panel + column + tap * row.tap_stride, row, *taps,
                                count);
        };
        Index tap = 0;
        for (; tap + Taps <= row.kernel_width; tap += Taps) add_piece(strip, tap);
        for (; tap < row.kernel_width; ++tap) add_piece(Strip<1, Stride, false>{}, tap);
      } else if (!takes_two_rows<Taps, Exact> || !taps->used[1]) {
        strip.template add<0>(sums, input(0), panel + column, row, *taps, count);
      } else if (!taps->used[0]) {
        strip.template add<1>(sums, input(0), panel + column, row, *taps, count);
      } else {
        strip.template add<0, 1>(sums, input(0), panel + column, row, *taps, count);
      }
    }
    const Index offset = first_output * row.output_stride + channel;
    const Vector bias =
        row.finish.bias == nullptr ? hn::Zero(Floats()) : load(row.finish.bias + channel, count);
    strip.finish(sums[0], row, offset, bias, count);
    if (takes_two_rows<Taps, Exact> && row.second_row != 0)
      strip.finish(sums[1], row, offset + row.second_row, bias, count);
    if constexpr (std::is_same_v<decltype(count), Whole>) {
      column += float_lanes();
    } else {
      column += count;
    }
    if (column == row.panel_width) {
      column = 0;
      panel += row.panel_stride;
    }
  });
}

template <int Taps, int Stride, bool Exact>
void run(const DepthwiseRow& row) {
  // Strips one output short, until the rest of the row divides into whole ones.
  const Index short_strips = (max_strip - row.outputs % max_strip) % max_strip;
  for (Index at = 0, index = 0; at < row.outputs; ++index) {
    const Index outputs =
        std::min<Index>(max_strip - (index < short_strips ? 1 : 0), row.outputs - at);
    const Index first = std::max<Index>(row.first_inside - at * Stride, 0);
    const Index end =
        std::min(row.end_inside - at * Stride, (outputs - 1) * Stride + row.kernel_width);
    const Strip<Taps, Stride, Exact> full{first, end, outputs};
    if (full.keeps_promise()) {
      run_strip<Taps, Stride, Exact>(row, full, at);
    } else {
      run_strip<Taps, Stride, Exact>(row, Strip<Taps, Stride, false>{first, end, outputs}, at);
    }
    at += outputs;
  }
}

template <int Taps, int Stride, bool Exact>
constexpr DepthwiseKernel kernel{run<Taps, Stride, Exact>, takes_two_rows<Taps, Exact>};

template <int Stride>
DepthwiseKernel for_width(Index width) {
  if (width == 3) return kernel<3, Stride, true>;
  if constexpr (HWY_TARGET != HWY_SSE2) {  // Few CPUs run x86's baseline, so it gets less code.
    if (width == 5) return kernel<5, Stride, true>;
    if (width == 7) return kernel<7, Stride, true>;
  }
  return width < 7 ? kernel<2, Stride, false> : kernel<7, Stride, false>;
}

DepthwiseKernel find_kernel(Index width, Index stride) {
  return stride == 1 ? for_width<1>(width) : for_width<2>(width);
}

}  // namespace
}  // namespace ranvier::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::kernels {

DepthwiseKernel depthwise_kernel(Isa isa, Index kernel_width, Index stride) {
  return RANVIER_CHOOSE(isa, find_kernel)(kernel_width, stride);
}

}  // namespace ranvier::kernels
#endif
