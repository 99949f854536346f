#include "rules.h"

#include <algorithm>

namespace ranvier::onnx {
namespace {

/// An operator that a later opset changes may mean something else.
constexpr int newest_opset = 28;

const Rule* find_rule(std::string_view op) {
  for (const Rules rules :
       {attention_rules(), elementwise_rules(), image_rules(), index_rules(), norm_rules(),
        product_rules(), quantization_rules(), recurrent_rules(), reduction_rules(), resize_rules(),
        shape_rules(), transformer_rules(), weight_only_rules()}) {
    const auto found = std::ranges::find(rules, op, &Rule::op);
    if (found != rules.end()) return &*found;
  }
  return nullptr;
}

Emit wrapping_to_int32(Emit emit) {
  return [emit = std::move(emit)](Emitter& e) { return e.wrapped_to_int32(emit(e).values[0]); };
}

/// `type` is that of the node's outputs.
Emit with_bytes_as_floats(Emit emit, Type type) {
  return [emit = std::move(emit), type](Emitter& e) {
    std::vector<Value> inputs(e.inputs().begin(), e.inputs().end());
    for (Value& input : inputs) {
      if (is_given(input) && (e.type(input) == DataType::int8 || e.type(input) == DataType::uint8))
        input = e.call(Operator::dequantize, QuantizeOptions{}, {input, e.number(1)});
    }
    Emitter inner = e.with_inputs(inputs);
    Outputs outputs = emit(inner);
    if (!is_8_bit(type)) return outputs;
    for (Value& output : outputs.values) {
      output = e.call(Operator::quantize, QuantizeOptions{.dtype = held_as(type)},
                      {e.cast(output, DataType::float32), e.number(1)});
    }
    return outputs;
  };
}

}  // namespace

Translation translate(const Model& model, const Node& node) {
  Source source(model, node);
  const Rule* const rule = find_rule(node.op);
  if (rule == nullptr) throw Declined("Ranvier lacks this operator");
  source.require(node.version <= newest_opset, "it changed in opset ", node.version);
  bool has_bytes = false;
  for (const auto* edges : {&node.inputs, &node.outputs}) {
    for (const int edge : *edges) {
      if (edge == absent) continue;
      has_bytes |= is_8_bit(model.edges[edge].type);
      source.require(model.edges[edge].type != Type::other,
                     "it has a tensor that is not float32, float16, bfloat16, int8, uint8, int32, "
                     "int64 or bool, or has over 12 dimensions");
    }
  }
  source.require(!has_bytes || rule->bytes != Bytes::refused, "it has an 8-bit tensor");
  source.require(rule->work < Work::floats || is_floating(source.input(0).type) ||
                     is_8_bit(source.input(0).type),
                 "its input is not a float");
  Emit emit;
  try {
    emit = rule->read(source);
  } catch (const Error& error) {
    throw Declined(error.what());
  }
  if (has_bytes && rule->bytes == Bytes::as_floats)
    emit = with_bytes_as_floats(std::move(emit), source.output(0).type);
  if (rule->work == Work::overflows && source.output(0).type == Type::int32)
    emit = wrapping_to_int32(std::move(emit));
  source.require(node.provider.empty(), node.provider, " has taken it");
  Translation translation = std::move(source).finish(std::move(emit));
  translation.multiplies = rule->work == Work::multiplies;
  return translation;
}

}  // namespace ranvier::onnx
