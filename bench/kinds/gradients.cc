#include "kinds/gradients.h"

#include <memory>
#include <utility>

#include "ranvier/plan.h"
#include "text.h"

namespace ranvier::bench {
namespace {

constexpr Saved from_input(std::size_t position) { return {false, position}; }
constexpr Saved from_output(std::size_t position) { return {true, position}; }

struct Gradient {
  Operator op;
  Options options;
  std::vector<Saved> saved{};
};

/// It may ask `layer` for more outputs.
Gradient gradient_of(Case& layer, bool of_parameters) {
  using enum Operator;
  const Operator op = layer.problem.op;
  const Dims& shape = layer.input(0).shape();
  const auto input_size = [&] { return PerAxis(Dims(shape.begin() + 2, shape.end())); };
  const Saved input = from_input(0);
  if (auto* pool = std::get_if<PoolOptions>(&layer.problem.options)) {
    const PoolBackwardOptions options{*pool, input_size()};
    pool->return_indices = name(op).starts_with("max");
    if (!pool->return_indices) return {avg_pool_backward, options};
    return {max_pool_backward, options, {from_output(1)}};
  }
  switch (op) {
    case interpolate:
      return {interpolate_backward,
              InterpolateBackwardOptions{layer.options<InterpolateOptions>(), input_size()}};
    case elementwise:
      return {
          activation_backward, ActivationBackwardOptions{layer.epilogue[0].activation}, {input}};
    case softmax: return {softmax_backward, layer.problem.options, {from_output(0)}};
    case log_softmax: return {log_softmax_backward, layer.problem.options, {from_output(0)}};
    case prelu: return {prelu_backward, layer.problem.options, {input, from_input(1)}};
    case local_response_norm: return {local_response_norm_backward, layer.problem.options, {input}};
    case group_norm: {
      const auto& options = layer.options<GroupNormOptions>();
      return {group_norm_backward,
              GroupNormBackwardOptions{options.num_groups, options.eps, of_parameters},
              {input, from_input(1)}};
    }
    case instance_norm:
      return {instance_norm_backward,
              BatchNormBackwardOptions{.eps = layer.options<InstanceNormOptions>().eps,
                                       .parameter_gradients = of_parameters},
              {input, from_input(3)}};
    case batch_norm: {
      auto& options = std::get<BatchNormOptions>(layer.problem.options);
      const bool training = options.return_statistics = options.training;
      return {batch_norm_backward,
              BatchNormBackwardOptions{
                  .training = training, .eps = options.eps, .parameter_gradients = of_parameters},
              {input, from_input(3), {training, 1}, {training, 2}}};
    }
    default:
      return {op == rms_norm ? rms_norm_backward : layer_norm_backward,
              NormBackwardOptions{.eps = layer.options<LayerNormOptions>().eps,
                                  .parameter_gradients = of_parameters},
              {input, from_input(1)}};
  }
}

}  // namespace

Case gradient_case(Case layer, Pass pass) {
  if (pass != Pass::data && pass != Pass::all) fail("--dir must be FWD_I, BWD_D or BWD_DW here");
  auto [op, options, saved] = gradient_of(layer, pass == Pass::all);
  Problem& forward = layer.problem;
  const TensorDesc grad_output = layer.output();
  forward.outputs = infer_outputs(forward.op, forward.options, forward.inputs);
  forward.outputs.front() = grad_output;

  Case c;
  c.kind = &gradient_kind;
  c.pass = pass;
  c.shape = layer.shape;
  c.problem = {op, options, {grad_output}};
  for (const auto [is_output, position] : saved) {
    c.problem.inputs.push_back((is_output ? forward.outputs : forward.inputs)[position]);
  }
  c.problem.outputs = infer_outputs(op, options, c.problem.inputs);
  c.problem.outputs.front() = layer.input(0);
  c.first_operand = c.problem.inputs.size();
  c.saved = std::move(saved);
  c.forward = std::make_shared<const Case>(std::move(layer));
  return c;
}

const Kind gradient_kind{
    .name = "gradient", .help = "", .modifiers = "", .parse = nullptr, .draw = nullptr};

}  // namespace ranvier::bench
