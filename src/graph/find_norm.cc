// x / sqrt(mean(x^2) + eps) is an RMS norm. If x is y - mean(y), it is a layer norm of y.

#include <algorithm>

#include "core/layout.h"
#include "graph/match.h"
#include "graph/passes.h"

namespace ranvier::graph {
namespace {

bool is_power(const Model& model, Id id, float exponent) {
  const auto function = activation_of(model, id);
  return function && function->kind == Activation::pow && function->alpha == exponent;
}

/// What `id` is the square root of, or if `inverse` one over the square root of.
Id radicand(const Model& model, Id id, bool inverse) {
  if (inverse && is_activation(model, id, Activation::reciprocal))
    return radicand(model, model[id].inputs[0], false);
  const bool found = is_activation(model, id, inverse ? Activation::rsqrt : Activation::sqrt) ||
                     is_power(model, id, inverse ? -0.5F : 0.5F);
  return found ? model[id].inputs[0] : absent;
}

Id squared(const Model& model, Id id) {
  const Node& node = model[id];
  const bool found = is_activation(model, id, Activation::square) || is_power(model, id, 2) ||
                     (is_plain(model, id, Operator::mul) && node.inputs[0] == node.inputs[1]);
  return found ? node.inputs[0] : absent;
}

/// The dimensions, in rising order, over which `id` is a mean that keeps them.
Dims averaged_dims(const Model& model, Id id) {
  const Node& node = model[id];
  if (!node.is(Operator::mean) || !std::get<ReduceOptions>(node.options).keepdim) return {};
  Dims dims = std::get<ReduceOptions>(node.options).dim.values;
  for (Index& dim : dims) dim += dim < 0 ? node.rank() : 0;
  std::ranges::sort(dims);
  return node.rank() == 0 ? Dims() : dims;
}

bool try_norm(Model& model, Id id, Id x, Id variance) {
  if (variance == absent || model[x].type != model[id].type) return false;
  const auto with_eps = affine_of(model, variance);
  if (!with_eps || with_eps->scale != 1 || !(with_eps->shift > 0)) return false;
  const Dims dims = averaged_dims(model, with_eps->input);
  if (dims.empty()) return false;
  if (squared(model, model[with_eps->input].inputs[0]) != x) return false;

  const std::vector<Id>& parts = model[x].inputs;
  const bool centred =
      is_plain(model, x, Operator::sub) && averaged_dims(model, parts[1]) == dims &&
      model[parts[1]].inputs[0] == parts[0] && model[parts[0]].type == model[x].type;
  // The norms work on the last dimensions, which a view can make these.
  Dims order;
  for (const Index dim : all_dims(model[x].rank())) {
    if (std::ranges::count(dims, dim) == 0) order.push_back(dim);
  }
  for (const Index dim : dims) order.push_back(dim);
  Dims back = order;
  for (int dim = 0; dim < order.size(); ++dim) back[static_cast<int>(order[dim])] = dim;
  const LayerNormOptions options{.normalized_shape = PerAxis(select(model[x].shape, dims)),
                                 .eps = with_eps->shift};
  const Id norm = model.call(centred ? Operator::layer_norm : Operator::rms_norm, options,
                             {model.permute(centred ? parts[0] : x, order)});
  model.replace(id, model.permute(norm, back));
  return true;
}

}  // namespace

void find_norm(Model& model, Id id) {
  const Node& node = model[id];
  if (product(node.shape) == 0) return;
  if (is_plain(model, id, Operator::div)) {
    try_norm(model, id, node.inputs[0], radicand(model, node.inputs[1], false));
  } else if (is_plain(model, id, Operator::mul)) {
    either_way(node, [&](Id x, Id factor) {
      return try_norm(model, id, x, radicand(model, factor, true));
    });
  }
}

}  // namespace ranvier::graph
