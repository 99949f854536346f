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
  if (node.kind == Kind::call)
    Steps(node.options).for_each(0, [&](const Step& step, int) { steps.push_back(step); });
  return steps;
}

/// Makes `id` the node `producer` with these steps in place of its own, and with more operands.
void take_over(Model& model, Id id, Id producer, Epilogue steps, List<Id> operands = {}) {
  if (std::ssize(steps) > max_epilogue_steps) return;
  Node node = model[producer];
  node.type = model[id].type;
  node.rounds = model[id].rounds;
  node.inputs.insert(node.inputs.end(), operands.begin(), operands.end());
  std::visit(
      [&](auto& options) {
        if constexpr (requires { options.epilogue; }) {
          options.epilogue = std::move(steps);
          options.activation = {};
        }
      },
      node.options);
  model.replace(id, std::move(node));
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

/// Whether `reader` alone reads `id`, all of it, and the last step of that quantizes as `first`
/// dequantizes.
bool feeds(const Model& model, Id id, const Node& reader, const Step& first) {
  const Node& node = model[id];
  return node.kind == Kind::call && node.uses == 1 && !node.fixed && node.shape == reader.shape &&
         Steps(node.options).output_quantization() == first.quantization;
}

/// A product adds an 8-bit residual in its registers.
bool join_residual(Model& model, Id id, Epilogue steps) {
  const Node& node = model[id];
  if (steps.size() < 3 || steps[1].kind != StepKind::add || !steps[1].quantization.present() ||
      !only_quantizes(std::span(steps).subspan(2)) || model[node.inputs[1]].shape != node.shape)
    return false;
  return either_way(node, [&](Id sum, Id residual) {
    if (!feeds(model, sum, node, steps[0]) || !ops::is_quantized_product(model[sum].op) ||
        !only_quantizes(steps_of(model[sum]))) {
      std::swap(steps[0].quantization, steps[1].quantization);
      return false;
    }
    take_over(model, id, sum, followed_by(steps_of(model[sum]), steps), {residual});
    return true;
  });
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
  const Epilogue steps = steps_of(node);
  if (steps.empty() || steps[0].kind != StepKind::dequantize || join_residual(model, id, steps))
    return;
  const Id source = node.inputs[0];
  if (node.inputs.size() > 1 || !feeds(model, source, node, steps[0])) return;
  const Node& producer = model[source];
  Epilogue before = steps_of(producer);
  if (steps.size() == 3 && only_quantizes(std::span(steps).subspan(1)) &&
      steps[2].quantization == steps[0].quantization && ops::is_quantized_product(producer.op)) {
    // Rounding keeps the order of values, so the clamp can come before it.
    before.insert(before.end() - 1, steps[1]);
    take_over(model, id, source, std::move(before));
  } else if (producer.is(Operator::elementwise) && producer.inputs.size() == 1 &&
             (ops::is_8_bit(model[producer.inputs[0]].type) || ops::is_floating(node.type))) {
    // Any function of one byte is one table. Between floats, the bytes need not be stored.
    take_over(model, id, source, followed_by(std::move(before), steps));
  }
}

}  // namespace ranvier::graph
