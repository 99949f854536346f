// The gradient of resampling.

#include "core/steps.h"
#include "ops/checks.h"
#include "ops/image_gradient.h"
#include "ops/interpolate/taps.h"
#include "ops/interpolate/transposed.h"

namespace ranvier::ops::interpolate_backward {
namespace {

constexpr std::string_view gradient_names[] = {"grad_output"};

Problem forward_of(const Problem& problem) {
  const auto& [options, input_size] = options_of<InterpolateBackwardOptions>(problem);
  const TensorDesc& grad_output = problem.inputs[0];
  Problem forward{Operator::interpolate, options, {forward_input(grad_output, input_size)}};
  if (grad_output.rank() != input_size.values.size() + 2) {
    fail("grad_output has the shape ", grad_output.shape(), ", but input_size is ",
         input_size.values, ", which needs ", input_size.values.size() + 2, " dimensions");
  }
  if (Steps(forward.options).size() > 0)
    fail("forward has an epilogue or an activation, whose gradient must be taken first");
  complete_forward(interpolate_family, forward, grad_output);
  return forward;
}

Blends blends_of(const Problem& problem) {
  return resampling_blends(options_of<InterpolateBackwardOptions>(problem).forward,
                           problem.outputs[0].shape(), problem.inputs[0].shape());
}

Offer plan_blend(const Problem& problem, const runtime::Cpu& cpu) {
  return plan_transposed(problem, blends_of(problem), cpu);
}

constexpr Candidate gradient_candidates[] = {{"separable", plan_blend}};

}  // namespace
}  // namespace ranvier::ops::interpolate_backward

namespace ranvier::ops {

constexpr Family interpolate_backward_family{
    .input_names = interpolate_backward::gradient_names,
    .output_names = grad_input_name,
    .infer_outputs =
        [](const Problem& problem) { return interpolate_backward::forward_of(problem).inputs; },
    .candidates = interpolate_backward::gradient_candidates,
    .reference =
        [](const Problem& problem, const runtime::Cpu&) {
          return plan_transposed_reference(problem, interpolate_backward::blends_of(problem));
        }};

}  // namespace ranvier::ops
