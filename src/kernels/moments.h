#pragma once

#include "core/integer.h"
#include "ranvier/isa.h"

namespace ranvier::kernels {

/// Float32 values whose rows are `stride` apart.
struct Matrix {
  const float* data;
  Index rows;
  Index columns;
  Index stride;
};

/// For each of some lines: its mean, and the sum of its squared deviations from that.
struct Moments {
  double* mean;
  double* squares;

  Moments from(Index line) const { return {mean + line, squares + line}; }
};

struct MomentsRule {
  bool centered;         ///< If not, the mean is taken to be zero.
  bool tiny_is_nothing;  ///< Squares that underflow in float32 may be lost.
};

/// A line is summed in float32 about a pivot, in pieces that are merged in float64. A piece whose
/// sums cancel is summed again about its mean, and one that float32 cannot hold in float64. A
/// line's bits do not depend on the other lines.
struct MomentsKernels {
  /// Extends each line, which has had `seen` values so far, with its values in the matrix.
  using Extend = void (*)(const Matrix& values, MomentsRule rule, Index seen, Moments moments);

  Extend of_rows;
  Extend of_columns;
  /// Extends lines of `seen` values with lines of `count` others.
  void (*merge)(Index lines, Index count, Moments others, Index seen, Moments moments);
};

MomentsKernels moments_kernels(Isa isa);

}  // namespace ranvier::kernels
