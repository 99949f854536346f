#include "graph/updates.h"

#include <algorithm>
#include <ranges>

#include "core/overlap.h"
#include "dispatch/catalog.h"

namespace ranvier::graph {
namespace {

/// The value whose memory a view shows.
Id base_of(const Model& model, Id id) {
  while (model[id].is_view()) id = model[id].inputs[0];
  return id;
}

/// Whether the operator can write over its first input, which it reads in no other way.
bool can_overwrite(const Model& model, const Node& node) {
  if (node.kind != Kind::call || node.inputs.empty()) return false;
  const auto in_place = dispatch::family_of(node.op).in_place;
  if (in_place == nullptr || !in_place(0, 0)) return false;
  const Id first = node.inputs[0];
  return model[first].type == node.type && model[first].shape == node.shape &&
         std::ranges::none_of(node.inputs | std::views::drop(1), [&](Id other) {
           return other != absent && base_of(model, other) == base_of(model, first);
         });
}

}  // namespace

int input_that_is(const View& output, List<ConstView> inputs) {
  if (output.data == nullptr || output.desc.element_count() == 0) return absent;
  const auto found = std::ranges::find_if(inputs, [&](const ConstView& input) {
    return input.data == output.data && same_arrangement(input.desc, output.desc);
  });
  return found == inputs.end() ? absent : static_cast<int>(found - inputs.begin());
}

std::vector<bool> find_updates_in_place(const Model& model, std::span<const Id> order,
                                        std::span<const int> updated_inputs) {
  std::vector<bool> in_place(static_cast<std::size_t>(model.size()));
  if (std::ranges::all_of(updated_inputs, [](int input) { return input == absent; }))
    return in_place;
  std::vector<Id> last_reader(in_place.size(), absent);
  for (const Id id : order) {
    for (const Id input : model[id].inputs) {
      if (input != absent) last_reader[base_of(model, input)] = id;
    }
  }
  for (const Id output : model.outputs()) last_reader[base_of(model, output)] = absent;

  for (std::size_t i = 0; i < model.outputs().size(); ++i) {
    std::vector<Id> chain;
    Id id = model.outputs()[i];
    for (; model[id].kind == Kind::reshape || model[id].kind == Kind::permute ||
           can_overwrite(model, model[id]);
         id = model[id].inputs[0]) {
      if (model[id].kind == Kind::call) chain.push_back(id);
    }
    if (model[id].kind != Kind::input || model[id].numbers[0] != updated_inputs[i]) continue;
    for (const Id call : chain)
      in_place[call] = last_reader[base_of(model, model[call].inputs[0])] == call;
  }
  return in_place;
}

}  // namespace ranvier::graph
