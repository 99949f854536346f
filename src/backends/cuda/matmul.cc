// Matmul and linear on cuBLASLt. What it cannot read or fuse goes through the map kernel.

#include "backends/cuda/builders.h"
#include "backends/cuda/cublas.h"
#include "backends/cuda/map.h"
#include "ops/checks.h"
#include "ops/matmul/geometry.h"

namespace ranvier::backends::cuda {
namespace {

/// An operand of (batch..., rows, columns) as (batch, rows, columns), if cuBLASLt can take it so.
/// The batch dimensions count as more rows if `as_rows`.
std::optional<Operand> as_matrices(Pipeline& pipeline, const Operand& operand, bool as_rows,
                                   bool may_transpose) {
  const int rank = operand.desc.rank();
  const Dims merged = all_dims(rank - (as_rows ? 1 : 2));
  const Addressing at(operand.shape(), operand.desc.strides(), merged);
  if (!at.is_linear()) return std::nullopt;
  const Index count = product(select(operand.shape(), merged));
  const TensorDesc& desc = operand.desc;
  const Operand matrices =
      as_rows ? operand.seen_as({1, count, desc.size(-1)}, {0, at.step, desc.stride(-1)})
              : operand.seen_as({count, desc.size(-2), desc.size(-1)},
                                {at.step, desc.stride(-2), desc.stride(-1)});
  if (!BatchedProduct::is_matrix(matrices.desc, may_transpose) || !pipeline.lends(matrices))
    return std::nullopt;
  return matrices;
}

/// The same, after a copy if that takes one.
Operand readable_matrices(Pipeline& pipeline, const Operand& operand, bool as_rows) {
  if (const auto matrices = as_matrices(pipeline, operand, as_rows, true)) return *matrices;
  const Operand copy = Map(operand).store(pipeline, TensorDesc(operand.type(), operand.shape()));
  const Index rows = as_rows ? copy.desc.element_count() / copy.desc.size(-1) : copy.desc.size(-2);
  const Dims shape{copy.desc.element_count() / rows / copy.desc.size(-1), rows, copy.desc.size(-1)};
  return {copy.place, {copy.type(), shape}};
}

/// Tries to leave nothing for the map kernel.
bool add_fused_product(Pipeline& pipeline, BatchedProduct product, const Operand& output,
                       const Operand& bias, bool as_rows) {
  const std::optional<Fusion> fusion = Fusion::of(pipeline);
  if (!fusion || (fusion->residual.present() && !pipeline.lends(fusion->residual))) return false;
  if (output.type() != product.a.type() && output.type() != DataType::float32) return false;
  const std::optional<Operand> matrices = as_matrices(pipeline, output, as_rows, false);
  if (!matrices) return false;
  if (bias.present()) {
    const TensorDesc row(output.type(), {output.desc.size(-1)});
    const Addressing over_rows(bias.shape(), bias.desc.strides(), all_dims(bias.desc.rank() - 1));
    if (over_rows.step != 0 || !over_rows.is_linear()) return false;
    product.bias = bias.select({bias.desc.rank() - 1});
    if (product.bias.desc != row || !pipeline.lends(product.bias)) {
      // Narrowing it would round twice.
      if (bias.type() != row.type() && row.type() != DataType::float32) return false;
      product.bias = Map(product.bias).store(pipeline, row);
    }
  }
  product.output = *matrices;
  product.fusion = *fusion;
  return product.add_to(pipeline);
}

}  // namespace

Refusal build_matmul(Pipeline& pipeline) {
  const ops::matmul::Geometry geometry(pipeline.problem());
  const int rank = geometry.shape.size();
  const Operand output = pipeline.output().select(geometry.output_dims);
  const Operand bias = pipeline.input(2).seen_as(geometry.shape, geometry.bias.strides);
  const auto finish = [&](const Operand& product) {
    Map(product).add(bias).apply_steps(pipeline, geometry.output_dims).store(pipeline, output);
    return Refusal();
  };
  if (geometry.depth == 0) return finish(zeros(pipeline, {DataType::float32, {}}));

  // If there is one matrix of weights, the batch is more rows of one product.
  const bool as_rows = product(geometry.matrix_extent(geometry.shape)) == 1;
  Dims a_shape = geometry.shape;
  Dims b_shape = as_rows ? Dims::filled(rank, 1) : geometry.shape;
  a_shape[rank - 1] = b_shape[rank - 2] = geometry.depth;
  b_shape[rank - 1] = geometry.columns();
  BatchedProduct product{
      .a = readable_matrices(pipeline, pipeline.input(0).seen_as(a_shape, geometry.a.strides),
                             as_rows),
      .b = readable_matrices(pipeline, pipeline.input(1).seen_as(b_shape, geometry.b.strides),
                             as_rows),
      .output = {},
      .precision = ops::options_of<MatmulOptions>(pipeline.problem()).precision};
  if (add_fused_product(pipeline, product, output, bias, as_rows)) return {};

  const Operand sums = pipeline.temporary({DataType::float32, geometry.shape});
  product.output = {
      sums.place,
      {DataType::float32, {product.a.desc.size(0), product.a.desc.size(1), geometry.columns()}}};
  return product.add_to(pipeline) ? finish(sums) : "cuBLASLt has no kernel for this product";
}

}  // namespace ranvier::backends::cuda
