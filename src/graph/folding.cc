#include "graph/folding.h"

#include <utility>

#include "dispatch/cached.h"
#include "dispatch/key.h"
#include "graph/lock.h"
#include "graph/views.h"

namespace ranvier::graph {
namespace {

constexpr Index rounds_remembered = 128;

/// How a value is made from a node's own, apart from any way that `Kind` names.
enum class Derived : std::uint8_t { reordered = 100, packed };

}  // namespace

void FoldedValues::start_round() {
  const auto lock = lock_tables();
  if (++round_ % rounds_remembered != 0) return;
  std::erase_if(entries_, [&](const auto& each) {
    return each.second->last_round < round_ - rounds_remembered;
  });
}

std::shared_ptr<FoldedValues::Entry> FoldedValues::entry(const std::string& recipe) {
  const auto lock = lock_tables();
  auto found = entries_.find(recipe);
  if (found == entries_.end())
    found = entries_.emplace(recipe, std::make_shared<Entry>(Entry{++entries_made_})).first;
  found->second->last_round = round_;
  return found->second;
}

Folder::Folder(const Model& model, FoldedValues& values, ThreadPool* pool)
    : model_(model),
      values_(values),
      pool_(pool),
      entries_(static_cast<std::size_t>(model.size())) {
  values.start_round();
}

template <class... Parts>
std::shared_ptr<FoldedValues::Entry> Folder::entry_for(const Parts&... parts) {
  // A key has limited room, and a node any number of inputs.
  std::string recipe;
  const auto add = [&](const auto& part) {
    dispatch::Key key;
    key.add(part);
    if (!key.whole()) fail("graph: the options of an operator on constants are too long");
    recipe += key.bytes();
  };
  const auto add_part = [&]<class Part>(const Part& part) {
    if constexpr (std::is_same_v<Part, std::vector<Id>>) {
      for (const Id id : part) add(id == absent ? 0 : entries_[id]->number);
    } else {
      add(part);
    }
  };
  (add_part(parts), ...);
  return values_.entry(recipe);
}

void Folder::describe(Id id) {
  const Node& node = model_[id];
  entries_[id] =
      entry_for(node.kind, node.type, node.shape, node.numbers, node.op, node.options, node.inputs);
}

Held Folder::find_or_make(Entry& entry, FunctionRef<Tensor()> make) {
  auto lock = lock_tables();
  std::shared_ptr<const Tensor> tensor = entry.tensor.lock();
  if (!tensor) {
    // Threads that race here each make it, and keep the first.
    lock.unlock();
    const std::shared_ptr<const Tensor> made = std::make_shared<const Tensor>(make());
    lock.lock();
    if (entry.tensor.expired()) entry.tensor = made;
    tensor = entry.tensor.lock();
    lock.unlock();
  }
  return {tensor, *tensor};
}

Tensor Folder::compute(Id id) {
  const bool extra = model_[id].kind == Kind::extra;
  const Node& call = model_[extra ? model_[id].inputs[0] : id];
  std::vector<Held> held;
  std::vector<ConstView> inputs;
  held.reserve(call.inputs.size());
  inputs.reserve(call.inputs.size());
  for (const Id input : call.inputs)
    inputs.push_back(input == absent ? ConstView() : held.emplace_back(value(input)).view);
  auto results = dispatch::cached_program(call.op, call.options, inputs, {}, false)
                     ->apply(inputs, {.pool = pool_});
  return std::move(results[extra ? static_cast<std::size_t>(model_[id].numbers[0]) : 0]);
}

Held Folder::value(Id id) {
  const Node& node = model_[id];
  if (node.data) return {node.data, *node.data};
  if (!node.is_view()) {
    Held held = find_or_make(*entries_[id], [&] { return compute(id); });
    if (node.uses > 1) shared_[id] = held;
    return held;
  }
  // Strides can express any view of a row-major copy, so this ends on its second turn.
  for (Held source = value(node.inputs[0]);;
       source = value_as(node.inputs[0], {node.type, source.view.desc.shape()})) {
    if (const auto region = view_of({source.view.desc}, node)) {
      return {source.owner,
              {static_cast<const std::byte*>(source.view.data) + region->offset, region->desc}};
    }
  }
}

Held Folder::value_as(Id id, const TensorDesc& layout) {
  return find_or_make(*entry_for(Derived::reordered, entries_[id]->number, layout), [&] {
    Tensor copy(layout);
    run(Operator::reorder, ReorderOptions{}, {value(id).view}, {copy}, {.pool = pool_});
    return copy;
  });
}

Held Folder::packed(Id id, const ConstView& weights, const dispatch::Program& program) {
  // A form's number is unique only among the uses of one operator with the same options.
  const Problem& problem = program.problem();
  const auto entry = entry_for(Derived::packed, entries_[id]->number, weights.desc, problem.op,
                               problem.options, program.packed_form());
  return find_or_make(*entry, [&] {
    Tensor form(TensorDesc(DataType::boolean, {program.packed_bytes()}));
    program.pack(weights, std::as_writable_bytes(form.values<bool>()), pool_);
    return form;
  });
}

}  // namespace ranvier::graph
