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

/// The outputs in a strip. With up to 7 weights and an input they fit 16 registers.
constexpr int strip = 8;

/// Adds `Taps` neighbouring taps to a strip's sums. Bit i of `inside` is set if input i counts.
template <int Taps, int Stride, class Count>
HWY_INLINE void add_taps(Vector (&sums)[strip], const float* input, Index at, Index pixel_stride,
                         std::uint32_t inside, const float* weights, Index tap_stride,
                         Count count) {
  Vector factors[Taps];
  unrolled<Taps>([&](int tap)
                     HWY_ATTR { factors[tap] = load(advance(weights, tap_stride), count); });
  unrolled<(strip - 1) * Stride + Taps>([&](auto pixel) HWY_ATTR {
    const Index offset = advance(at, pixel_stride);
    if (HWY_UNLIKELY((inside >> pixel & 1U) == 0)) return;
    const Vector value = load(input + offset, count);
    unrolled<Taps>([&](auto tap) HWY_ATTR {
      constexpr int start = decltype(pixel)::value - tap;
      if constexpr (start >= 0 && start % Stride == 0 && start / Stride < strip) {
        sums[start / Stride] = hn::MulAdd(value, factors[tap], sums[start / Stride]);
      }
    });
  });
}

/// Bits `first` to `end`, as far as they lie within a word.
HWY_INLINE std::uint32_t bits_between(Index first, Index end) {
  const auto below = [](Index bit) { return (1U << std::clamp<Index>(bit, 0, 31)) - 1; };
  return below(end) & ~below(first);
}

/// `Exact` if the kernel is just `Taps` wide. A wider one goes in such pieces, and then tap by tap.
template <int Taps, int Stride, bool Exact>
HWY_INLINE void run_strip(const DepthwiseRow& row, Index first_output, Index outputs) {
  const Index start = first_output * Stride;
  const Index first = row.first_inside - start;
  const Index end = std::min(row.end_inside - start, (outputs - 1) * Stride + row.kernel_width);
  const std::uint32_t inside = bits_between(first, end);
  const Finish& finish = row.finish;
  const float* panel = row.weights;
  Index column = 0;
  for_each_vector(row.channels, [&](Index channel, auto count) HWY_ATTR {
    Vector sums[strip];
    const Vector bias =
        finish.bias == nullptr ? hn::Zero(Floats()) : load(finish.bias + channel, count);
    unrolled<strip>([&](int i) HWY_ATTR { sums[i] = hn::Zero(Floats()); });
    for (const DepthwiseRow::Taps* taps = row.taps; taps != row.taps + row.tap_rows; ++taps) {
      const auto add = [&](auto width, Index tap, std::uint32_t mask) HWY_ATTR {
        add_taps<width, Stride>(sums, row.input + channel,
                                taps->input + (start + tap) * row.pixel_stride, row.pixel_stride,
                                mask, panel + column + taps->weights + tap * row.tap_stride,
                                row.tap_stride, count);
      };
      constexpr std::integral_constant<int, Taps> piece;
      if constexpr (Exact) {
        add(piece, 0, inside);
      } else {
        Index tap = 0;
        for (; tap + Taps <= row.kernel_width; tap += Taps)
          add(piece, tap, bits_between(first - tap, end - tap));
        for (; tap < row.kernel_width; ++tap)
          add(std::integral_constant<int, 1>(), tap, bits_between(first - tap, end - tap));
      }
    }
    Index at = first_output * row.output_stride + channel;
    unrolled<strip>([&](int i) HWY_ATTR {
      if (HWY_UNLIKELY(i >= outputs)) return;
      const Index offset = advance(at, row.output_stride);
      store_finished(hn::Add(sums[i], bias), finish, row.output, offset, count);
    });
    column += float_lanes();
    if (column == row.panel_width) {
      column = 0;
      panel += row.panel_stride;
    }
  });
}

template <int Taps, int Stride, bool Exact>
HWY_FLATTEN void run(const DepthwiseRow& given) {
  const DepthwiseRow row = given;
  for (Index first = 0; first < row.outputs; first += strip) {
    run_strip<Taps, Stride, Exact>(row, first, std::min<Index>(strip, row.outputs - first));
  }
}

template <int Stride>
DepthwiseKernel for_width(Index width) {
  if (width == 3) return run<3, Stride, true>;
  if (width == 5) return run<5, Stride, true>;
  return width < 7 ? run<2, Stride, false> : run<7, Stride, false>;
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
