#include "rules.h"

#include <algorithm>

namespace ranvier::onnx {
namespace {

/// An operator that a later opset changes may mean something else.
constexpr int newest_opset = 28;

const Rule* find_rule(std::string_view op) {
  for (const Rules rules :
       {attention_rules(), elementwise_rules(), image_rules(), index_rules(), norm_rules(),
        product_rules(), recurrent_rules(), reduction_rules(), resize_rules(), shape_rules(),
        transformer_rules(), weight_only_rules()}) {
    const auto found = std::ranges::find(rules, op, &Rule::op);
    if (found != rules.end()) return &*found;
  }
  return nullptr;
}

Emit wrapping_to_int32(Emit emit) {
  return [emit = std::move(emit)](Emitter& e) {
    const Value half = e.integer(Index{1} << 31);
    const Value shifted = e.add(emit(e).values[0], half);
    return e.sub(e.map(Operator::remainder, {shifted, e.integer(Index{1} << 32)}), half);
  };
}

}  // namespace

Translation translate(const Model& model, const Node& node) {
  Source source(model, node);
  const Rule* const rule = find_rule(node.op);
  if (rule == nullptr) throw Declined("Ranvier lacks this operator");
  source.require(node.version <= newest_opset, "it changed in opset ", node.version);
  for (const auto* edges : {&node.inputs, &node.outputs}) {
    for (const int edge : *edges) {
      source.require(edge == absent || model.edges[edge].type != Type::uint8 || rule->takes_bytes,
                     "it has a uint8 tensor");
      source.require(edge == absent || model.edges[edge].type != Type::other,
                     "it has a tensor that is not float32, float16, bfloat16, int32, int64 or "
                     "bool, or has over 12 dimensions");
    }
  }
  source.require(rule->work < Work::floats || is_floating(source.input(0).type),
                 "its input is not a float");
  Emit emit;
  try {
    emit = rule->read(source);
  } catch (const Error& error) {
    throw Declined(error.what());
  }
  if (rule->work == Work::overflows && source.output(0).type == Type::int32)
    emit = wrapping_to_int32(std::move(emit));
  source.require(node.provider.empty(), node.provider, " has taken it");
  Translation translation = std::move(source).finish(std::move(emit));
  translation.multiplies = rule->work == Work::multiplies;
  return translation;
}

}  // namespace ranvier::onnx
