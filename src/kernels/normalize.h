#pragma once

#include "core/integer.h"
#include "kernels/finish.h"
#include "kernels/moments.h"
#include "ranvier/isa.h"

namespace ranvier::kernels {

/// Where a norm's results go, and the steps that they take in registers. It may be the source.
template <class T>
struct NormTargetOf {
  T* data;
  Index stride;
  Finish finish{};  ///< Only its clamp counts.
  bool silu = false;
  const T* addend = nullptr;  ///< Laid out as the results are, and may be them.

  bool has_steps() const { return addend != nullptr || finish.clamps || silu; }
};
using NormTarget = NormTargetOf<float>;

/// For each line: y = (x / 2 + centre) scale + shift. The halves keep the difference of two huge
/// values finite, and the shift holds what rounding took from the centre.
struct Coefficients {
  float* centre;
  float* scale;
  float* shift;

  Coefficients from(Index line) const { return {centre + line, scale + line, shift + line}; }
};

/// Either may be null.
struct Affine {
  const float* weight = nullptr;
  const float* bias = nullptr;

  Affine from(Index at) const {
    return {weight == nullptr ? nullptr : weight + at, bias == nullptr ? nullptr : bias + at};
  }
};

template <class T>
struct Statistics {
  const T* mean;
  const T* spread;
  double to_variance;  ///< The factor that makes `spread` the variance.
  double eps;
};

/// y = x (k + factor * the sum of the squares in x's window) ^ -beta
struct LocalResponse {
  Index before;  ///< The window's elements before x.
  Index size;
  Index step;  ///< From one of them to the next.
  double factor;
  double beta;
  double k;
};

struct NormalizeKernels {
  template <class T>
  using Prepare = void (*)(Index lines, const Statistics<T>& statistics, Affine of_lines,
                           Coefficients coefficients);
  /// The coefficients belong to lines, and the weight and bias to the places along them.
  using Apply = void (*)(const Matrix& values, Coefficients coefficients, Affine along_lines,
                         const NormTarget& target);

  Prepare<float> from_given;
  Prepare<double> from_computed;
  Apply to_rows;
  Apply to_columns;
  void (*to_narrow_columns)(const MatrixOf<BFloat16>& values, Coefficients coefficients,
                            const NormTargetOf<BFloat16>& target);
  /// sum = a + b. It may be either of them.
  void (*add)(const Matrix& a, const Matrix& b, float* sum, Index sum_stride);
  /// The values are in a buffer: each one's window can be read, and so can a vector past the last.
  /// `next` has the same sizes, and is fetched into cache meanwhile.
  void (*local_response)(const Matrix& values, const LocalResponse& response,
                         const NormTarget& target, const Matrix& next);
  /// Its gradient. `shares` is a second such buffer, with zeros around the values' places. The
  /// target has no steps, and may be the gradient. False means that float32 could not hold some
  /// power.
  bool (*response_gradient)(const Matrix& values, const Matrix& gradient,
                            const LocalResponse& response, float* shares, const NormTarget& target);
};

NormalizeKernels normalize_kernels(Isa isa);

}  // namespace ranvier::kernels
