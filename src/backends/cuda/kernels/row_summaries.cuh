#pragma once

// What a part of a row tells the others: see row_exchange.cuh.

#include <cfloat>
#include <cuda/std/functional>

#include "backends/cuda/kernels/warp.cuh"

namespace ranvier::backends::cuda {

template <int Count>
struct alignas(vector_bytes) Sums {
  float values[Count];

  template <class Parts>
  static RANVIER_DEVICE Sums combined(const Parts& parts, int width) {
    struct Unpadded {
      float values[Count];
    };
    const auto plus = [](Unpadded a, const auto& b) {
      unrolled<Count>([&](int i) { a.values[i] += b.values[i]; });
      return a;
    };
    Unpadded total{};
    parts([&](const Sums& part) { total = plus(total, part); });
    total = all_reduce(total, width, plus);
    Sums result;
    unrolled<Count>([&](int i) { result.values[i] = total.values[i]; });
    return result;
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
    float sum = 0;
    parts([&](const Exponentials& part) { sum += part.sum * __expf(part.peak - peak); });
    return {peak, all_reduce(sum, width, ::cuda::std::plus<>())};
  }
};

}  // namespace ranvier::backends::cuda
