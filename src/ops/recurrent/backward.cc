// The family of the gradients of rnn, gru and lstm.

#include "ops/recurrent/backward.h"

#include "ops/checks.h"

namespace ranvier::ops::recurrent {
namespace {

constexpr std::string_view backward_inputs[] = {"grad_output", "grad_h_n", "grad_c_n", "input",
                                                "hx",          "cx",       "params"};
constexpr std::string_view backward_outputs[] = {"grad_input", "grad_hx"};

Problem forward_of(const Problem& problem) {
  if (!problem.inputs[first_forward_input].present()) fail("input is missing");
  Operator op = problem.op == Operator::gru_backward ? Operator::gru : Operator::lstm;
  if (problem.op == Operator::rnn_backward) op = Operator::rnn;
  return {
      op, problem.options, {problem.inputs.begin() + first_forward_input, problem.inputs.end()}};
}

std::vector<TensorDesc> infer_gradients(const Problem& problem) {
  const Problem forward = forward_of(problem);
  std::vector<TensorDesc> outputs = recurrent_family.infer_outputs(forward);
  for (int place = 0; place < first_forward_input; ++place) {
    const TensorDesc& gradient = problem.inputs[place];
    if (!gradient.present()) continue;
    if (place == std::ssize(outputs))
      fail("grad_c_n is ", gradient, ", but only lstm has a cell state");
    check_floating(backward_inputs[place], gradient);
    if (gradient.shape() != outputs[place].shape()) {
      fail(backward_inputs[place], " has the shape ", gradient.shape(), ", but must have ",
           outputs[place].shape());
    }
  }
  // The first states have the shapes and the types of the last ones.
  outputs[sequence_place] = dense_like(forward.inputs[sequence_place]);
  for (const TensorDesc& param : std::span(forward.inputs).subspan(first_param))
    outputs.push_back(dense_like(param));
  return outputs;
}

constexpr Candidate backward_candidates[] = {{"taped", plan_taped}};

}  // namespace

Backward::Backward(const Problem& problem) : forward(forward_of(problem)), g(forward) {}

}  // namespace ranvier::ops::recurrent

namespace ranvier::ops {

constexpr Family recurrent_backward_family{.input_names = recurrent::backward_inputs,
                                           .output_names = recurrent::backward_outputs,
                                           .required_inputs = 0,
                                           .variadic = true,
                                           .sums_over_batch = true,
                                           .infer_outputs = recurrent::infer_gradients,
                                           .candidates = recurrent::backward_candidates,
                                           .reference = recurrent::plan_backward_reference};

}  // namespace ranvier::ops
