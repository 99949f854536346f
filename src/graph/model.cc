#include "graph/model.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "core/layout.h"

namespace ranvier::graph {

void Model::start_label(std::string_view text) {
  label_ = static_cast<int>(labels_.size());
  labels_.emplace_back(text);
}

bool Model::is_fixed(const Node& node) const {
  if (node.kind < Kind::call) return node.kind == Kind::constant || node.kind == Kind::scalar;
  return std::ranges::all_of(node.inputs, [&](Id id) { return id == absent || (*this)[id].fixed; });
}

Id Model::add(Node node) {
  node.label = label_;
  node.uses = 0;
  node.fixed = is_fixed(node);
  node.known = node.kind != Kind::input && std::ranges::all_of(node.inputs, [&](Id id) {
                 return id == absent || at(id).known;
               });
  nodes_.push_back(std::move(node));
  return size() - 1;
}

Id Model::scalar(DataType type, const void* value) {
  const auto bytes = static_cast<std::size_t>(size_of(type));
  auto data = std::make_shared<Tensor>(TensorDesc(type, {}));
  std::memcpy(data->data(), value, bytes);
  Index bits = 0;
  std::memcpy(&bits, value, bytes);
  return add({.kind = Kind::scalar, .type = type, .numbers = {bits}, .data = std::move(data)});
}

std::vector<Id> Model::call_all(Operator op, const Options& options, std::vector<Id> inputs) {
  std::vector<TensorDesc> descs;
  descs.reserve(inputs.size());
  for (const Id id : inputs)
    descs.push_back(id == absent ? TensorDesc() : TensorDesc(at(id).type, at(id).shape));
  const std::vector<TensorDesc> results = infer_outputs(op, options, descs);
  // Fused steps are added behind all of the operator's own inputs.
  inputs.resize(std::max(inputs.size(), signature(op).inputs.size()), absent);
  std::vector ids{add({.type = results[0].type(),
                       .shape = results[0].shape(),
                       .inputs = std::move(inputs),
                       .op = op,
                       .options = options})};
  for (const TensorDesc& result : std::span(results).subspan(1)) {
    ids.push_back(add({.kind = Kind::extra,
                       .type = result.type(),
                       .shape = result.shape(),
                       .inputs = {ids[0]},
                       .numbers = {std::ssize(ids)}}));
  }
  return ids;
}

Id Model::call(Operator op, const Options& options, std::vector<Id> inputs) {
  return call_all(op, options, std::move(inputs))[0];
}

Id Model::view(Kind kind, Id id, const Dims& shape, const Dims& numbers) {
  return add(
      {.kind = kind, .type = at(id).type, .shape = shape, .inputs = {id}, .numbers = numbers});
}

Id Model::reshape(Id id, const Dims& shape) {
  if (at(id).kind == Kind::reshape) id = at(id).inputs[0];
  return at(id).shape == shape ? id : view(Kind::reshape, id, shape);
}

Id Model::permute(Id id, Dims order) {
  if (at(id).kind == Kind::permute) {
    order = select(at(id).numbers, order);
    id = at(id).inputs[0];
  }
  if (order == all_dims(order.size())) return id;
  return view(Kind::permute, id, select(at(id).shape, order), order);
}

Id Model::slice(Id id, int dim, Index start, Index count, Index step) {
  Dims shape = at(id).shape;
  if (start == 0 && step == 1 && count == shape[dim]) return id;
  shape[dim] = count;
  return view(Kind::slice, id, shape, {dim, start, step});
}

Id Model::expand(Id id, const Dims& shape) {
  if (product(shape) == product(at(id).shape) && product(shape) > 0) return reshape(id, shape);
  return view(Kind::expand, id, shape);
}

void Model::count_uses(const std::vector<Id>& ids, int change) {
  // A list and not recursion, since a model may be very deep.
  std::vector<Id> waiting = ids;
  while (!waiting.empty()) {
    const Id id = waiting.back();
    waiting.pop_back();
    if (id == absent) continue;
    Node& node = at(id);
    const bool was_live = node.uses > 0;
    node.uses += change;
    if (was_live != (node.uses > 0))
      waiting.insert(waiting.end(), node.inputs.begin(), node.inputs.end());
  }
}

void Model::set_outputs(std::vector<Id> outputs) {
  outputs_ = std::move(outputs);
  count_uses(outputs_, 1);
}

void Model::replace(Id id, Node node) {
  node.uses = at(id).uses;
  node.fixed = is_fixed(node);
  std::swap(at(id), node);
  if (node.uses == 0) return;
  count_uses(at(id).inputs, 1);
  count_uses(node.inputs, -1);
}

std::vector<Id> Model::schedule() const {
  // Depth first, so that a value is read soon after it is written, while it is in cache.
  std::vector<Id> order;
  std::vector<bool> seen(nodes_.size());
  std::vector<std::pair<Id, std::size_t>> path;
  const auto enter = [&](Id id) {
    if (id == absent || seen[id]) return;
    seen[id] = true;
    path.emplace_back(id, 0);
  };
  for (const Id output : outputs_) {
    for (enter(output); !path.empty();) {
      auto& [id, next] = path.back();
      if (next < (*this)[id].inputs.size()) {
        enter((*this)[id].inputs[next++]);
      } else {
        order.push_back(id);
        path.pop_back();
      }
    }
  }
  return order;
}

}  // namespace ranvier::graph
