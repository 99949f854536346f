#pragma once

// What a part of a row tells the others: see row_exchange.cuh. Each is relative to a value near the
// part's own, and is moved to a common one before it is added.

#include <cfloat>

#include "backends/cuda/kernels/warp.cuh"

namespace ranvier::backends::cuda {

template <int Count>
struct Sums {
  float values[Count];
};

/// Adds the `Sums` that `term(part)` gives, over the parts of `width` lanes.
template <int Count, class Parts, class Term>
RANVIER_DEVICE Sums<Count> add_parts(const Parts& parts, int width, const Term& term) {
  const auto plus = [](Sums<Count> a, const Sums<Count>& b) {
    unrolled<Count>([&](int i) { a.values[i] += b.values[i]; });
    return a;
  };
  Sums<Count> own{};
  parts([&](const auto& part) { own = plus(own, term(part)); });
  return all_reduce(own, width, plus);
}

/// Sums of d = x - pivot. A thread's pivot is one of its own few values, and a merged one is near
/// the mean, so the variance never cancels by much.
struct alignas(vector_bytes) Moments {
  float count;
  float pivot;
  float sum;
  float squares;

  RANVIER_DEVICE float sum_about(float other) const { return fmaf(count, pivot - other, sum); }
  RANVIER_DEVICE float squares_about(float other) const {
    return fmaf(pivot - other, sum + sum_about(other), squares);
  }

  /// With the count and the pivot alone. For equal values the pivot is that value exactly.
  template <class Parts>
  static RANVIER_DEVICE Moments located(const Parts& parts, int width) {
    float anchor = 0;
    parts([&](const Moments& part) { anchor = part.pivot; });
    anchor = broadcast(anchor, width);
    const auto [values] = add_parts<2>(parts, width, [&](const Moments& part) {
      return Sums<2>{part.count, part.sum_about(anchor)};
    });
    return {values[0], anchor + __fdividef(values[1], fmaxf(values[0], 1)), 0, 0};
  }

  template <class Parts>
  static RANVIER_DEVICE Moments combined(const Parts& parts, int width) {
    const Moments all = located(parts, width);
    const auto [values] = add_parts<2>(parts, width, [&](const Moments& part) {
      return Sums<2>{part.sum_about(all.pivot), part.squares_about(all.pivot)};
    });
    return {all.count, all.pivot, values[0], values[1]};
  }
};

/// The same, and the sums of a gradient g and of g d.
struct Slopes : Moments {
  float gradient;
  float slope;

  template <class Parts>
  static RANVIER_DEVICE Slopes combined(const Parts& parts, int width) {
    const Moments all = located(parts, width);
    const auto [values] = add_parts<4>(parts, width, [&](const Slopes& part) {
      return Sums<4>{part.sum_about(all.pivot), part.squares_about(all.pivot), part.gradient,
                     fmaf(part.gradient, part.pivot - all.pivot, part.slope)};
    });
    return {{all.count, all.pivot, values[0], values[1]}, values[2], values[3]};
  }
};

/// The sum of exp(x - peak).
struct alignas(vector_bytes) Exponentials {
  /// A finite peak keeps -infinity from meeting itself.
  static constexpr float lowest_peak = -FLT_MAX;

  float peak;
  float sum;

  template <class Parts>
  static RANVIER_DEVICE Exponentials combined(const Parts& parts, int width) {
    float peak = lowest_peak;
    parts([&](const Exponentials& part) { peak = fmaxf(peak, part.peak); });
    peak = all_reduce(peak, width, [](float a, float b) { return fmaxf(a, b); });
    const auto [values] = add_parts<1>(parts, width, [&](const Exponentials& part) {
      return Sums<1>{part.sum * __expf(part.peak - peak)};
    });
    return {peak, values[0]};
  }
};

}  // namespace ranvier::backends::cuda
