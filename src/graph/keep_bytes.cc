// Keeps values in 8 bits for as long as can be: a dequantize moves down and a quantize moves up,
// past whatever only picks or moves elements. Where the two meet, they cancel.

#include <algorithm>

#include "core/steps.h"
#include "graph/passes.h"
#include "graph/quantized.h"
#include "ops/checks.h"
#include "ops/reference.h"

namespace ranvier::graph {
namespace {

bool is_among(const Node& node, Operator first, Operator last) {
  return node.kind == Kind::call && node.op >= first && node.op <= last;
}

/// The same view of `source`.
Id viewed_as(Model& model, const Node& view, Id source) {
  if (view.kind == Kind::reshape) return model.reshape(source, view.shape);
  if (view.kind == Kind::permute) return model.permute(source, view.numbers);
  if (view.kind == Kind::expand) return model.expand(source, view.shape);
  const auto dim = static_cast<int>(view.numbers[0]);
  return model.slice(source, dim, view.numbers[1], view.shape[dim], view.numbers[2]);
}

/// Where the dimension `dim` of a source of this shape lies in a view, if it is still whole.
std::optional<int> dim_in_view(const Node& view, const Dims& shape, int dim) {
  const auto outer = [](const Dims& sizes, int end) {
    return product({sizes.begin(), sizes.begin() + end});
  };
  for (int own = 0; own < view.rank(); ++own) {
    const bool same = view.kind == Kind::permute ? view.numbers[own] == dim
                      : view.kind == Kind::reshape
                          ? outer(view.shape, own) == outer(shape, dim)
                          : view.kind == Kind::slice && own == dim && view.numbers[0] != dim;
    if (same && view.shape[own] == shape[dim]) return own;
  }
  return {};
}

bool is_max_pool(const Node& node) {
  const auto* window = std::get_if<PoolOptions>(&node.options);
  const auto* adaptive = std::get_if<AdaptivePoolOptions>(&node.options);
  return (is_among(node, Operator::max_pool1d, Operator::max_pool3d) && !window->return_indices) ||
         (is_among(node, Operator::adaptive_max_pool1d, Operator::adaptive_max_pool3d) &&
          !adaptive->return_indices);
}

/// Whether the mean of the integers stands for the mean of their values. Padding that counts is
/// the integer 0, and not the zero point.
bool is_plain_mean(const Node& node, const Quantization& quantization) {
  if (is_among(node, Operator::adaptive_avg_pool1d, Operator::adaptive_avg_pool3d)) return true;
  if (!is_among(node, Operator::avg_pool1d, Operator::avg_pool3d)) return false;
  const auto& options = std::get<PoolOptions>(node.options);
  const auto is_zero = [](const PerAxis& amounts) {
    return std::ranges::all_of(amounts.values, [](Index amount) { return amount == 0; });
  };
  const bool unpadded = options.padding.mode == PaddingMode::given &&
                        is_zero(options.padding.before) && is_zero(options.padding.after);
  const bool all_inside =
      unpadded || (!options.count_include_pad && options.dilation.values == PerAxis(1).values);
  return quantization.zero_point == 0 || (options.divisor_override == 0 && all_inside);
}

/// Whether the node gives the same when its inputs are quantized and not its result.
bool commutes_with_quantize(const Model& model, const Node& node) {
  if (node.kind == Kind::reshape || node.kind == Kind::permute) return true;
  // A maximum would keep a NaN, which becomes the lowest integer.
  if (is_max_pool(node)) return is_dequantize(model, model[node.inputs[0]]);
  if (node.is(Operator::interpolate)) {
    return std::get<InterpolateOptions>(node.options).mode <= Interpolation::nearest_exact &&
           Steps(node.options).size() == 0;
  }
  return (is_among(node, Operator::pad, Operator::roll) || node.is(Operator::cat)) &&
         std::ranges::all_of(node.inputs, [&](Id id) { return model[id].type == node.type; });
}

/// What `quantize` gives for the value `id`.
Id as_bytes(Model& model, Id id, const Node& quantize, const Quantization& to) {
  const Node& node = model[id];
  if (is_dequantize(model, node) && quantization_of(model, node) == to) return node.inputs[0];
  if (node.uses != 1 || !commutes_with_quantize(model, node)) {
    std::vector<Id> inputs = quantize.inputs;
    inputs[0] = id;
    return model.call(quantize.op, quantize.options, std::move(inputs));
  }
  std::vector<Id> inputs = node.inputs;
  for (Id& input : inputs) input = as_bytes(model, input, quantize, to);
  if (node.is_view()) return viewed_as(model, node, inputs[0]);
  Options options = node.options;
  if (auto* pad = std::get_if<PadOptions>(&options); pad && pad->mode == PadMode::constant) {
    pad->value = ops::quantized(static_cast<float>(pad->value) / to.scale,
                                static_cast<double>(to.zero_point), to.dtype);
  }
  model.continue_label_of(id);
  return model.call(node.op, options, std::move(inputs));
}

}  // namespace

void sink_dequantize(Model& model, Id id) {
  const Node& node = model[id];
  const bool looks_up = is_among(node, Operator::embedding, Operator::index_select);
  if (!looks_up && (!node.is_view() || node.kind == Kind::expand)) return;
  const std::size_t table = node.is(Operator::embedding) ? 1 : 0;
  if (!is_dequantize(model, model[node.inputs[table]])) return;
  Node dequantize = model[node.inputs[table]];
  if (const auto dim = quantized_dim(model, dequantize)) {
    const auto moved = looks_up ? std::nullopt : dim_in_view(node, dequantize.shape, *dim);
    if (!moved) return;
    std::get<QuantizeOptions>(dequantize.options).dim = *moved;
  }
  std::vector<Id> inputs = node.inputs;
  inputs[table] = dequantize.inputs[0];
  dequantize.inputs[0] =
      looks_up ? model.call(node.op, node.options, inputs) : viewed_as(model, node, inputs[0]);
  dequantize.shape = node.shape;
  model.replace(id, std::move(dequantize));
}

void average_bytes(Model& model, Id id) {
  const Node& node = model[id];
  if (!is_among(node, Operator::avg_pool1d, Operator::adaptive_avg_pool3d) || node.fixed) return;
  const Node& input = model[node.inputs[0]];
  const auto from = is_dequantize(model, input) ? quantization_of(model, input) : std::nullopt;
  if (!from || node.type != DataType::float32 || !is_plain_mean(node, *from)) return;
  const Id mean = model.call(node.op, node.options, {input.inputs[0]});
  if (model[mean].uses > 0) return;  // The model reads it rounded.
  Node unrounded = model[mean];
  unrounded.type = DataType::float32;
  model.replace(mean, std::move(unrounded));
  model.replace(
      id, model.call(Operator::elementwise, ElementwiseOptions{{Step::dequantize(*from)}}, {mean}));
}

void hoist_quantize(Model& model, Id id) {
  if (!model[id].is(Operator::quantize)) return;
  const Node quantize = model[id];
  const auto to = quantization_of(model, quantize);
  const Node& input = model[quantize.inputs[0]];
  if (!to) return;
  const bool cancels = is_dequantize(model, input) && quantization_of(model, input) == to;
  if (cancels || (input.uses == 1 && commutes_with_quantize(model, input)))
    forward(model, id, as_bytes(model, quantize.inputs[0], quantize, *to));
}

}  // namespace ranvier::graph
