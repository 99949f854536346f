#pragma once

#include "core/layout.h"
#include "loops/finisher.h"
#include "ranvier/problem.h"

namespace ranvier::ops::matmul {

/// Matmul and linear in one form: (batch..., M, K) times (batch..., K, N). Vectors have become
/// matrices, and transposes and broadcasting have become strides.
struct Geometry {
  Dims shape;  ///< (batch..., M, N)
  Index depth = 0;
  Dims output_dims;  ///< `shape`'s dimensions among the output's: see `Layout::select`.
  Layout a;
  Layout b;
  Layout bias;
  int a_input = 0;
  int b_input = 1;

  /// Checks that the operands fit each other.
  explicit Geometry(const Problem& problem);

  int row_dim() const { return shape.size() - 2; }
  int column_dim() const { return shape.size() - 1; }
  Index rows() const { return shape[row_dim()]; }
  Index columns() const { return shape[column_dim()]; }
  Dims output_shape() const;
  loops::Finisher::Frame frame() const { return {output_dims, column_dim(), bias}; }

  /// The same result as the transpose of (B transposed) times (A transposed).
  Geometry swapped() const;
};

/// Whether the second operand is stored as (N, K).
bool stores_columns_first(const Problem& problem);

}  // namespace ranvier::ops::matmul
