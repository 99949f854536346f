// Quantize and dequantize as fused steps, and the joining of 8-bit nodes whose steps run faster
// together.

#include <algorithm>
#include <span>
#include <utility>

#include "core/steps.h"
#include "graph/evaluation.h"
#include "graph/match.h"
#include "graph/passes.h"
#include "graph/quantized.h"
#include "ops/checks.h"
#include "ops/quantized.h"

namespace ranvier::graph {
namespace {

Epilogue steps_of(const Node& node) {
  Epilogue steps;
  Steps(node.options).for_each(0, [&](const Step& step, int) { steps.push_back(step); });
  return steps;
}

/// An elementwise node whose first step dequantizes `source`.
struct Chain {
  Id source;
  Epilogue steps;
  std::vector<Id> operands;
};

/// Makes `id` the chain's source, with these steps in place of its own, if they are not too many.
bool take_over(Model& model, Id id, const Chain& chain, Epilogue steps) {
  if (std::ssize(steps) > max_epilogue_steps) return false;
  Node node = model[chain.source];
  node.type = model[id].type;
  node.rounds = model[id].rounds;
  node.inputs.insert(node.inputs.end(), chain.operands.begin(), chain.operands.end());
  std::visit(
      [&](auto& options) {
        if constexpr (requires { options.epilogue; }) {
          options.epilogue = std::move(steps);
          options.activation = {};
        }
      },
      node.options);
  model.replace(id, std::move(node));
  return true;
}

Epilogue followed_by(Epilogue first, const Epilogue& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

bool is_clamp(const Step& step) {
  return step.kind == StepKind::activation &&
         (step.activation.kind == Activation::relu || step.activation.kind == Activation::clip);
}

/// Whether the steps are a quantize, and at most a clamp before it.
bool only_quantizes(std::span<const Step> steps) {
  return (steps.size() == 1 || (steps.size() == 2 && is_clamp(steps[0]))) &&
         steps.back().kind == StepKind::quantize;
}

/// A product adds an 8-bit residual in its registers.
bool join_residual(Model& model, Id id, const Chain& chain) {
  const Epilogue& steps = chain.steps;
  const Node& producer = model[chain.source];
  if (steps.size() < 3 || steps[1].kind != StepKind::add || !steps[1].quantization.present() ||
      !only_quantizes(std::span(steps).subspan(2)) ||
      model[chain.operands[0]].shape != producer.shape || !ops::is_quantized_product(producer.op) ||
      !only_quantizes(steps_of(producer)))
    return false;
  return take_over(model, id, chain, followed_by(steps_of(producer), steps));
}

/// Rounding keeps the order of values, so a clamp can come before a product's own rounding.
bool join_clamp(Model& model, Id id, const Chain& chain) {
  const Epilogue& steps = chain.steps;
  if (steps.size() != 3 || !only_quantizes(std::span(steps).subspan(1)) ||
      steps[2].quantization != steps[0].quantization ||
      !ops::is_quantized_product(model[chain.source].op))
    return false;
  Epilogue joined = steps_of(model[chain.source]);
  joined.insert(joined.end() - 1, steps[1]);
  return take_over(model, id, chain, std::move(joined));
}

/// Any function of one byte is one table, even if it reads that byte again as x * sigmoid(x) does.
/// Between floats, the bytes need not be stored.
bool join_function(Model& model, Id id, const Chain& chain) {
  const Node& producer = model[chain.source];
  if (!producer.is(Operator::elementwise)) return false;
  const Id argument = producer.inputs[0];
  const auto is_argument = [&](Id input) { return input == argument; };
  return std::ranges::all_of(producer.inputs, is_argument) &&
         std::ranges::all_of(chain.operands, is_argument) &&
         (ops::is_8_bit(model[argument].type) || ops::is_floating(model[id].type)) &&
         take_over(model, id, chain, followed_by(steps_of(producer), chain.steps));
}

bool join(Model& model, Id id, const Chain& chain) {
  const Node& producer = model[chain.source];
  return producer.kind == Kind::call && producer.uses == 1 && !producer.fixed &&
         producer.shape == model[id].shape &&
         Steps(producer.options).output_quantization() == chain.steps[0].quantization &&
         (join_residual(model, id, chain) || join_clamp(model, id, chain) ||
          join_function(model, id, chain));
}

}  // namespace

void spell_as_steps(Model& model, Id id) {
  const Node& node = model[id];
  if (node.fixed) return;
  if (const auto quantization = quantization_of(model, node)) {
    const Step step = node.op == Operator::quantize ? Step::quantize(*quantization)
                                                    : Step::dequantize(*quantization);
    Node stepped = node;
    stepped.op = Operator::elementwise;
    stepped.options = ElementwiseOptions{{step}};
    stepped.inputs.resize(1);
    model.replace(id, std::move(stepped));
  } else if (is_plain(model, id, Operator::sub) && bare_dequantizing(model, node.inputs[0]) &&
             bare_dequantizing(model, node.inputs[1])) {
    const Id negated = model.call(
        Operator::elementwise, ElementwiseOptions{.activation = Activation::neg}, {node.inputs[1]});
    model.replace(id, model.call(Operator::add, MapOptions{}, {negated, node.inputs[0]}));
    absorb_step(model, negated);
  }
}

void settle_number(Model& model, Id id) {
  const Node& node = model[id];
  if (!node.is(Operator::dequantize) || !node.fixed || product(node.shape) != 1) return;
  const Held value = evaluate(model, id);
  forward(model, id, model.reshape(model.scalar(node.type, value.view.data), node.shape));
}

void join_quantized_steps(Model& model, Id id) {
  const Node& node = model[id];
  if (!node.is(Operator::elementwise) || !ops::is_8_bit(model[node.inputs[0]].type)) return;
  Chain chain{node.inputs[0], steps_of(node), {node.inputs.begin() + 1, node.inputs.end()}};
  Epilogue& steps = chain.steps;
  if (steps.empty() || steps[0].kind != StepKind::dequantize || join(model, id, chain)) return;
  if (steps.size() < 2 || !steps[1].takes_operand() || !steps[1].quantization.present()) return;
  // The first sum or product is the same the other way round.
  std::swap(chain.source, chain.operands[0]);
  std::swap(steps[0].quantization, steps[1].quantization);
  join(model, id, chain);
}

}  // namespace ranvier::graph
