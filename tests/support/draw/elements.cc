// Operators on single elements, and reductions.

#include <algorithm>
#include <cmath>

#include "ops/checks.h"
#include "support/draw/draw.h"
#include "support/quantized.h"

namespace ranvier::test {
namespace {

Array operand(Draw& draw, DataType type, const Dims& shape) {
  return draw.tensor(type, draw.chance(0.6) ? draw.broadcastable(shape) : shape);
}

Case draw_scaled_sum(Draw& draw, const Dims& shape) {
  ScaledSumOptions options;
  std::vector<Array> inputs(draw.between(1, draw.pick({3, 12})));
  for (Array& input : inputs) {
    input = operand(draw, draw.float_type(0.2), shape);
    options.scales.push_back(static_cast<double>(draw.between(-9, 9)) / 10);
  }
  if (draw.chance(0.3)) options.scales.clear();
  return {Operator::scaled_sum, options, inputs};
}

Case draw_mixed_types(Draw& draw, Operator op, const Dims& shape) {
  const bool takes_bools =
      op != Operator::add && op != Operator::sub && (op < Operator::div || op > Operator::pow);
  const bool divides = op >= Operator::div && op <= Operator::fmod;
  const auto type = [&] {
    const DataType any = draw.any_type();
    return any == DataType::boolean && !takes_bools ? DataType::int64 : any;
  };
  MapOptions options;
  if (op == Operator::add || op == Operator::sub) options.alpha = draw.sometimes(0.3) ? -3 : 1;
  if (op == Operator::div && draw.sometimes(0.5)) options.rounding_mode = draw.any<RoundingMode>();
  Case given{op, options};
  const DataType usual = type();
  for (const std::string_view input : signature(op).inputs) {
    const DataType own = draw.chance(0.7) ? usual : type();
    const Array x = operand(draw, input == "condition" ? DataType::boolean : own, shape);
    given.inputs.push_back(divides ? x.converted(x.desc(), [](double v) { return v == 0 ? 1 : v; })
                                   : x);
  }
  return given;
}

/// With a scale that is a power of two, sums and products are exact in float32.
Quantization exact_quantization(Draw& draw) {
  return {byte_type(draw), draw.pick({0.125F, 0.25F, 0.5F}), draw.between(0, 127)};
}

}  // namespace

Case draw_byte_steps(Draw& draw, Operator op) {
  const Dims shape = draw.shape(0);
  const Quantization first = exact_quantization(draw);
  Epilogue steps{Step::dequantize(first)};
  std::vector inputs{draw.tensor(first.dtype, shape)};
  for (Index count = draw.pick({0, 1, 1, 1, 2}); count > 0; --count) {
    const Quantization next = exact_quantization(draw);
    steps.push_back(count == 1 && draw.chance(0.4) ? Step::mul(next) : Step::add(next));
    inputs.push_back(operand(draw, next.dtype, shape));
    if (count > 1)
      steps.insert(steps.end(), {Step::quantize(next), Step::dequantize(exact_quantization(draw))});
  }
  if (draw.chance(0.5)) steps.push_back(Step::apply({Activation::clip, -7.3F, 11}));
  if (draw.chance(0.8)) steps.push_back(Step::quantize(exact_quantization(draw)));
  return {op, ElementwiseOptions{.epilogue = steps}, inputs};
}

Case draw_elementwise(Draw& draw, Operator op) {
  using enum Activation;
  if (draw.sometimes(0.3)) return draw_byte_steps(draw, op);
  if (draw.sometimes(0.1)) {
    const auto exact = [&] {
      return draw.pick<ActivationFn>({neg, abs, square, relu, floor, {clip, -3, 50}});
    };
    return {op,
            ElementwiseOptions{{Step::apply(exact())}, exact()},
            {draw.tensor(DataType::int64, draw.shape(0))}};
  }
  Case given{op, ElementwiseOptions{}, {draw.tensor(draw.float_type(0.4), draw.shape(0))}};
  add_random_steps(draw, given);
  return given;
}

Case draw_activation_backward(Draw& draw, Operator op) {
  using enum Activation;
  const Dims shape = draw.shape(0);
  const DataType type = draw.float_type(0.3);
  ActivationBackwardOptions options{draw.any<Activation>()};
  if (options.function.kind == pow) options.function.alpha = draw.pick({2.0F, 3.0F, 0.5F, -1.5F});
  if (options.function.kind == clip) options.function = {clip, -0.5F, 1};
  if (draw.chance(0.25)) {
    options = {draw.pick({relu, leaky_relu, elu, tanh, sigmoid, hardsigmoid, exp, sqrt, rsqrt,
                          reciprocal}),
               true};
  }
  return {op, options, {draw.tensor(type, shape), draw.tensor(type, shape)}};
}

Case draw_map(Draw& draw, Operator op) {
  const Dims shape = draw.shape(0);
  Case given;
  if (op == Operator::scaled_sum) {
    given = draw_scaled_sum(draw, shape);
  } else if (op == Operator::prelu) {
    const DataType type = draw.float_type(0.3);
    given = {op,
             MapOptions{},
             {draw.tensor(type, shape), draw.tensor(type, {shape.size() > 1 ? shape[1] : 1})}};
  } else {
    given = draw_mixed_types(draw, op, shape);
  }
  const bool smooth = op == Operator::scaled_sum || op == Operator::prelu || op == Operator::add;
  if (ops::is_floating(given.inferred_output().type()) &&
      (smooth ? draw.chance(0.6) : draw.sometimes(0.3)))
    add_random_steps(draw, given);
  return given;
}

Case draw_reduction(Draw& draw, Operator op) {
  const Dims shape = draw.shape(0, 15);
  const bool of_floats = op == Operator::mean || op == Operator::vector_norm;
  const DataType type = of_floats ? draw.float_type(0.3) : draw.any_type();
  // With small whole numbers, every order of summing is exact and ties are common.
  const Array input = ops::is_floating(type) && draw.sometimes(0.6)
                          ? draw.tensor(type, shape)
                          : draw.integers(draw.layout(type, shape), -2, 3);
  if (op == Operator::cumsum)
    return {op, DimOptions{draw.between(0, std::max(shape.size() - 1, 0))}, {input}};
  ReduceOptions options{.keepdim = draw.chance(0.5)};
  for (int dim = 0; dim < shape.size(); ++dim) {
    if (draw.chance(0.5)) options.dim.values.push_back(draw.pick({dim, dim - shape.size()}));
  }
  if (op == Operator::vector_norm)
    options.ord = draw.pick<double>({2, 2, 1, 0, 3, -1, 0.5, HUGE_VAL, -HUGE_VAL});
  options.return_indices = (op == Operator::amin || op == Operator::amax) && draw.sometimes(0.5);
  return {op, options, {input}};
}

Case draw_quantize(Draw& draw, Operator op) {
  const Dims shape = draw.shape(1);
  const DataType type = byte_type(draw);
  const Array input = draw.tensor(op == Operator::dequantize ? type : draw.float_type(0.2), shape);
  if (op == Operator::quantize_dynamic)
    return {op, DynamicQuantizeOptions{type, draw.chance(0.5)}, {input}};
  const auto dim = static_cast<int>(draw.between(0, shape.size() - 1));
  const auto each = [&] { return draw.chance(0.6) ? Dims{shape[dim]} : Dims{}; };
  const Array normal = draw.array(each());
  return {op,
          QuantizeOptions{dim, type},
          {input, normal.converted(normal.desc(), [](double x) { return 0.01 + x * x / 50; }),
           draw.chance(0.8) ? draw.array({type, each()}) : Array()}};
}

}  // namespace ranvier::test
