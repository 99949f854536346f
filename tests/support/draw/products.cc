// Convolutions, their gradients and matrix products, of floats and of integers.

#include <algorithm>
#include <cmath>

#include "ops/checks.h"
#include "support/draw/draw.h"
#include "support/quantized.h"

namespace ranvier::test {
namespace {

/// No sum of this many products of bytes is refused.
constexpr Index max_depth = 33'000;

struct Convolution {
  bool transposed;
  PerAxis kernel{};
  PerAxis stride{};
  PerAxis dilation{};
  PerAxis output_padding{};
  Padding padding = Padding::asymmetric({}, {});
  Index groups = 1;
  Dims image{};
  Dims weights{};

  Index span(int axis) const { return (kernel[axis] - 1) * dilation[axis] + 1; }
  Options options() const {
    if (!transposed) return ConvOptions{stride, padding, dilation, groups};
    return ConvTransposeOptions{stride, padding, output_padding, groups, dilation};
  }
};

/// Mostly the square windows that have kernels of their own.
void draw_windows(Draw& draw, int rank, Convolution& c) {
  const bool square = draw.chance(0.7);
  const Index side = c.transposed ? draw.between(2, 7 - rank) : draw.pick({1, 1, 3, 3, 3, 3, 5, 7});
  const Index step = c.transposed ? draw.pick({1, 2, 2}) : draw.pick({1, 1, 2});
  const Index gap = draw.pick({1, 1, 1, 1, 2});
  for (int axis = 0; axis < rank; ++axis) {
    const Index longest = rank < 3 && axis == rank - 1 && draw.chance(0.1) ? 31 : 6 - rank;
    c.kernel.values.push_back(square ? std::min<Index>(side, 15 - 4 * rank)
                                     : draw.between(1, longest));
    c.stride.values.push_back(square ? step : draw.pick({1, 1, 2, rank == 1 ? 8 : 2, 3}));
    c.dilation.values.push_back(square ? gap : draw.pick({1, 1, 1, 2, std::max(13 - 5 * rank, 1)}));
    c.output_padding.values.push_back(
        draw.between(0, std::max(c.stride[axis], c.dilation.values.back()) - 1));
  }
}

/// Gives the image its spatial sizes, which are `room` past the least that its padding allows.
void draw_padding(Draw& draw, const Dims& room, Convolution& c) {
  const bool centred = draw.chance(0.5);
  for (int axis = 0; axis < room.size(); ++axis) {
    const Index span = c.span(axis);
    Index before = centred ? (span - 1) / 2 : draw.between(0, std::min<Index>(span, 9));
    Index after = centred ? before : draw.between(0, span / 2);
    if (c.transposed) {
      const Index most = std::max<Index>((room[axis] - 1) * c.stride[axis] + span - 1, 0) / 2;
      before = std::min(before, most);
      after = std::min(after, most);
    }
    c.padding.before.values.push_back(before);
    c.padding.after.values.push_back(after);
    c.image.push_back(room[axis] +
                      (c.transposed ? 0 : std::max<Index>(span - before - after - 1, 0)));
  }
  if (draw.chance(0.1))
    c.padding = Padding::same(draw.pick({PaddingMode::same, PaddingMode::same_lower}));
}

Convolution draw_convolution(Draw& draw, int rank, bool transposed) {
  Convolution c{transposed};
  draw_windows(draw, rank, c);
  const Index taps = product(c.kernel.values);
  // Dense, depthwise, square groups, or any groups.
  const Index kind = draw.pick({0, 0, 0, 1, 1, 2, 3});
  const Index unit = kind == 0   ? draw.pick({1, 1, 4, 8, 8, 9})
                     : kind == 2 ? draw.pick({2, 4, 4, 8, 16})
                                 : 1;
  Dims usual{2, kind == 3 ? 9 : 70 / unit, kind == 3 ? 9 : 70};
  if (kind == 0) usual[1] = 24 / unit;
  if (kind == 1 || kind == 2) usual.pop_back();
  for (int axis = 0; axis < rank; ++axis) usual.push_back(rank == 1 ? 60 : 30 / rank / (rank - 1));
  const Index spread = transposed ? product(c.stride.values) : 1;
  // Winograd starts at 8 inputs, and needs room for several tiles.
  const Index terms = std::min<Index>(unit, 3) * (kind == 2 ? unit : 1);
  const Dims drawn = draw.sizes(usual, (taps * terms + 8) * spread);

  Index inputs = unit;
  Index filters = kind == 1 ? draw.pick({1, 1, 1, 1, 2, 3}) : unit;
  c.groups = std::max<Index>(drawn[1], 1);
  if (kind == 0 || kind == 3) {
    inputs = std::min(drawn[1] * unit, max_depth / taps);
    filters = drawn[2];
    c.groups = kind == 0 ? 1 : draw.between(2, 3);
  }
  c.image = {drawn[0], c.groups * inputs};
  if (draw.chance(0.1)) c.image = {c.image[1]};
  c.weights = transposed ? Dims{c.groups * inputs, filters} : Dims{c.groups * filters, inputs};
  for (const Index size : c.kernel.values) c.weights.push_back(size);
  draw_padding(draw, {drawn.end() - rank, drawn.end()}, c);
  return c;
}

/// The types of the input and the weights.
std::pair<DataType, DataType> operand_types(Draw& draw, Operator op) {
  if (ops::is_quantized_product(op)) return {byte_type(draw), byte_type(draw)};
  const DataType type = draw.float_type(0.45);
  return {type, type};
}

/// Adds what follows the two operands. `channels` is the shape of a bias, if there can be one.
Case finished(Draw& draw, Case given, const Dims& channels) {
  if (ops::is_quantized_product(given.op)) {
    add_random_quantization(draw, given);
    return given;
  }
  if (!channels.empty() && draw.chance(0.6)) {
    const bool alike = std::holds_alternative<MatmulOptions>(given.options) || draw.chance(0.5);
    const DataType type = alike ? given.inputs[0].desc().type() : draw.float_type(0.3);
    given.inputs.push_back(draw.tensor(type, channels));
  }
  std::visit(
      [&](auto& options) {
        if constexpr (requires { options.precision; })
          options.precision = draw.sometimes(0.1) ? draw.any<Precision>() : Precision::full;
      },
      given.options);
  add_random_steps(draw, given);
  return given;
}

}  // namespace

Case draw_conv(Draw& draw, Operator op) {
  const bool transposed = std::holds_alternative<ConvTransposeOptions>(signature(op).defaults);
  const Convolution c = draw_convolution(draw, ops::spatial_rank(op), transposed);
  const auto [input_type, weight_type] = operand_types(draw, op);
  TensorDesc weights = draw.layout(weight_type, c.weights);
  // Only the reference takes those.
  if (transposed && c.groups > 1 && weights.blocked() && !draw.sometimes(0.2))
    weights = {weight_type, c.weights};
  return finished(draw, {op, c.options(), {draw.tensor(input_type, c.image), draw.array(weights)}},
                  {transposed ? c.weights[1] * c.groups : c.weights[0]});
}

Case draw_conv_backward(Draw& draw, Operator op) {
  const int rank = draw.pick({1, 2, 2, 2, 3});
  const Convolution c = draw_convolution(draw, rank, draw.sometimes(0.25));
  const DataType type = draw.float_type(0.3);
  const Operator forward =
      c.transposed ? operators(Operator::conv_transpose1d, Operator::conv_transpose3d)[rank - 1]
                   : conv_of_rank(rank);
  const Dims output =
      infer_outputs(forward, c.options(), {{type, c.image}, {type, c.weights}})[0].shape();
  const bool of_weights = op == Operator::conv_backward_weights;
  const ConvBackwardOptions options{
      .kernel_size = c.kernel,
      .input_size = PerAxis(Dims(c.image.end() - rank, c.image.end())),
      .stride = c.stride,
      .padding = c.padding,
      .dilation = c.dilation,
      .groups = c.groups,
      .transposed = c.transposed,
      .bias_gradient = of_weights && draw.chance(0.5)};
  return {op,
          options,
          {draw.tensor(type, output), draw.tensor(type, of_weights ? c.image : c.weights)}};
}

Case draw_matmul(Draw& draw, Operator op) {
  const bool linear = op == Operator::linear || op == Operator::quantized_linear;
  const bool quantized = ops::is_quantized_product(op);
  const MatmulOptions options{.transpose_a = draw.chance(0.2), .transpose_b = draw.chance(0.3)};
  Dims usual{70, 70, draw.pick({70, 70, 70, quantized ? 140 : 300})};
  for (Index dims = draw.pick({0, 0, 1, 2}); dims > 0; --dims) usual.push_back(3);
  const Dims drawn = draw.sizes(usual, 3);
  const Index depth = std::min(drawn[2], max_depth);
  const Dims batch(drawn.begin() + 3, drawn.end());

  const auto operand = [&](DataType type, Index outer, bool depth_first, bool batched) {
    if (!quantized && draw.chance(0.1)) return draw.tensor(type, {depth});
    Dims shape = batched ? batch : Dims();
    if (draw.chance(0.5)) shape = draw.broadcastable(shape);
    shape.push_back(depth_first ? depth : outer);
    shape.push_back(depth_first ? outer : depth);
    return draw.chance(0.5) ? draw.array({type, shape}) : draw.tensor(type, shape);
  };
  const auto [input_type, weight_type] = operand_types(draw, op);
  const Case given{op,
                   options,
                   {operand(input_type, drawn[0], options.transpose_a, true),
                    operand(weight_type, drawn[1], linear == options.transpose_b, !linear)}};
  return finished(draw, given, given.inputs[1].desc().rank() > 1 ? Dims{drawn[1]} : Dims());
}

Case weight_only_case(Random& random, const WeightOnlySizes& sizes, bool odd_layouts) {
  using enum DataType;
  const Index depth = sizes.input.back();
  const Index groups = sizes.group_size == 0 ? 1 : ceil_div(depth, sizes.group_size);
  const auto array = [&](DataType type, const Dims& shape) {
    const bool odd = odd_layouts && random.chance(0.3);
    return random.array(odd ? random.layout(type, shape) : TensorDesc(type, shape));
  };
  const auto floats = [&](const Dims& shape, double scale) {
    const Array values = array(random.float_type(odd_layouts ? 0.3 : 0), shape);
    return values.converted(values.desc(), [&](double value) { return value * scale; });
  };
  const DataType type = sizes.bits == 8 && random.chance(0.5) ? int8 : uint8;
  const auto integers = [&](Index count) {
    return array(type, {sizes.columns, ceil_div(count * sizes.bits, 8)});
  };
  const bool padded = sizes.group_size > 0 && random.chance(0.5);
  const double range = 1 << sizes.bits;
  return {
      Operator::weight_only_linear,
      WeightOnlyOptions{.bits = sizes.bits, .group_size = sizes.group_size},
      {floats(sizes.input, 1), integers(padded ? groups * sizes.group_size : depth),
       random.chance(0.5) ? floats({sizes.columns}, 1) : Array(),
       floats({sizes.columns, groups}, 2 / range / std::sqrt(static_cast<double>(depth + 1))),
       sizes.zero_points == ZeroPoints::none       ? Array()
       : sizes.zero_points == ZeroPoints::integers ? integers(groups)
                                                   : floats({sizes.columns, groups}, range / 4)}};
}

Case draw_weight_only(Draw& draw, Operator /*op*/) {
  Dims usual{draw.pick({9, 70})};
  for (Index rank = draw.pick({0, 1, 1, 2}); rank > 0; --rank) usual.push_back(draw.pick({6, 70}));
  usual.push_back(290);
  Dims drawn = draw.sizes(usual, 5);
  if (draw.chance(0.3)) drawn.back() = round_up(drawn.back(), 32);
  Case given =
      weight_only_case(draw,
                       {{drawn.begin() + 1, drawn.end()},
                        drawn[0],
                        draw.pick({4, 8}),
                        draw.pick({0, 16, 32, 64, 128, 256}),
                        draw.pick({ZeroPoints::none, ZeroPoints::integers, ZeroPoints::floats})},
                       true);
  if (draw.chance(0.4)) add_random_steps(draw, given);
  return given;
}

}  // namespace ranvier::test
