#include "ops/pool/pool.h"

#include "ops/checks.h"
#include "ops/pool/geometry.h"

namespace ranvier::ops::pool {
namespace {

constexpr std::string_view input_names[] = {"input"};

std::vector<TensorDesc> infer_outputs(const Problem& problem) {
  const TensorDesc& input = problem.inputs[0];
  if (!is_8_bit(input.type())) check_floating("input", input);
  const Geometry geometry(problem);
  Dims shape = input.shape();
  for (int axis = geometry.first_axis(); axis < 3; ++axis) {
    shape[geometry.dim(axis)] = geometry.axes[axis].output;
  }
  const bool unrounded = is_8_bit(input.type()) &&
                         geometry.reduction == kernels::PoolReduction::average &&
                         !problem.outputs.empty() && problem.outputs[0].type() == DataType::float32;
  std::vector outputs{
      image_like(input, geometry.channel_dim, unrounded ? DataType::float32 : input.type(), shape)};
  if (geometry.reduction == kernels::PoolReduction::max_with_index) {
    outputs.push_back(image_like(input, geometry.channel_dim, DataType::int64, shape));
  }
  return outputs;
}

constexpr Candidate candidates[] = {
    {"tiled", plan_tiled}, {"widened", plan_widened}, {"bytes", plan_bytes}};

}  // namespace

}  // namespace ranvier::ops::pool

namespace ranvier::ops {

constexpr Family pool_family{.input_names = pool::input_names,
                             .converts_output = false,
                             .takes_8_bits = true,
                             .infer_outputs = pool::infer_outputs,
                             .candidates = pool::candidates,
                             .reference = pool::plan_reference};

}  // namespace ranvier::ops
