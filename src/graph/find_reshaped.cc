// Operators on images that a model spells between two reshapes. Either reshape would copy a
// channels-last image, and leave it in a layout that the next convolution reads slowly.

#include <utility>

#include "core/layout.h"
#include "graph/match.h"
#include "graph/passes.h"

namespace ranvier::graph {
namespace {

/// The image that the reshape `id` gives its shape back to, after one node that is read only there.
Id image_of(const Model& model, Id id) {
  if (model[id].kind != Kind::reshape || model[id].rank() < 3 || product(model[id].shape) == 0)
    return absent;
  const Node& middle = model[model[id].inputs[0]];
  if (middle.uses != 1 || middle.inputs.empty() || middle.rank() < 3) return absent;
  const Node& first = model[middle.inputs[0]];
  const bool fits = first.kind == Kind::reshape && first.rank() > 0 &&
                    first.shape[0] == model[id].shape[0] &&
                    model[first.inputs[0]].shape == model[id].shape;
  return fits ? first.inputs[0] : absent;
}

}  // namespace

void find_group_norm(Model& model, Id id) {
  constexpr std::size_t skip_input = 3;
  const Id image = image_of(model, id);
  if (image == absent || !is_plain(model, model[id].inputs[0], Operator::group_norm)) return;
  const Node& norm = model[model[id].inputs[0]];
  const Index groups = norm.shape[1];
  const Index channels = model[image].shape[1];
  if (channels % groups != 0 || norm.inputs[skip_input] != absent) return;
  const auto for_each_channel = [&](Id values) {
    if (values == absent) return absent;
    const Id column = model.reshape(values, {groups, 1});
    return model.reshape(model.expand(column, {groups, channels / groups}), {channels});
  };
  GroupNormOptions options = std::get<GroupNormOptions>(norm.options);
  options.return_sum = false;
  model.replace(
      id, model.call(Operator::group_norm, options,
                     {image, for_each_channel(norm.inputs[1]), for_each_channel(norm.inputs[2])}));
}

void find_channel_shuffle(Model& model, Id id) {
  const Id image = image_of(model, id);
  if (image == absent) return;
  const Node& swapped = model[model[id].inputs[0]];
  Dims order = all_dims(swapped.rank());
  std::swap(order[1], order[2]);
  if (swapped.kind != Kind::permute || swapped.numbers != order ||
      swapped.shape[1] * swapped.shape[2] != model[image].shape[1])
    return;
  model.replace(id,
                model.call(Operator::channel_shuffle, ShuffleOptions{swapped.shape[2]}, {image}));
}

}  // namespace ranvier::graph
