#include "runtime.h"

#include <algorithm>

#include "emitter.h"

namespace ranvier::onnx {
namespace {

Type type_of(ONNXTensorElementDataType type) {
  switch (type) {
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT: return Type::float32;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16: return Type::float16;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_BFLOAT16: return Type::bfloat16;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32: return Type::int32;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64: return Type::int64;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL: return Type::boolean;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8: return Type::uint8;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_INT8: return Type::int8;
    default: return Type::other;
  }
}

Attribute read_literal(Ort::ConstOpAttr attribute) {
  Ort::Value value;
  if (!attribute.GetTensorAttributeAsOrtValue(value).IsOK()) return {};
  const auto info = value.GetTensorTypeAndShapeInfo();
  if (type_of(info.GetElementType()) == Type::other || info.GetElementCount() != 1) return {};
  Tensor storage;
  const Type type = type_of(info.GetElementType());
  const ConstView view = readable({type, {}, value.GetTensorRawData()}, storage);
  return is_floating(type) ? Literal{elements_of<float>(view)[0], 0}
                           : Literal{0, elements_of<Index>(view)[0]};
}

/// One that cannot be read is empty, and its node is then left to the runtime.
Attribute read_attribute(Ort::ConstOpAttr attribute) {
  const auto one = [&](auto value) {
    return attribute.GetValue(value).IsOK() ? value : Attribute();
  };
  const auto many = [&](auto values) {
    return attribute.GetValueArray(values).IsOK() ? values : Attribute();
  };
  switch (attribute.GetType()) {
    case ORT_OP_ATTR_INT: return one(Index{});
    case ORT_OP_ATTR_FLOAT: return one(float{});
    case ORT_OP_ATTR_STRING: return one(std::string());
    case ORT_OP_ATTR_INTS: return many(Integers());
    case ORT_OP_ATTR_FLOATS: return many(Floats());
    case ORT_OP_ATTR_STRINGS: return many(std::vector<std::string>());
    case ORT_OP_ATTR_TENSOR: return read_literal(attribute);
    default: return {};
  }
}

Edge read_edge(Ort::ConstValueInfo info) {
  Edge edge{.name = info.GetName(), .is_read = info.IsGraphOutput()};
  const Ort::ConstTypeInfo type = info.TypeInfo();
  if (type == nullptr || type.GetONNXType() != ONNX_TYPE_TENSOR) return edge;
  const auto tensor = type.GetTensorTypeAndShapeInfo();
  if (tensor.HasShape()) edge.shape = tensor.GetShape();
  if (edge.shape && edge.shape->size() > max_rank) return edge;
  edge.type = type_of(tensor.GetElementType());
  if (edge.type != Type::other && info.IsConstantInitializer()) {
    Ort::ConstValue value;
    Ort::ThrowOnError(info.GetInitializer(value));
    edge.constant = read_tensor(value);
    edge.shape.emplace(edge.constant->shape.begin(), edge.constant->shape.end());
  }
  return edge;
}

std::vector<int> find_edges(Model& model, const std::vector<Ort::ConstValueInfo>& infos) {
  std::vector<int> edges;
  edges.reserve(infos.size());
  for (const Ort::ConstValueInfo& info : infos) {
    if (info == nullptr) {
      edges.push_back(absent);
      continue;
    }
    const auto [entry, is_new] =
        model.edges_by_name.emplace(info.GetName(), static_cast<int>(model.edges.size()));
    if (is_new) model.edges.push_back(read_edge(info));
    edges.push_back(entry->second);
  }
  return edges;
}

void add_node(Model& model, Ort::ConstNode source) {
  const std::string domain = source.GetDomain();
  Node node{
      .name = source.GetName(),
      .op = (domain.empty() || domain == "ai.onnx" ? "" : domain + ".") + source.GetOperatorType(),
      .version = source.GetSinceVersion(),
      .inputs = find_edges(model, source.GetInputs()),
      .outputs = find_edges(model, source.GetOutputs()),
      .captured = find_edges(model, source.GetImplicitInputs()),
      .provider = source.GetEpName()};
  for (const Ort::ConstOpAttr& attribute : source.GetAttributes())
    node.attributes[attribute.GetName()] = read_attribute(attribute);
  for (const auto* edges : {&node.inputs, &node.captured}) {
    for (const int edge : *edges) {
      if (edge != absent) model.edges[edge].is_read = true;
    }
  }
  for (const int edge : node.outputs) {
    if (edge == absent) continue;
    model.edges[edge].producer = static_cast<int>(model.nodes.size());
    if (node.name.empty()) node.name = model.edges[edge].name;
  }
  model.nodes.push_back(std::move(node));
}

}  // namespace

Model read_model(Ort::ConstGraph graph) {
  Model model;
  for (const Ort::ConstNode& node : graph.GetNodes()) add_node(model, node);
  for (Node& node : model.nodes) {
    const auto is_unread = [&](int edge) { return edge != absent && !model.edges[edge].is_read; };
    // The first stays, as it gives the node's type.
    if (!node.outputs.empty())
      std::replace_if(node.outputs.begin() + 1, node.outputs.end(), is_unread, absent);
  }
  return model;
}

Foreign read_tensor(Ort::ConstValue value) {
  ONNXTensorElementDataType type{};
  Ort::detail::Shape shape{};
  value.GetTensorElementTypeAndShapeDataReference(type, shape);
  return {type_of(type), {shape.shape, shape.shape + shape.shape_len}, value.GetTensorRawData()};
}

}  // namespace ranvier::onnx
