// The public builder: it checks what a user passes, and adds it to the model.

#include <algorithm>
#include <atomic>

#include "core/layout.h"
#include "core/steps.h"
#include "graph/evaluation.h"
#include "graph/model.h"
#include "ops/checks.h"
#include "ranvier/graph.h"

namespace ranvier {
namespace {

constinit std::atomic<std::int64_t> constants_made = 0;

const graph::Node& node_of(const graph::Model& model, Value value) {
  if (value.id < 0 || value.id >= model.size())
    fail("graph: the value ", value.id, " is not one of this builder's");
  return model[value.id];
}

/// Patterns look for scalars, so a single element becomes one.
Value add_data(graph::Model& model, graph::Node&& node) {
  node.type = node.data->desc().type();
  node.shape = node.data->shape();
  if (product(node.shape) != 1) return {model.add(std::move(node))};
  return {model.reshape(model.scalar(node.type, node.data->data()), node.shape)};
}

TensorDesc row_major(std::string_view argument, const ConstView& values) {
  if (!values.desc.present()) fail(argument, " is missing");
  return {values.desc.type(), values.desc.shape()};
}

std::vector<graph::Id> checked_inputs(const graph::Model& model, Operator op,
                                      const Options& options, List<Value> inputs) {
  Steps(options).for_each(0, [&](const Step& step, int) {
    if (step.kind == StepKind::accumulate)
      fail(op, ": epilogue has an accumulate step, which a graph cannot run");
  });
  std::vector<graph::Id> ids;
  ids.reserve(inputs.size());
  for (const Value input : inputs) {
    if (input.id != graph::absent) node_of(model, input);
    ids.push_back(input.id);
  }
  return ids;
}

}  // namespace

Constant::Constant(const ConstView& values)
    : Constant(values, row_major("Constant: values", values)) {}

Constant::Constant(const ConstView& values, const TensorDesc& layout, ThreadPool* pool)
    : tensor_(std::make_shared<const Tensor>(graph::copy_as(values, layout, pool))),
      identity_(++constants_made) {}

DataType GraphBuilder::type(Value value) const { return node_of(model_, value).type; }

Dims GraphBuilder::shape(Value value) const { return node_of(model_, value).shape; }

void GraphBuilder::label(std::string_view text) { model_.start_label(text); }

Value GraphBuilder::constant(const Constant& values) {
  return add_data(
      model_,
      {.kind = graph::Kind::constant, .numbers = {values.identity()}, .data = values.tensor()});
}

Value GraphBuilder::number(float value) { return {model_.number(value)}; }

Value GraphBuilder::integer(std::int64_t value) { return {model_.scalar(DataType::int64, &value)}; }

Value GraphBuilder::truth(bool value) { return {model_.scalar(DataType::boolean, &value)}; }

Value GraphBuilder::arange(std::int64_t start, std::int64_t count, std::int64_t step) {
  if (count < 0) fail("arange: count is ", count, ", but must be at least 0");
  auto data = std::make_shared<Tensor>(TensorDesc(DataType::int64, {count}));
  auto next = static_cast<std::uint64_t>(start);  // It wraps, as int64 arithmetic does here.
  for (Index& each : data->values<Index>()) {
    each = static_cast<Index>(next);
    next += static_cast<std::uint64_t>(step);
  }
  return add_data(model_, {.kind = graph::Kind::table, .data = std::move(data)});
}

Value GraphBuilder::table(const ConstView& values) {
  const TensorDesc layout = row_major("table: values", values);
  return add_data(
      model_,
      {.kind = graph::Kind::table,
       .data = std::make_shared<const Tensor>(graph::copy_as(values, layout, model_.pool()))});
}

std::optional<Tensor> GraphBuilder::evaluate(Value value) {
  const graph::Node& node = node_of(model_, value);
  if (!node.known) return {};
  return graph::copy_as(graph::evaluate(model_, value.id).view, {node.type, node.shape},
                        model_.pool());
}

std::vector<Value> GraphBuilder::call_all(Operator op, const Options& options, List<Value> inputs) {
  if (op == Operator::cast) return {call(op, options, inputs)};
  std::vector<Value> results;
  for (const graph::Id id :
       model_.call_all(op, options, checked_inputs(model_, op, options, inputs)))
    results.push_back({id});
  return results;
}

Value GraphBuilder::call(Operator op, const Options& options, List<Value> inputs) {
  const graph::Id id = model_.call(op, options, checked_inputs(model_, op, options, inputs));
  return {op == Operator::cast ? model_.cast(inputs[0].id, model_[id].type) : id};
}

Value GraphBuilder::reshape(Value value, const Dims& shape) {
  const Dims& from = node_of(model_, value).shape;
  Dims sizes = shape;
  Index* const open = std::ranges::find(sizes, -1);
  if (open != sizes.end()) *open = 1;
  Index count = 1;
  for (const Index size : sizes) count = size < 0 || count < 0 ? -1 : checked_product(count, size);
  if (open != sizes.end() && count > 0) count *= * open = product(from) / count;
  if (count != product(from))
    fail("reshape: shape is ", shape, ", which does not fit a value of the shape ", from);
  return {model_.reshape(value.id, sizes)};
}

Value GraphBuilder::permute(Value value, const Dims& order) {
  const int rank = node_of(model_, value).rank();
  Dims dims = order;
  for (Index& dim : dims) dim += dim < 0 ? rank : 0;
  if (!std::ranges::is_permutation(dims, all_dims(rank)))
    fail("permute: order is ", order, ", but must have each of ", rank, " dimensions once");
  return {model_.permute(value.id, dims)};
}

Value GraphBuilder::slice(Value value, std::int64_t dim, std::int64_t start, std::int64_t count,
                          std::int64_t step) {
  const Dims& shape = node_of(model_, value).shape;
  if (shape.empty()) fail("slice: the value has no dimensions");
  const int along = ops::checked_dim("slice: dim", dim, shape.size());
  const auto within = [&](Index index) { return index >= 0 && index < shape[along]; };
  if (count < 0 ||
      (count > 0 && !(within(start) && within(start + checked_product(count - 1, step))))) {
    fail("slice: ", count, " indices from ", start, " in steps of ", step,
         " do not lie within the ", shape[along], " of dimension ", dim);
  }
  return {model_.slice(value.id, along, count == 0 ? 0 : start, count, count > 1 ? step : 1)};
}

Value GraphBuilder::expand(Value value, const Dims& shape) {
  const graph::Node& node = node_of(model_, value);
  ops::check_broadcasts_to("expand: the value", {node.type, node.shape},
                           TensorDesc(node.type, shape).shape());
  return {model_.expand(value.id, shape)};
}

}  // namespace ranvier
