#pragma once

// The gradients of rows that a norm standardized. Below, z is a standardized value, and g is
// grad_output times the weight.

#include <array>

#include "kernels/normalize.h"

namespace ranvier::kernels {

/// Some rows, or the same columns of each.
struct GradientRows {
  Matrix values;
  Matrix grad_output;
  const float* weight;  ///< It may be null.
};

/// What the gradient of an element needs to know about its whole row.
struct RowTerms {
  Coefficients coefficients;  ///< They give z.
  double* sum_g;
  double* sum_gz;

  RowTerms from(Index row) const { return {coefficients.from(row), sum_g + row, sum_gz + row}; }
};

/// grad_input = (g - mean_share sum_g - share sum_gz z) / deviation + addend
struct GradientTarget {
  double share;
  double mean_share;
  float* data;  ///< It may be any of the matrices that are read.
  Index stride;
  Matrix addend{};  ///< Its data may be null.
  /// Each column's sums of grad_output z and of grad_output, to add to. Both may be null.
  float* grad_weight = nullptr;
  float* grad_bias = nullptr;
};

/// Matrices as large as the rows, to fetch into cache meanwhile. Their data may be null.
using Upcoming = std::array<Matrix, 2>;

struct NormBackwardKernels {
  /// A multiple of this many rows runs fastest.
  static constexpr Index row_group = 4;

  /// Adds to each row's sums. Its bits do not depend on the other rows.
  void (*sum_rows)(const GradientRows& rows, const RowTerms& terms, const Upcoming& upcoming);
  void (*apply)(const GradientRows& rows, const RowTerms& terms, const GradientTarget& target,
                const Upcoming& upcoming);
  /// Adds `recent` to `totals`, or the `first` time copies it there. It leaves zeros behind.
  void (*drain)(float* recent, double* totals, Index count, bool first);
  /// Adds up `parts` lists of `count` totals that are `stride` apart, in order.
  void (*merge)(const double* totals, Index parts, Index stride, Index count, float* sums);
};

NormBackwardKernels norm_backward_kernels(Isa isa);

}  // namespace ranvier::kernels
