// The family of rnn, gru and lstm.

#include "ops/recurrent/recurrent.h"

#include "ops/recurrent/geometry.h"

namespace ranvier::ops::recurrent {
namespace {

constexpr std::string_view input_names[] = {"input", "hx", "cx", "params"};
constexpr std::string_view output_names[] = {"output", "h_n", "c_n"};

std::vector<TensorDesc> infer_outputs(const Problem& problem) {
  const Geometry g(problem);
  Dims shape = problem.inputs[sequence_place].shape();
  shape.back() = g.output_size();
  // A stream of 16-bit inputs may keep its states in float32.
  const auto type_at = [&](int place) {
    return problem.inputs[problem.inputs[place].present() ? place : sequence_place].type();
  };
  std::vector<TensorDesc> outputs{{type_at(sequence_place), shape},
                                  {type_at(hidden_place), g.state_shape(g.state_size)}};
  if (g.kind == kernels::Cell::lstm)
    outputs.emplace_back(type_at(memory_place), g.state_shape(g.hidden_size));
  return outputs;
}

/// A stream can keep its states in the same tensors from call to call.
constexpr bool state_over_state(std::size_t input, std::size_t output) {
  return input == output && input != sequence_place;
}

constexpr Candidate candidates[] = {{"tiled", plan_tiled}, {"dots", plan_dots}};

}  // namespace
}  // namespace ranvier::ops::recurrent

namespace ranvier::ops {

constexpr Family recurrent_family{.input_names = recurrent::input_names,
                                  .output_names = recurrent::output_names,
                                  .variadic = true,
                                  .in_place = recurrent::state_over_state,
                                  .converts_output = false,
                                  .infer_outputs = recurrent::infer_outputs,
                                  .candidates = recurrent::candidates,
                                  .reference = recurrent::plan_reference};

}  // namespace ranvier::ops
