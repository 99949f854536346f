#include "graph/model.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include "core/layout.h"
#include "dispatch/catalog.h"
#include "dispatch/key.h"
#include "ops/checks.h"
#include "ops/reference.h"

namespace ranvier::graph {
namespace {

std::string_view table_bytes(const Node& node) {
  if (node.kind != Kind::table) return {};
  return {static_cast<const char*>(node.data->data()),
          static_cast<std::size_t>(node.data->desc().byte_count())};
}

/// A call's type and shape follow from the rest, so it can be sought before they are worked out.
std::uint64_t hash_of(const Node& node) {
  auto hash = static_cast<std::uint64_t>(node.kind);
  const auto mix = [&](auto value) {
    hash = std::rotl((hash ^ static_cast<std::uint64_t>(value)) * 0x9E3779B97F4A7C15, 32);
  };
  mix(node.op);
  std::ranges::for_each(node.inputs, mix);
  std::ranges::for_each(node.numbers, mix);
  if (node.kind != Kind::call) std::ranges::for_each(node.shape, mix);
  if (node.kind == Kind::table) mix(std::hash<std::string_view>()(table_bytes(node)));
  return hash;
}

bool are_same(const Node& a, const Node& b) {
  if (a.kind != b.kind || a.inputs != b.inputs) return false;
  if (a.kind != Kind::call) {
    return a.type == b.type && a.shape == b.shape && a.numbers == b.numbers &&
           table_bytes(a) == table_bytes(b);
  }
  dispatch::Key first;
  dispatch::Key second;
  first.add(a.op, a.options);
  second.add(b.op, b.options);
  return first.whole() && first.bytes() == second.bytes();
}

}  // namespace

void Model::start_label(std::string_view text) {
  label_ = static_cast<int>(texts_.size());
  texts_.emplace_back(text);
}

bool Model::is_fixed(const Node& node) const {
  if (node.kind < Kind::call) return node.kind == Kind::constant || node.kind == Kind::scalar;
  return std::ranges::all_of(node.inputs, [&](Id id) { return id == absent || (*this)[id].fixed; });
}

Id Model::find(const Node& node, std::uint64_t hash) const {
  Id id = buckets_[hash % buckets_.size()];
  while (id != absent && (links_[id].hash != hash || !are_same((*this)[id], node)))
    id = links_[id].next;
  return id;
}

Id Model::add(Node&& node) {
  const std::uint64_t hash = hash_of(node);
  const Id found = find(node, hash);
  return found == absent ? append(std::move(node), hash) : found;
}

Id Model::append(Node&& node, std::uint64_t hash) {
  node.label = label_;
  node.uses = 0;
  node.fixed = is_fixed(node);
  node.known = node.kind != Kind::input && std::ranges::all_of(node.inputs, [&](Id id) {
                 return id == absent || at(id).known;
               });
  links_.push_back({hash, std::exchange(buckets_[hash % buckets_.size()], size())});
  nodes_.push_back(std::move(node));
  return size() - 1;
}

Id Model::scalar(DataType type, const void* value) {
  const auto bytes = static_cast<std::size_t>(size_of(type));
  Index bits = 0;
  std::memcpy(&bits, value, bytes);
  const Id id = add({.kind = Kind::scalar, .type = type, .numbers = {bits}});
  if (!at(id).data) {
    auto data = std::make_shared<Tensor>(TensorDesc(type, {}));
    std::memcpy(data->data(), value, bytes);
    at(id).data = std::move(data);
  }
  return id;
}

const std::vector<TensorDesc>& Model::results_of(const Node& call, std::size_t given) {
  const auto inputs = std::span(call.inputs).first(given);
  dispatch::Key key;
  key.add(call.op, call.options);
  for (const Id id : inputs) {
    if (id == absent) key.add(DataType::none);
    if (id != absent) key.add(at(id).type, at(id).shape);
  }
  // The empty key holds the last call that had no room in one.
  const std::string_view bytes = key.whole() ? key.bytes() : "";
  if (const auto found = results_.find(bytes); found != results_.end() && key.whole())
    return found->second;

  std::vector<TensorDesc> descs;
  descs.reserve(given);
  for (const Id id : inputs)
    descs.push_back(id == absent ? TensorDesc() : TensorDesc(at(id).type, at(id).shape));
  std::vector<TensorDesc> results = infer_outputs(call.op, call.options, descs);
  return results_[texts_.emplace_back(bytes)] = std::move(results);
}

Id Model::append_call(Node&& node, std::size_t given, std::uint64_t hash) {
  const std::vector<TensorDesc>& results = results_of(node, given);
  node.type = results[0].type();
  node.shape = results[0].shape();
  const Id id = append(std::move(node), hash);
  for (Index place = 1; place < std::ssize(results); ++place) {
    add({.kind = Kind::extra,
         .type = results[place].type(),
         .shape = results[place].shape(),
         .inputs = {id},
         .numbers = {place}});
  }
  return id;
}

Id Model::call(Operator op, const Options& options, std::vector<Id> inputs) {
  const std::size_t given = inputs.size();
  // Fused steps are added behind all of the operator's own inputs.
  inputs.resize(std::max(given, dispatch::family_of(op).input_names.size()), absent);
  Node node{.inputs = std::move(inputs), .op = op, .options = options};
  const std::uint64_t hash = hash_of(node);
  const Id found = find(node, hash);
  return found == absent ? append_call(std::move(node), given, hash) : found;
}

std::vector<Id> Model::call_all(Operator op, const Options& options, std::vector<Id> inputs) {
  std::vector ids{call(op, options, std::move(inputs))};
  for (Id next = ids[0] + 1; next < size() && at(next).kind == Kind::extra; ++next)
    ids.push_back(next);
  return ids;
}

Id Model::cast(Id id, DataType type) {
  // A widening loses nothing, so a cast after it can start from its input.
  if (const Node& node = at(id); node.is(Operator::cast) && node.type == DataType::float32 &&
                                 ops::is_narrow(at(node.inputs[0]).type) && ops::is_narrow(type))
    id = node.inputs[0];
  if (const Node& node = at(id); node.is(Operator::cast) && node.type == DataType::int64 &&
                                 at(node.inputs[0]).type == DataType::int32 &&
                                 ops::is_floating(type))
    id = node.inputs[0];
  if (at(id).type == type) return id;
  const Node& source = at(at(id).kind == Kind::reshape ? at(id).inputs[0] : id);
  if (source.kind != Kind::scalar || !ops::is_floating(source.type) || !ops::is_floating(type))
    return call(Operator::cast, CastOptions{type}, {id});
  alignas(float) std::byte value[sizeof(float)];
  ops::store_element(
      value, type, 0,
      ops::load_element(static_cast<const std::byte*>(source.data->data()), source.type, 0));
  return reshape(scalar(type, value), at(id).shape);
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
  waiting_ = ids;
  while (!waiting_.empty()) {
    const Id id = waiting_.back();
    waiting_.pop_back();
    if (id == absent) continue;
    Node& node = at(id);
    const bool was_live = node.uses > 0;
    node.uses += change;
    if (was_live != (node.uses > 0))
      waiting_.insert(waiting_.end(), node.inputs.begin(), node.inputs.end());
  }
}

void Model::set_outputs(std::vector<Id> outputs) {
  outputs_ = std::move(outputs);
  count_uses(outputs_, 1);
}

void Model::replace(Id id, Node node) {
  if (const Node& old = at(id); old.uses > 0 && (node.type != old.type || node.shape != old.shape))
    fail("graph: a fusion would turn ", old.type, old.shape, " into ", node.type, node.shape);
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
  order.reserve(nodes_.size());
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
