// Matmul's and linear's checks, shape rule and reference.

#include "ops/matmul/matmul.h"

#include "loops/panels.h"
#include "ops/checks.h"
#include "ops/matmul/geometry.h"
#include "ops/precision.h"
#include "ops/quantized.h"
#include "ops/reference.h"

namespace ranvier::ops::matmul {
namespace {

constexpr std::string_view matmul_inputs[] = {"input", "other", "bias"};
constexpr std::string_view linear_inputs[] = {"input", "weight", "bias"};

void check_weights(const Problem& problem) {
  const TensorDesc& weights = problem.inputs[1];
  check_precision(problem);
  if (is_linear(problem.op) && weights.rank() != 1 && weights.rank() != 2) {
    fail("weight has the shape ", weights.shape(), ", but must have 1 or 2 dimensions");
  }
  const Index columns =
      weights.rank() < 2 ? 1 : weights.size(stores_columns_first(problem) ? -2 : -1);
  check_weight_types(problem, weights_name(problem.op), columns);
}

/// An index or a shape of the output, as that of a value for each row of the input.
Dims of_rows(const Problem& problem, const Geometry& g, const Dims& at, Index single) {
  const TensorDesc& input = problem.inputs[0];
  Dims rows = Dims::filled(input.rank(), single);
  const bool transposed = options_of<MatmulOptions>(problem).transpose_a;
  for (int dim = 0; dim < input.rank() - 1; ++dim) {
    const int own = transposed && dim == input.rank() - 2 ? dim + 1 : dim;
    if (input.size(own) != 1) rows[dim] = at[g.shape.size() - input.rank() + dim];
  }
  return rows;
}

std::vector<TensorDesc> infer_outputs(const Problem& problem) {
  check_weights(problem);
  const Geometry g(problem);
  const Dims rows = is_quantized_product(problem.op) ? of_rows(problem, g, g.shape, 1) : Dims();
  return {
      TensorDesc(product_type(problem, weights_name(problem.op), g.depth, rows), g.output_shape())};
}

TensorDesc preferred_weights(const Problem& problem, const runtime::Cpu& cpu) {
  check_weights(problem);
  const TensorDesc& weights = problem.inputs[1];
  const bool columns_first = stores_columns_first(problem);
  if (weights.rank() < 2) return {weights.type(), weights.shape()};
  const int column_dim = weights.rank() - (columns_first ? 2 : 1);
  const int depth_dim = weights.rank() - (columns_first ? 1 : 2);
  const Index columns = weights.size(column_dim);
  const TensorDesc& bias = problem.inputs[2];
  if (bias.rank() > 0 && bias.size(-1) != 1 && bias.size(-1) != columns) {
    fail("bias has the shape ", bias.shape(), ", but there are ", columns, " output features");
  }

  Dims order = all_dims(weights.rank() - 2);
  order.push_back(column_dim);
  order.push_back(depth_dim);
  const kernels::Tile tile = fastest_tile(problem, cpu.isa, weights.type());
  // So few columns would leave a panel mostly empty; they run as dot products.
  if (columns <= tile.lanes / 4) return TensorDesc::ordered(weights.type(), weights.shape(), order);
  Blocks blocks{{column_dim, static_cast<int>(loops::panel_width(tile, columns))}};
  if (tile.step_elements() > 1)
    blocks.push_back({depth_dim, static_cast<int>(tile.step_elements())});
  return TensorDesc::ordered(kept_type(tile, weights.type()), weights.shape(), order, blocks);
}

class Reference final : public ElementReference {
 public:
  Reference(const Problem& problem, const Geometry& geometry)
      : ElementReference(problem, static_cast<double>(geometry.depth)), geometry_(geometry) {}

 private:
  double element(const Call& call, const Dims& index) const override {
    const Geometry& g = geometry_;
    Dims a_index;
    for (const Index dim : g.output_dims)
      a_index.push_back(dim < 0 ? 0 : index[static_cast<int>(dim)]);
    Terms terms(problem_, call, a_index.back(), of_rows(problem_, g, a_index, 0));
    Dims b_index = a_index;
    a_index[g.column_dim()] = b_index[g.row_dim()] = 0;
    const Index a_start = g.a.offset(a_index);
    const Index b_start = g.b.offset(b_index);
    for (Index k = 0; k < g.depth; ++k)
      terms.add(a_start + g.a.offset(g.column_dim(), k), b_start + g.b.offset(g.row_dim(), k));
    return terms.with_bias(problem_.inputs[2].present() ? broadcast_input(call, 2, index) : 0);
  }

  Geometry geometry_;
};

Offer plan_reference(const Problem& problem, const runtime::Cpu& /*cpu*/) {
  return offer<Reference>(problem, Geometry(problem));
}

constexpr Candidate candidates[] = {
    {"tiled", plan_tiled}, {"tiled_swapped", plan_tiled_swapped},
    {"dots", plan_dots},   {"scaled_rows", plan_scaled_rows},
    {"small", plan_small},
};

constexpr Candidate quantized_candidates[] = {
    {"tiled", plan_tiled}, {"dots", plan_byte_dots}, {"scaled_rows", plan_scaled_byte_rows}};

constexpr Family family_with(std::span<const std::string_view> input_names) {
  return {.input_names = input_names,
          .required_inputs = 2,
          .quantized_steps = true,
          .infer_outputs = infer_outputs,
          .preferred_weights = preferred_weights,
          .candidates = candidates,
          .reference = plan_reference};
}

}  // namespace

}  // namespace ranvier::ops::matmul

namespace ranvier::ops {

constexpr Family matmul_family = matmul::family_with(matmul::matmul_inputs);
constexpr Family linear_family = matmul::family_with(matmul::linear_inputs);
constexpr Family quantized_matmul_family =
    quantized_family(matmul_family, matmul::quantized_candidates);
constexpr Family quantized_linear_family =
    quantized_family(linear_family, matmul::quantized_candidates);

}  // namespace ranvier::ops
