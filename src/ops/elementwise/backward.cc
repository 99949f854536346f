// The gradient of an activation.

#include <cmath>

#include "ops/activation_reference.h"
#include "ops/floats.h"

namespace ranvier::ops {
namespace activation_backward {
namespace {

constexpr std::string_view inputs[] = {"grad_output", "input"};
constexpr std::string_view outputs[] = {"grad_input"};

bool follows_from_output(const ActivationFn& function) {
  using enum Activation;
  switch (function.kind) {
    case leaky_relu:
    case elu: return function.alpha >= 0;
    case none:
    case relu:
    case clip:
    case linear:
    case neg:
    case tanh:
    case sigmoid:
    case hardsigmoid:
    case exp:
    case sqrt:
    case rsqrt:
    case reciprocal:
    case round:
    case floor:
    case ceil: return true;
    default: return false;
  }
}

std::vector<TensorDesc> infer_gradient(const Problem& problem) {
  const auto& [function, from_output] = options_of<ActivationBackwardOptions>(problem);
  if (!is_known(function.kind))
    fail("function is ", static_cast<int>(function.kind), ", which does not exist");
  if (from_output && !follows_from_output(function)) {
    fail("from_output is true, but the derivative of ", function.kind,
         follows_from_output(function.kind) ? " with a negative alpha" : "",
         " does not follow from its output");
  }
  check_floating("input", problem.inputs[1]);
  check_floats("grad_output", problem.inputs[0], problem.inputs[1].shape());
  return {dense_like(problem.inputs[1])};
}

void reference(const Floats& tensors) {
  const auto& options = options_of<ActivationBackwardOptions>(tensors.problem);
  for_each_index(tensors.problem.outputs[0].shape(), [&](const Dims& index) {
    tensors.store(0, index,
                  reference_gradient(options, tensors.load(0, index), tensors.load(1, index)));
  });
}

}  // namespace
}  // namespace activation_backward

constexpr Family activation_backward_family{
    .input_names = activation_backward::inputs,
    .output_names = activation_backward::outputs,
    .required_inputs = 2,
    .in_place = [](std::size_t, std::size_t) { return true; },
    .infer_outputs = activation_backward::infer_gradient,
    .candidates = {},
    .reference = plan_plain_loops<activation_backward::reference>};

}  // namespace ranvier::ops
