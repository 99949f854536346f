#include "ops/pool/pool.h"

#include "ops/checks.h"
#include "ops/pool/geometry.h"

namespace ranvier::ops::pool {
namespace {

constexpr std::string_view input_names[] = {"input"};

std::vector<TensorDesc> infer_outputs(const Problem& problem) {
  const TensorDesc& input = problem.inputs[0];
  check_floating("input", input);
  const Geometry geometry(problem);
  Dims shape = input.shape();
  for (int axis = geometry.first_axis(); axis < 3; ++axis) {
    shape[geometry.dim(axis)] = geometry.axes[axis].output;
  }
  std::vector outputs{image_like(input, geometry.channel_dim, input.type(), shape)};
  if (geometry.reduction == kernels::PoolReduction::max_with_index) {
    outputs.push_back(image_like(input, geometry.channel_dim, DataType::int64, shape));
  }
  return outputs;
}

constexpr Candidate candidates[] = {{"tiled", plan_tiled}, {"widened", plan_widened}};

}  // namespace

}  // namespace ranvier::ops::pool

namespace ranvier::ops {

constexpr Family pool_family{.input_names = pool::input_names,
                             .converts_output = false,
                             .infer_outputs = pool::infer_outputs,
                             .candidates = pool::candidates,
                             .reference = pool::plan_reference};

}  // namespace ranvier::ops
