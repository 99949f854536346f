#pragma once

#include "core/integer.h"
#include "ranvier/data_type.h"
#include "ranvier/isa.h"

namespace ranvier::kernels {

/// Values whose rows are `stride` apart.
template <class T>
struct MatrixOf {
  const T* data;
  Index rows;
  Index columns;
  Index stride;
};
using Matrix = MatrixOf<float>;

/// For each of some lines: its mean, and the sum of its squared deviations from that.
struct Moments {
  double* mean;
  double* squares;

  Moments from(Index line) const { return {mean + line, squares + line}; }
};

/// What is measured, and when a sum of squares in float32 is good enough.
struct MomentsRule {
  /// Its largest ratio to the squared deviations: the pivot is within two deviations of the mean.
  static constexpr double most_cancellation = 5;

  MomentsRule() = default;
  /// Squares that underflow may be lost beside an `eps` that is far larger.
  MomentsRule(bool has_mean, double eps)
      : centered(has_mean), least_square(eps > 1e-25 ? 0 : 1e-30) {}

  double least_squares(Index count) const { return least_square * static_cast<double>(count); }

  bool centered = true;  ///< If not, the mean is taken to be zero.
  double least_square = 0;
};

/// A line is summed in float32 about a pivot, in pieces that are merged in float64. A piece whose
/// sums cancel is summed again about its mean, and one that float32 cannot hold in float64. A
/// line's bits do not depend on the other lines.
struct MomentsKernels {
  /// Extends each line, which has had `seen` values so far, with its values in the matrix.
  using Extend = void (*)(const Matrix& values, MomentsRule rule, Index seen, Moments moments);

  Extend of_rows;
  Extend of_columns;
  void (*of_narrow_columns)(const MatrixOf<BFloat16>& values, MomentsRule rule, Index seen,
                            Moments moments);
  /// Extends lines of `seen` values with lines of `count` others.
  void (*merge)(Index lines, Index count, Moments others, Index seen, Moments moments);
};

MomentsKernels moments_kernels(Isa isa);

}  // namespace ranvier::kernels
