// The gradient of local response norm.

#include <algorithm>
#include <cmath>

#include "core/steps.h"
#include "ops/floats.h"
#include "ops/norm/norm.h"

namespace ranvier::ops {
namespace norm {
namespace {

constexpr std::string_view response_inputs[] = {"grad_output", "input"};
constexpr std::string_view response_outputs[] = {"grad_input"};

Problem response_forward(const Problem& problem) {
  return {Operator::local_response_norm, problem.options, {problem.inputs[1], {}}};
}

std::vector<TensorDesc> infer_response_gradient(const Problem& problem) {
  if (Steps(problem.options).size() > 0)
    fail("epilogue or activation is given, but neither can be");
  if (options_of<LocalResponseNormOptions>(problem).return_sum)
    fail("return_sum is true, but must be false");
  std::vector<TensorDesc> outputs =
      local_response_norm_family.infer_outputs(response_forward(problem));
  check_floats("grad_output", problem.inputs[0], outputs[0].shape());
  return outputs;
}

void response_reference(const Floats& tensors) {
  const auto& options = options_of<LocalResponseNormOptions>(tensors.problem);
  const Dims& shape = tensors.problem.outputs[0].shape();
  const double factor = options.alpha / static_cast<double>(options.size);
  const auto sum = [&](Index first, Index last, FunctionRef<double(Index)> term) {
    double total = 0;
    for (Index c = std::max<Index>(first, 0); c <= std::min(last, shape[1] - 1); ++c)
      total += term(c);
    return total;
  };
  const Index before = options.size / 2;
  const Index after = (options.size - 1) / 2;
  for_each_index(shape, [&](const Dims& index) {
    const auto at = [&](int input, Index channel) {
      Dims other = index;
      other[1] = channel;
      return tensors.load(input, other);
    };
    const auto scaled_gradient = [&](Index c, double power) {
      const double squares =
          sum(c - before, c + after, [&](Index other) { return std::pow(at(1, other), 2); });
      return at(0, c) * std::pow(options.k + factor * squares, power);
    };
    const Index own = index[1];
    const double through_windows = sum(own - after, own + before, [&](Index c) {
      return at(1, c) * scaled_gradient(c, -options.beta - 1);
    });
    tensors.store(0, index,
                  scaled_gradient(own, -options.beta) -
                      2 * factor * options.beta * at(1, own) * through_windows);
  });
}

}  // namespace
}  // namespace norm

constexpr Family response_backward_family{.input_names = norm::response_inputs,
                                          .output_names = norm::response_outputs,
                                          .required_inputs = 2,
                                          .infer_outputs = norm::infer_response_gradient,
                                          .candidates = {},
                                          .reference = plan_plain_loops<norm::response_reference>};

}  // namespace ranvier::ops
