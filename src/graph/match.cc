#include "graph/match.h"

#include "core/steps.h"
#include "ops/checks.h"
#include "ops/reference.h"

namespace ranvier::graph {

bool is_plain(const Model& model, Id id, Operator op) {
  const Node& node = model[id];
  if (!node.is(op) || Steps(node.options).size() > 0) return false;
  const auto* options = std::get_if<MapOptions>(&node.options);
  return options == nullptr ||
         (options->alpha == 1 && options->rounding_mode == RoundingMode::none);
}

std::optional<double> scalar_of(const Model& model, Id id) {
  while (model[id].is_view()) id = model[id].inputs[0];
  const Node& node = model[id];
  if (node.kind != Kind::scalar) return {};
  return ops::load_element(static_cast<const std::byte*>(node.data->data()), node.type, 0);
}

Id cast_source(const Model& model, Id id) {
  const Node& node = model[id];
  const bool found = node.is(Operator::cast) && ops::is_floating(node.type) &&
                     ops::is_floating(model[node.inputs[0]].type);
  return found ? node.inputs[0] : absent;
}

std::optional<ActivationFn> activation_of(const Model& model, Id id) {
  const Node& node = model[id];
  if (!node.is(Operator::elementwise) || !ops::is_floating(model[node.inputs[0]].type)) return {};
  const Steps steps(node.options);
  std::optional<ActivationFn> function;
  steps.for_each(1, [&](const Step& step, int) {
    if (steps.size() == 1 && step.kind == StepKind::activation) function = step.activation;
  });
  return function;
}

bool is_activation(const Model& model, Id id, Activation kind) {
  const auto function = activation_of(model, id);
  return function && function->kind == kind;
}

std::optional<Affine> affine_of(const Model& model, Id id) {
  const Node& node = model[id];
  if (node.kind != Kind::call || !ops::is_floating(node.type)) return {};
  if (const auto function = activation_of(model, id);
      function && function->kind == Activation::linear)
    return Affine{node.inputs[0], function->alpha, function->beta};
  if (node.op < Operator::add || node.op > Operator::div || !is_plain(model, id, node.op))
    return {};
  return either_way(node, [&](Id input, Id other) -> std::optional<Affine> {
    const auto number = scalar_of(model, other);
    if (!number || model[input].type != node.type || model[input].shape != node.shape) return {};
    const bool reversed = input != node.inputs[0];
    const auto affine = [&](double scale, double shift) {
      return std::optional(Affine{input, scale, shift, model[other].type});
    };
    switch (node.op) {
      case Operator::add: return affine(1, *number);
      case Operator::sub: return reversed ? affine(-1, *number) : affine(1, -*number);
      // Adding -0 keeps the sign of a zero.
      case Operator::mul: return affine(*number, -0.0);
      default: return reversed ? std::nullopt : affine(1 / *number, -0.0);
    }
  });
}

}  // namespace ranvier::graph
