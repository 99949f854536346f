#include "graph/folding.h"

#include <utility>

#include "dispatch/key.h"
#include "graph/evaluation.h"
#include "graph/lock.h"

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

Folder::Folder(const Model& model, FoldedValues& values)
    : model_(model), values_(values), entries_(static_cast<std::size_t>(model.size())) {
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

Held Folder::value(Id id) {
  const Node& node = model_[id];
  if (node.data) return {node.data, *node.data};
  if (!node.is_view()) {
    const auto value_of = [&](Id input) { return value(input); };
    Held held = find_or_make(*entries_[id], [&] { return compute(model_, id, value_of); });
    if (node.uses > 1) shared_[id] = held;
    return held;
  }
  const Id input = node.inputs[0];
  return view_held(node, value(input),
                   [&] { return value_as(input, {node.type, model_[input].shape}); });
}

Held Folder::value_as(Id id, const TensorDesc& layout) {
  if (const auto& data = model_[id].data; data && data->desc() == layout) return {data, *data};
  return find_or_make(*entry_for(Derived::reordered, entries_[id]->number, layout),
                      [&] { return copy_as(value(id).view, layout, model_.pool()); });
}

Held Folder::packed(Id id, const ConstView& weights, const dispatch::Program& program) {
  // A form's number is unique only among the uses of one operator with the same options.
  const Problem& problem = program.problem();
  const auto entry = entry_for(Derived::packed, entries_[id]->number, weights.desc, problem.op,
                               problem.options, program.packed_form());
  return find_or_make(*entry, [&] {
    Tensor form(TensorDesc(DataType::boolean, {program.packed_bytes()}));
    program.pack(weights, std::as_writable_bytes(form.values<bool>()), model_.pool());
    return form;
  });
}

}  // namespace ranvier::graph
