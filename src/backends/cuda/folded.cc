// Norms and softmax of any layout, type and size, in two passes.

#include "backends/cuda/builders.h"
#include "backends/cuda/fold.h"
#include "backends/cuda/map.h"
#include "core/layout.h"
#include "ops/checks.h"
#include "ops/norm/backward.h"

namespace ranvier::backends::cuda {
namespace {

using ops::norm::Backward;
using ops::norm::Norm;

/// `input + skip` as one tensor, which also goes to `sum`. Either may be left out.
Operand summed(Pipeline& pipeline, const Operand& input, const Operand& skip,
               const Operand& sum = {}) {
  if (!skip.present()) return input;
  return Map(input)
      .add(skip)
      .then(Action::store, sum)
      .store(pipeline, dense_of(DataType::float32, input.desc));
}

/// A tensor of one value for each channel, shaped to broadcast over an input of this rank.
Operand along_channels(const Operand& parameter, int rank) {
  Dims dims = Dims::filled(rank, -1);
  dims[1] = 0;
  return parameter.select(dims);
}

Fold moments_of(const Operand& x, const Norm& norm) {
  const int rank = x.desc.rank();
  Fold fold{.kind = norm.centered ? FoldKind::variance : FoldKind::mean_square,
            .input = x,
            .folded = dims_between(
                rank, norm.over == Norm::Over::last_dims ? norm.first_normalized : 2, rank),
            .parameter = norm.eps,
            .group = norm.group_size};
  if (norm.over == Norm::Over::batch) fold.folded[0] = 1;
  return fold;
}

Map standardized(const Fold& fold, const Fold::Planes& planes) {
  if (fold.kind == FoldKind::mean_square) return Map(fold.input, 0.5F).mul(planes.scale);
  return Map(fold.input).add(planes.centre, -0.5F, 0.5F).mul(planes.scale).add(planes.shift);
}

Map normalized(Pipeline& pipeline, const Operand& x, const Norm& norm) {
  const Operand weight = pipeline.input(norm.weight);
  const Operand bias = pipeline.input(norm.bias);
  Fold fold = moments_of(x, norm);
  if (norm.over == Norm::Over::last_dims)
    return standardized(fold, fold.add_to(pipeline)).mul(weight).add(bias);

  const int rank = x.desc.rank();
  fold.weight = along_channels(weight, rank);
  fold.bias = along_channels(bias, rank);
  if (norm.computes_statistics) return standardized(fold, fold.add_to(pipeline));
  const Operand variance = along_channels(pipeline.input(norm.running_var), rank);
  const Operand scale = Map(variance)
                            .activate({Activation::linear, 1, static_cast<float>(norm.eps)})
                            .activate(Activation::rsqrt)
                            .mul(fold.weight)
                            .store(pipeline, TensorDesc(DataType::float32, variance.shape()));
  return Map(x)
      .add(along_channels(pipeline.input(norm.running_mean), rank), -1)
      .mul(scale)
      .add(fold.bias);
}

/// Sums `values` over the dimensions before those that a parameter has.
void sum_rows(Pipeline& pipeline, const Operand& values, const Operand& gradient) {
  const int rank = values.desc.rank();
  Fold{.kind = FoldKind::sum,
       .input = values,
       .folded = dims_between(rank, 0, rank - gradient.desc.rank()),
       .values = gradient}
      .add_to(pipeline);
}

}  // namespace

Refusal build_folded_norm(Pipeline& pipeline) {
  const Norm norm(pipeline.problem());
  if (norm.new_mean != Norm::none) return "running statistics cannot be updated";
  if (norm.statistics != Norm::none) return "the statistics cannot be returned";
  const Operand x =
      summed(pipeline, pipeline.input(0), pipeline.input(norm.skip), pipeline.output(norm.sum));
  normalized(pipeline, x, norm).apply_steps(pipeline).store(pipeline, pipeline.output());
  return {};
}

Refusal build_folded_norm_backward(Pipeline& pipeline) {
  const Backward backward(pipeline.problem());
  const Operand grad_output = pipeline.input(Backward::grad_output);
  if (backward.parameter_gradients)
    sum_rows(pipeline, grad_output, pipeline.output(Backward::grad_bias));
  if (grad_output.desc.element_count() == 0) {
    sum_rows(pipeline, grad_output, pipeline.output(Backward::grad_weight));
    return {};
  }

  const Fold moments =
      moments_of(summed(pipeline, pipeline.input(Backward::input), pipeline.input(Backward::skip)),
                 backward.norm);
  const Fold::Planes planes = moments.add_to(pipeline);
  const TensorDesc wide = dense_of(DataType::float32, moments.input.desc);
  const Operand unit = standardized(moments, planes).store(pipeline, wide);
  const Operand terms = Map(grad_output).mul(unit).store(pipeline, wide);
  if (backward.parameter_gradients)
    sum_rows(pipeline, terms, pipeline.output(Backward::grad_weight));

  const Operand weight = pipeline.input(Backward::weight);
  const auto weighted_mean = [&](const Operand& values) {
    Map(values).mul(weight).store(pipeline, terms);
    const Operand mean = pipeline.temporary(planes.scale.desc);
    Fold{.kind = FoldKind::mean, .input = terms, .folded = moments.folded, .values = mean}.add_to(
        pipeline);
    return mean;
  };
  const Operand slope = weighted_mean(terms);
  const Operand shift = backward.norm.centered ? weighted_mean(grad_output) : Operand();
  Map(unit).mul(slope).add(shift).store(pipeline, unit);
  // The plane holds twice the inverse deviation.
  Map(grad_output, 0.5F)
      .mul(weight)
      .add(unit, -0.5F)
      .mul(planes.scale)
      .add(pipeline.input(Backward::grad_sum))
      .store(pipeline, pipeline.output());
  return {};
}

Refusal build_folded_softmax(Pipeline& pipeline) {
  const Problem& problem = pipeline.problem();
  const Operand x = pipeline.input(0);
  const int rank = x.desc.rank();
  const int dim = ops::checked_dim("dim", ops::options_of<SoftmaxOptions>(problem).dim, rank);
  const bool takes_log = problem.op == Operator::log_softmax;
  const Fold::Planes planes = Fold{takes_log ? FoldKind::log_softmax : FoldKind::softmax, x,
                                   dims_between(rank, dim, dim + 1)}
                                  .add_to(pipeline);
  Map map = Map(x).add(planes.centre, -1);
  (takes_log ? map.add(planes.shift) : map.activate(Activation::exp).mul(planes.scale))
      .store(pipeline, pipeline.output());
  return {};
}

}  // namespace ranvier::backends::cuda
