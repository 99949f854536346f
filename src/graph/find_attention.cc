// softmax(scale * (query key^T) + mask) value, from its parts.

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/layout.h"
#include "graph/match.h"
#include "graph/passes.h"
#include "ops/checks.h"

namespace ranvier::graph {
namespace {

/// A score is lost when it is added to anything this low, so such a fill is an additive mask.
constexpr double drowns_scores = -1e30;

bool is_bare_product(const Model& model, Id id) {
  if (!is_plain(model, id, Operator::matmul)) return false;
  const Node& node = model[id];
  const auto& options = std::get<MatmulOptions>(node.options);
  const auto same_batch = [&](Id input) {
    const Node& operand = model[input];
    return operand.rank() == node.rank() &&
           std::equal(node.shape.begin(), node.shape.end() - 2, operand.shape.begin());
  };
  return node.rank() >= 2 && !options.transpose_a && !options.transpose_b &&
         node.inputs[2] == absent && same_batch(node.inputs[0]) && same_batch(node.inputs[1]);
}

/// Whether both are batches of matrices of one size.
bool same_matrices(const Dims& a, const Dims& b) {
  return a.size() >= 2 && b.size() >= 2 && std::equal(a.end() - 2, a.end(), b.end() - 2);
}

/// What `id` is with other batch dimensions, as when a model merges its batch and its heads.
Id before_rebatching(const Model& model, Id id) {
  const Node& node = model[id];
  return node.kind == Kind::reshape && same_matrices(node.shape, model[node.inputs[0]].shape)
             ? node.inputs[0]
             : absent;
}

struct Scores {
  Id product;
  double scale = 1;
  std::vector<Id> masks{};
  Dims shape{};  ///< What the masks broadcast to.

  bool add_mask(Id mask, const Dims& to) {
    if (!masks.empty() && shape != to) return false;
    masks.push_back(mask);
    shape = to;
    return true;
  }
};

std::optional<Scores> scores_of(Model& model, Id id);

/// where(condition, scores, fill), or the other way round.
std::optional<Scores> filled_scores(Model& model, const Node& node) {
  for (const std::size_t kept : {1, 2}) {
    const Id fill = node.inputs[3 - kept];
    if (!(scalar_of(model, fill).value_or(0) <= drowns_scores) ||
        model[node.inputs[kept]].shape != node.shape)
      continue;
    auto scores = scores_of(model, node.inputs[kept]);
    if (!scores) continue;
    std::vector<Id> inputs = node.inputs;
    inputs[kept] = model.number(0);
    if (scores->add_mask(model.call(Operator::where, MapOptions{}, inputs), node.shape))
      return scores;
  }
  return {};
}

std::optional<Scores> scores_of(Model& model, Id id) {
  const Node& node = model[id];
  if (node.uses != 1) return {};
  if (is_bare_product(model, id)) return Scores{id};
  if (const Id source = before_rebatching(model, id); source != absent)
    return scores_of(model, source);
  if (const Id source = cast_source(model, id); source != absent) return scores_of(model, source);
  if (const auto affine = affine_of(model, id); affine && affine->shift == 0) {
    auto scores = scores_of(model, affine->input);
    if (!scores || !scores->masks.empty()) return {};
    scores->scale *= affine->scale;
    return scores;
  }
  if (is_plain(model, id, Operator::where)) return filled_scores(model, node);
  if (!is_plain(model, id, Operator::add)) return {};
  return either_way(node, [&](Id input, Id mask) -> std::optional<Scores> {
    if (model[input].shape != node.shape || !ops::is_floating(model[mask].type)) return {};
    auto scores = scores_of(model, input);
    return scores && scores->add_mask(mask, node.shape) ? scores : std::nullopt;
  });
}

/// What `id` is a multiple of. The factor goes into `scale`.
Id unscaled(const Model& model, Id id, double& scale) {
  const auto affine = affine_of(model, id);
  if (!affine || affine->shift != 0) return id;
  scale *= affine->scale;
  return unscaled(model, affine->input, scale);
}

/// `id` with its last two dimensions swapped. An exporter may have swapped them with the others
/// merged, which would cost a copy and hide repeated heads.
Id transposed(Model& model, Id id) {
  const Node& node = model[id];
  Dims order = all_dims(node.rank());
  std::swap(order[node.rank() - 2], order.back());
  if (node.kind != Kind::reshape) return model.permute(id, order);
  const Node& merged = model[node.inputs[0]];
  return merged.kind == Kind::permute && same_matrices(node.shape, merged.shape)
             ? model.reshape(transposed(model, node.inputs[0]), select(node.shape, order))
             : model.permute(id, order);
}

/// `id` before any cast. A 16-bit model often takes its softmax in float32.
Id uncast(const Model& model, Id id) {
  const Id source = cast_source(model, id);
  return source != absent && model[id].uses == 1 ? source : id;
}

/// What `id` is with each NaN made zero. That is how a model spells zeros for a hidden row.
Id unguarded(const Model& model, Id id) {
  const Node& node = model[id];
  if (!is_plain(model, id, Operator::where) || node.uses != 1) return absent;
  const Node& test = model[node.inputs[0]];
  const Id kept = node.inputs[2];
  return test.is(Operator::isnan) && test.uses == 1 && test.inputs[0] == kept &&
                 scalar_of(model, node.inputs[1]) == 0 && model[kept].shape == node.shape
             ? kept
             : absent;
}

/// The heads of `id` before each was repeated: reshape(expand(heads with a new dimension)).
Id unrepeated(Model& model, Id id) {
  const Node& merged = model[id];
  if (merged.kind != Kind::reshape || merged.rank() != 4) return absent;
  const Node& repeated = model[merged.inputs[0]];
  if (repeated.kind != Kind::expand || repeated.rank() != 5) return absent;
  const Dims& five = repeated.shape;
  const bool fits =
      model[repeated.inputs[0]].shape == Dims{five[0], five[1], 1, five[3], five[4]} &&
      merged.shape == Dims{five[0], five[1] * five[2], five[3], five[4]};
  return fits ? model.reshape(repeated.inputs[0], {five[0], five[1], five[3], five[4]}) : absent;
}

}  // namespace

void find_attention(Model& model, Id id) {
  if (!is_bare_product(model, id) || product(model[id].shape) == 0) return;
  const Id value = model[id].inputs[1];
  const Id left = uncast(model, model[id].inputs[0]);
  const Id guarded = unguarded(model, left);
  const Node& weights = model[guarded == absent ? left : guarded];
  if (!weights.is(Operator::softmax) || weights.uses != (guarded == absent ? 1 : 2) ||
      weights.shape.back() == 0)
    return;
  const Index dim = std::get<SoftmaxOptions>(weights.options).dim;
  if (dim != -1 && dim != weights.rank() - 1) return;
  const auto scores = scores_of(model, weights.inputs[0]);
  if (!scores || model[scores->product].type != model[id].type) return;
  const std::vector<Id>& operands = model[scores->product].inputs;
  double scale = scores->scale;
  const Id query = unscaled(model, operands[0], scale);
  const Id key = unscaled(model, transposed(model, unscaled(model, operands[1], scale)), scale);
  if (!std::isfinite(scale)) return;

  // With the batch and the heads apart again, the masks broadcast and the operands need no copy.
  const Id unmerged = before_rebatching(model, query);
  const bool was_merged = unmerged != absent && model[unmerged].rank() > model[query].rank();
  const Dims batch =
      scores->masks.empty() ? model[was_merged ? unmerged : query].shape : scores->shape;
  const auto rebatched = [&](Id operand) {
    Dims shape = batch;
    std::copy_n(model[operand].shape.end() - 2, 2, shape.end() - 2);
    return model.reshape(operand, shape);
  };

  Id mask = absent;
  for (const Id each : scores->masks) {
    mask = mask == absent ? each
                          : model.call(Operator::add, MapOptions{},
                                       {model.cast(mask, DataType::float32),
                                        model.cast(each, DataType::float32)});
  }
  if (mask != absent && model[mask].rank() < 2)
    mask = model.reshape(mask, {1, product(model[mask].shape)});
  // The parts give NaN for a row that is all -infinity, and the fused operator gives zeros. That
  // NaN goes into the mask, which all layers may share, or else into the result if that is smaller.
  const auto with_nans = [&](Id rows) {
    const Id highest =
        model.call(Operator::amax, ReduceOptions{.dim = -1, .keepdim = true}, {mask});
    const Id nan_or_zero = model.call(Operator::mul, MapOptions{}, {highest, model.number(0)});
    return model.call(Operator::add, MapOptions{},
                      {rows, model.cast(nan_or_zero, model[rows].type)});
  };
  const bool needs_nans = mask != absent && guarded == absent;
  const bool in_mask = needs_nans && product(model[mask].shape) <= product(model[id].shape);
  const Id fused = model.call(
      Operator::scaled_dot_product_attention, AttentionOptions{.scale = scale},
      {rebatched(query), rebatched(key), rebatched(value), in_mask ? with_nans(mask) : mask});
  find_repeated_heads(model, fused);
  model.replace(id,
                model.reshape(needs_nans && !in_mask ? with_nans(fused) : fused, model[id].shape));
}

void find_repeated_heads(Model& model, Id id) {
  if (!model[id].is(Operator::scaled_dot_product_attention)) return;
  Node node = model[id];
  const Id key = unrepeated(model, node.inputs[1]);
  const Id value = unrepeated(model, node.inputs[2]);
  const Node& query = model[node.inputs[0]];
  if (key == absent || value == absent || model[key].shape[1] != model[value].shape[1] ||
      query.rank() != 4 || query.shape[1] != model[node.inputs[1]].shape[1]) {
    return;
  }
  node.inputs[1] = key;
  node.inputs[2] = value;
  std::get<AttentionOptions>(node.options).enable_gqa = true;
  model.replace(id, std::move(node));
}

}  // namespace ranvier::graph
