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

  Geometry() = default;
  /// Checks that the operands fit each other.
  explicit Geometry(const Problem& problem);

  int row_dim() const { return shape.size() - 2; }
  int column_dim() const { return shape.size() - 1; }
  Index rows() const { return shape[row_dim()]; }
  Index columns() const { return shape[column_dim()]; }
  Dims output_shape() const;
  loops::Finisher::Frame frame() const { return {output_dims, column_dim(), bias}; }

  /// Dimensions over which B is broadcast count as rows, so they share its packing. The other batch
  /// dimensions choose among its matrices.
  bool selects_matrix(int dim) const { return dim < row_dim() && b.varies(dim); }
  /// `extent` with 1 in all but the dimensions of rows, or all but those that choose a matrix.
  Dims row_extent(Dims extent) const {
    for (int dim = 0; dim < row_dim(); ++dim) extent[dim] = selects_matrix(dim) ? 1 : extent[dim];
    extent.back() = 1;
    return extent;
  }
  Dims matrix_extent(Dims extent) const {
    for (int dim = 0; dim < extent.size(); ++dim)
      extent[dim] = selects_matrix(dim) ? extent[dim] : 1;
    return extent;
  }

  /// The same result as the transpose of (B transposed) times (A transposed).
  Geometry swapped() const;
};

constexpr bool is_linear(Operator op) {
  return op == Operator::linear || op == Operator::quantized_linear;
}
constexpr std::string_view weights_name(Operator op) {
  return op == Operator::matmul ? "other" : "weight";
}

/// Whether the second operand is stored as (N, K).
bool stores_columns_first(const Problem& problem);

}  // namespace ranvier::ops::matmul
