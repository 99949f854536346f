#include "ops/matmul/geometry.h"

#include <utility>

#include "ops/checks.h"
#include "ops/quantized.h"

namespace ranvier::ops::matmul {
namespace {

/// An operand's dimensions as (batch..., rows, columns), with -1 for those that it lacks.
Dims matrix_dims(const TensorDesc& operand, int rank, bool transposed, bool vector_is_row) {
  Dims dims;
  for (int dim = operand.rank() - rank; dim < operand.rank(); ++dim)
    dims.push_back(std::max(dim, -1));
  if (operand.rank() == 1 ? !vector_is_row : transposed) std::swap(dims[rank - 2], dims[rank - 1]);
  return dims;
}

}  // namespace

bool stores_columns_first(const Problem& problem) {
  return options_of<MatmulOptions>(problem).transpose_b != is_linear(problem.op);
}

Geometry::Geometry(const Problem& problem) {
  const TensorDesc& first = problem.inputs[0];
  const TensorDesc& second = problem.inputs[1];
  const std::string_view second_name = weights_name(problem.op);
  const auto require = [&](bool condition, std::string_view cause) {
    if (!condition)
      fail("input has the shape ", first.shape(), " and ", second_name, " has ", second.shape(),
           ", but ", cause);
  };
  require(first.rank() > 0 && second.rank() > 0, "each needs at least one dimension");

  const int rank = std::max({first.rank(), second.rank(), 2});
  const Dims a_dims =
      matrix_dims(first, rank, options_of<MatmulOptions>(problem).transpose_a, true);
  const Dims b_dims = matrix_dims(second, rank, stores_columns_first(problem), false);
  const Dims a_shape = select(first.shape(), a_dims);
  const Dims b_shape = select(second.shape(), b_dims);
  depth = a_shape[rank - 1];
  require(depth == b_shape[rank - 2], "the dimensions that are summed over differ");
  for (int dim = 0; dim < rank - 2; ++dim) {
    require(a_shape[dim] == b_shape[dim] || a_shape[dim] == 1 || b_shape[dim] == 1,
            "their batch dimensions do not broadcast");
    shape.push_back(a_shape[dim] == 1 ? b_shape[dim] : a_shape[dim]);
    output_dims.push_back(dim);
  }
  shape.push_back(a_shape[rank - 2]);
  shape.push_back(b_shape[rank - 1]);
  int output_rank = rank - 2;
  output_dims.push_back(first.rank() > 1 ? output_rank++ : -1);
  output_dims.push_back(second.rank() > 1 ? output_rank++ : -1);

  a = Layout::broadcast(first, first.rank()).select(a_dims);
  b = Layout::broadcast(second, second.rank()).select(b_dims);
  if (problem.inputs[2].present()) {
    check_broadcasts_to("bias", problem.inputs[2], output_shape());
    // A quantized product adds its bias with its scales.
    if (!is_quantized_product(problem.op))
      bias = Layout::broadcast(problem.inputs[2], output_rank).select(output_dims);
  }
}

Dims Geometry::output_shape() const {
  Dims result;
  for (int dim = 0; dim < shape.size(); ++dim) {
    if (output_dims[dim] >= 0) result.push_back(shape[dim]);
  }
  return result;
}

Geometry Geometry::swapped() const {
  Dims dims = all_dims(shape.size());
  std::swap(dims[row_dim()], dims[column_dim()]);
  Geometry result = *this;
  result.shape = select(shape, dims);
  result.output_dims = select(output_dims, dims);
  result.a = b.select(dims);
  result.b = a.select(dims);
  if (bias.type != DataType::none) result.bias = bias.select(dims);
  std::swap(result.a_input, result.b_input);
  return result;
}

}  // namespace ranvier::ops::matmul
