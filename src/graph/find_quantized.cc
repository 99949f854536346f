// Float products of dequantized operands, as products of the integers themselves.

#include <cstdint>
#include <limits>

#include "core/steps.h"
#include "graph/match.h"
#include "graph/passes.h"
#include "graph/quantized.h"
#include "ops/checks.h"
#include "ops/quantized.h"

namespace ranvier::graph {
namespace {

/// No sum of this many products of 8-bit differences leaves int32.
constexpr Index max_integer_depth = std::numeric_limits<std::int32_t>::max() / (255 * 255);

Operator quantized_operator(Operator op) {
  return static_cast<Operator>(static_cast<int>(Operator::quantized_conv1d) + static_cast<int>(op) -
                               static_cast<int>(Operator::conv1d));
}

/// How a product reads its weights.
struct WeightAxes {
  int channel_dim;    ///< Of the output channels, or -1.
  Index depth;        ///< The terms in a sum.
  Index repeats = 1;  ///< How often the output has the channels of that dimension.
};

WeightAxes weight_axes(const Node& node, const Dims& shape) {
  const Index rest = shape.size() < 2 ? 1 : product({shape.begin() + 2, shape.end()});
  if (node.op <= Operator::conv3d) return {0, shape[1] * rest};
  if (const auto* options = std::get_if<ConvTransposeOptions>(&node.options))
    return {1, shape[0] / options->groups * rest, options->groups};
  if (shape.size() < 2) return {-1, shape[0]};
  const bool columns_first =
      (node.op == Operator::linear) != std::get<MatmulOptions>(node.options).transpose_b;
  const int last = shape.size() - 1;
  return {columns_first ? last - 1 : last, shape[columns_first ? last : last - 1]};
}

/// A scale or a zero point with one element, or with its own elements `repeats` times over.
Id repeated(Model& model, Id id, Index repeats) {
  if (id == absent || repeats == 1 || product(model[id].shape) == 1) return id;
  const Index count = model[id].shape[0];
  return model.reshape(model.expand(id, {repeats, count}), {repeats * count});
}

void multiply_integers(Model& model, Id id, const WeightAxes& axes) {
  Node node = model[id];
  const Node& input = model[node.inputs[0]];
  const Node& weight = model[node.inputs[1]];
  node.op = quantized_operator(node.op);
  std::visit(
      [](auto& options) {
        if constexpr (requires { options.algorithm; }) options.algorithm = Algorithm::automatic;
        if constexpr (requires { options.precision; }) options.precision = Precision::full;
      },
      node.options);
  node.inputs[0] = input.inputs[0];
  node.inputs[1] = weight.inputs[0];
  node.inputs.insert(
      node.inputs.begin() + ops::input_scale_input,
      {input.inputs[scale_input], unless_zero(model, input.inputs[zero_point_input]),
       repeated(model, weight.inputs[scale_input], axes.repeats),
       repeated(model, unless_zero(model, weight.inputs[zero_point_input]), axes.repeats)});
  model.replace(id, std::move(node));
}

void widen_weights_on_load(Model& model, Id id, const WeightAxes& axes) {
  const Node& node = model[id];
  const Node& weight = model[node.inputs[1]];
  const auto* options = std::get_if<MatmulOptions>(&node.options);
  if (options == nullptr || options->transpose_a || Steps(node.options).quantized() ||
      !weight.fixed || weight.rank() != 2 || model[node.inputs[0]].type != node.type)
    return;
  const Dims columns{weight.shape[axes.channel_dim]};
  const Id bias = node.inputs[2];
  if (bias != absent && model[bias].shape != columns) return;
  const auto per_column = [&](Id values) {
    const Id all = model.expand(model.reshape(values, {product(model[values].shape)}), columns);
    return model.call(Operator::cast, CastOptions{DataType::float32}, {all});
  };
  Id zero_point = unless_zero(model, weight.inputs[zero_point_input]);
  // That operator takes the middle of the range for one that is left out.
  if (zero_point == absent && model[weight.inputs[0]].type == DataType::uint8)
    zero_point = model.number(0);
  std::vector<Id> inputs = node.inputs;
  inputs[1] = model.permute(weight.inputs[0], {axes.channel_dim, 1 - axes.channel_dim});
  inputs.insert(inputs.begin() + 3, {per_column(weight.inputs[scale_input]),
                                     zero_point == absent ? absent : per_column(zero_point)});
  const WeightOnlyOptions steps{.epilogue = options->epilogue, .activation = options->activation};
  model.replace(id, model.call(Operator::weight_only_linear, steps, std::move(inputs)));
}

}  // namespace

void find_quantized_product(Model& model, Id id) {
  const Node& node = model[id];
  if (node.kind != Kind::call || node.op > Operator::linear || node.fixed) return;
  const Node& weight = model[node.inputs[1]];
  if (!is_dequantize(model, weight) || product(weight.shape) == 0) return;
  const WeightAxes axes = weight_axes(node, weight.shape);
  if (quantized_dim(model, weight).value_or(axes.channel_dim) != axes.channel_dim) return;
  absorb_padding(model, id);
  const Node& input = model[node.inputs[0]];
  if (is_dequantize(model, input) && !quantized_dim(model, input) &&
      axes.depth <= max_integer_depth) {
    multiply_integers(model, id, axes);
  } else {
    widen_weights_on_load(model, id, axes);
  }
}

void drop_zero_points(Model& model, Id id) {
  if (model[id].kind != Kind::call || !ops::is_quantized_product(model[id].op)) return;
  Node node = model[id];
  for (const int input : {ops::input_zero_point_input, ops::weight_zero_point_input})
    node.inputs[input] = unless_zero(model, node.inputs[input]);
  model.replace(id, std::move(node));
}

void find_scaled_sums(Model& model, Id id) {
  const Node& cast = model[id];
  if (!cast.is(Operator::cast) || cast.type != DataType::float32) return;
  Node sums = model[cast.inputs[0]];
  if (sums.kind != Kind::call || !ops::is_quantized_product(sums.op) ||
      sums.type != DataType::int32 || sums.uses != 1)
    return;
  sums.type = cast.type;
  sums.inputs[ops::input_scale_input] = sums.inputs[ops::weight_scale_input] = model.number(1);
  model.replace(id, std::move(sums));
}

}  // namespace ranvier::graph
