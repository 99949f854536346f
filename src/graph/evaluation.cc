#include "graph/evaluation.h"

#include <cstring>
#include <utility>

#include "core/overlap.h"
#include "dispatch/cached.h"
#include "graph/views.h"

namespace ranvier::graph {
namespace {

Held hold(Tensor tensor) {
  const auto owner = std::make_shared<const Tensor>(std::move(tensor));
  return {owner, *owner};
}

/// Such as a shape, which takes less time to copy than to find a plan for.
bool is_short_run(const ConstView& values) {
  const TensorDesc& desc = values.desc;
  return values.data != nullptr && values.device.kind == Device::Kind::cpu && desc.rank() <= 1 &&
         desc.element_count() <= max_rank && !desc.blocked() &&
         (desc.rank() == 0 || desc.stride(0) == 1);
}

}  // namespace

Tensor copy_as(const ConstView& values, const TensorDesc& layout, ThreadPool* pool) {
  Tensor copy(layout);
  if (is_short_run(values) && same_arrangement(values.desc, layout)) {
    std::memcpy(copy.data(), values.data, static_cast<std::size_t>(layout.byte_count()));
  } else {
    run(Operator::reorder, ReorderOptions{}, {values}, {copy}, {.pool = pool});
  }
  return copy;
}

Tensor compute(const Model& model, Id id, FunctionRef<Held(Id)> value_of) {
  const bool extra = model[id].kind == Kind::extra;
  const Node& call = model[extra ? model[id].inputs[0] : id];
  std::vector<Held> held;
  std::vector<ConstView> inputs;
  held.reserve(call.inputs.size());
  inputs.reserve(call.inputs.size());
  for (const Id input : call.inputs)
    inputs.push_back(input == absent ? ConstView() : held.emplace_back(value_of(input)).view);
  auto results = dispatch::cached_program(call.op, call.options, inputs, {}, false)
                     ->apply(inputs, {.pool = model.pool()});
  return std::move(results[extra ? static_cast<std::size_t>(model[id].numbers[0]) : 0]);
}

Held view_held(const Node& node, Held source, FunctionRef<Held()> row_major_copy) {
  // Strides can express any view of a row-major copy, so this ends on its second turn.
  for (;; source = row_major_copy()) {
    if (const auto region = view_of({source.view.desc}, node)) {
      return {source.owner,
              {static_cast<const std::byte*>(source.view.data) + region->offset, region->desc}};
    }
  }
}

Held evaluate(Model& model, Id id) {
  const Node& node = model[id];
  if (node.data) return {node.data, *node.data};
  if (const auto found = model.evaluated().find(id); found != model.evaluated().end())
    return found->second;
  const auto value_of = [&](Id input) { return evaluate(model, input); };
  if (!node.is_view()) return model.evaluated()[id] = hold(compute(model, id, value_of));
  const Held source = value_of(node.inputs[0]);
  return model.evaluated()[id] = view_held(node, source, [&] {
           return hold(copy_as(source.view, {node.type, source.view.desc.shape()}, model.pool()));
         });
}

}  // namespace ranvier::graph
