#include "graph/quantized.h"

#include <algorithm>
#include <cmath>

#include "core/integer.h"
#include "core/steps.h"
#include "graph/evaluation.h"
#include "graph/passes.h"
#include "ops/checks.h"
#include "ops/reference.h"

namespace ranvier::graph {
namespace {

double element_of(const ConstView& view, Index offset) {
  return ops::load_element(static_cast<const std::byte*>(view.data), view.desc.type(), offset);
}

std::optional<double> fixed_number(Model& model, Id id) {
  if (!model[id].fixed || product(model[id].shape) != 1) return {};
  return element_of(evaluate(model, id).view, 0);
}

}  // namespace

bool is_dequantize(const Model& model, const Node& node) {
  return node.is(Operator::dequantize) && ops::is_8_bit(model[node.inputs[0]].type);
}

std::optional<int> quantized_dim(const Model& model, const Node& node) {
  const auto is_single = [&](Id id) { return id == absent || product(model[id].shape) == 1; };
  if (is_single(node.inputs[scale_input]) && is_single(node.inputs[zero_point_input])) return {};
  return ops::checked_dim("dim", std::get<QuantizeOptions>(node.options).dim, node.rank());
}

std::optional<Quantization> quantization_of(Model& model, const Node& node) {
  if (!node.is(Operator::quantize) && !is_dequantize(model, node)) return {};
  const Id given_zero = node.inputs[zero_point_input];
  const auto scale = fixed_number(model, node.inputs[scale_input]);
  const auto zero_point = given_zero == absent ? 0 : fixed_number(model, given_zero);
  if (!scale || !zero_point || *scale < 0 || !std::isnormal(static_cast<float>(*scale))) return {};
  return Quantization{node.op == Operator::quantize ? node.type : model[node.inputs[0]].type,
                      static_cast<float>(*scale), static_cast<Index>(*zero_point)};
}

std::optional<Quantization> bare_dequantizing(const Model& model, Id id) {
  const Node& node = model[id];
  if (!node.is(Operator::elementwise) || node.rounds) return {};
  const Steps steps(node.options);
  if (steps.size() != 1 || steps.epilogue->empty()) return {};
  const Step& step = steps.epilogue->front();
  if (step.kind != StepKind::dequantize || step.quantization.dtype != model[node.inputs[0]].type)
    return {};
  return step.quantization;
}

Id unless_zero(Model& model, Id zero_point) {
  if (zero_point == absent || !model[zero_point].fixed) return zero_point;
  const Held held = evaluate(model, zero_point);
  bool zeros = true;
  for_each_index(held.view.desc.shape(), [&](const Dims& index) {
    zeros = zeros && element_of(held.view, held.view.desc.offset(index)) == 0;
  });
  return zeros ? absent : zero_point;
}

void forward(Model& model, Id id, Id other) {
  if (model[other].uses == 0) {
    model.replace(id, other);
    return;
  }
  const Node& node = model[id];
  model.replace(id, {.kind = Kind::reshape,
                     .type = node.type,
                     .label = node.label,
                     .shape = node.shape,
                     .inputs = {other}});
}

void skip_forwarded(Model& model, Id id) {
  const auto is_forwarded = [&](Id input) {
    return input != absent && model[input].kind == Kind::reshape &&
           model[input].shape == model[model[input].inputs[0]].shape;
  };
  if (std::ranges::none_of(model[id].inputs, is_forwarded)) return;
  Node node = model[id];
  for (Id& input : node.inputs) {
    while (is_forwarded(input)) input = model[input].inputs[0];
  }
  model.replace(id, std::move(node));
}

}  // namespace ranvier::graph
