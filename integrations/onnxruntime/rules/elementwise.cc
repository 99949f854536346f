// Operators that take each output element from their inputs' elements at that index.

#include <cmath>
#include <limits>

#include "rules.h"

namespace ranvier::onnx {
namespace {

constexpr float infinity = std::numeric_limits<float>::infinity();

Emit applying(ActivationFn function, float factor = 1) {
  return [=](Emitter& e) { return e.scaled(e.activate(function, e.input(0)), factor); };
}

template <Activation Kind>
Emit activation(Source& /*source*/) {
  return applying(Kind);
}

template <Activation Kind>
Emit activation_with_alpha(Source& source) {
  return applying({Kind, source.real("alpha", ActivationFn(Kind).alpha)});
}

Emit hard_sigmoid(Source& source) {
  return applying({Activation::hardsigmoid, source.real("alpha", 0.2F), source.real("beta", 0.5F)});
}

Emit gelu(Source& source) {
  return applying(source.choice("approximate", {"none", "tanh"}) == 0 ? Activation::gelu
                                                                      : Activation::gelu_tanh);
}

template <Activation Kind>
Emit biased_gelu(Source& /*source*/) {
  return [](Emitter& e) { return e.activate(Kind, e.plus(e.input(0), e.input(1))); };
}

Emit selu(Source& source) {
  return applying({Activation::elu, source.real("alpha", 1.6732632F)},
                  source.real("gamma", 1.0507010F));
}

Emit celu(Source& source) {
  const float alpha = source.real("alpha", 1);
  source.require(alpha > 0, "its alpha is ", alpha);
  return [=](Emitter& e) {
    return e.scaled(e.activate(Activation::elu, e.scaled(e.input(0), 1 / alpha)), alpha);
  };
}

template <int DefaultThousandths>
Emit swish(Source& source) {
  const float alpha = source.real("alpha", DefaultThousandths / 1000.0F);
  source.require(std::abs(alpha) >= 0.5F && std::abs(alpha) <= 2, "its alpha is ", alpha);
  if (alpha == 1) return applying(Activation::silu);
  return [=](Emitter& e) {
    return e.scaled(e.activate(Activation::silu, e.scaled(e.input(0), alpha)), 1 / alpha);
  };
}

Emit softsign(Source& /*source*/) {
  return [](Emitter& e) {
    const Value magnitude = e.activate(Activation::abs, e.input(0));
    return e.map(Operator::div, {e.input(0), e.add(magnitude, e.number(1))});
  };
}

Emit thresholded_relu(Source& source) {
  return [alpha = source.real("alpha", 1)](Emitter& e) {
    return e.where(e.map(Operator::gt, {e.input(0), e.number(alpha)}), e.input(0), e.number(0));
  };
}

Emit sign(Source& /*source*/) {
  return [](Emitter& e) {
    const Value x = e.input(0);
    const auto number = [&](float value) { return e.scalar(e.type(x), value); };
    const Value rest = e.where(e.map(Operator::lt, {x, number(0)}), number(-1), x);
    return e.where(e.map(Operator::gt, {x, number(0)}), number(1), rest);
  };
}

Emit clip(Source& source) {
  const auto bound = [&](int input, std::string_view name, float none) {
    return source.has_input(input) ? source.constant_number(input)
                                   : std::optional(source.real(name, none));
  };
  const auto lower = bound(1, "min", -infinity);
  const auto upper = bound(2, "max", infinity);
  const Type type = source.input(0).type;
  if (lower && upper && (is_floating(type) || is_8_bit(type)))
    return applying({Activation::clip, *lower, *upper});
  return [](Emitter& e) {
    Value x = e.input(0);
    if (is_given(e.input(1))) x = e.map(Operator::maximum, {x, e.reshape(e.input(1), {})});
    if (is_given(e.input(2))) x = e.map(Operator::minimum, {x, e.reshape(e.input(2), {})});
    return x;
  };
}

Emit prelu(Source& /*source*/) {
  return [](Emitter& e) {
    // Ranvier reads a vector as one slope for each channel, and ONNX as the last dimension.
    const auto raised = [&](Value value) {
      return e.rank(value) == 1 ? e.unsqueeze(value, 0) : value;
    };
    return e.reshape(e.map(Operator::prelu, {raised(e.input(0)), raised(e.input(1))}),
                     e.shape(e.input(0)));
  };
}

/// A constant's type tells the graph how exactly it can spell a function such as GELU.
void keep_narrow_scalars(Source& source) {
  if (source.input_count() != 2) return;
  for (const int input : {0, 1}) {
    if (source.rank(input) == 0 && source.input(input).constant) source.takes_narrow(input);
  }
}

template <Operator Op>
Emit mapping(Source& source) {
  keep_narrow_scalars(source);
  return [](Emitter& e) { return e.map(Op, e.inputs()); };
}

Value fold_inputs(Emitter& e, Operator op) {
  Value result = e.input(0);
  for (const Value next : e.inputs().subspan(1)) result = e.map(op, {result, next});
  return result;
}

template <Operator Op>
Emit folding(Source& /*source*/) {
  return [](Emitter& e) { return fold_inputs(e, Op); };
}

Emit mean(Source& source) {
  return [count = static_cast<float>(source.input_count())](Emitter& e) {
    return e.map(Operator::div, {fold_inputs(e, Operator::add), e.number(count)});
  };
}

Emit divide(Source& source) {
  keep_narrow_scalars(source);
  const MapOptions options{.rounding_mode = is_floating(source.input(0).type)
                                                ? RoundingMode::none
                                                : RoundingMode::trunc};
  return [=](Emitter& e) { return e.call(Operator::div, options, e.inputs()); };
}

Emit modulo(Source& source) {
  return source.flag("fmod") ? mapping<Operator::fmod>(source)
                             : mapping<Operator::remainder>(source);
}

Emit power(Source& source) {
  if (const auto exponent = source.constant_number(1); exponent && source.rank(1) == 0)
    return applying({Activation::pow, *exponent});
  return [](Emitter& e) {
    return e.map(Operator::pow, {e.input(0), e.cast(e.input(1), DataType::float32)});
  };
}

Emit is_infinite(Source& source) {
  const bool positive = source.flag("detect_positive", true);
  const bool negative = source.flag("detect_negative", true);
  source.require(positive || negative, "it detects neither sign");
  if (positive && negative) return mapping<Operator::isinf>(source);
  return [=](Emitter& e) {
    return e.map(Operator::eq, {e.input(0), e.number(positive ? infinity : -infinity)});
  };
}

Emit cast(Source& source) {
  source.require(!is_8_bit(source.output(0).type), "its output has 8 bits");
  source.takes_narrow(0);
  source.ignore({"to", "saturate", "round_mode"});  // The last two are for 8-bit floats.
  return [to = held_as(source.output(0).type)](Emitter& e) { return e.cast(e.input(0), to); };
}

Emit identity(Source& /*source*/) {
  return [](Emitter& e) { return e.input(0); };
}

Emit dropout(Source& source) {
  source.ignore({"ratio", "seed"});
  source.no_outputs_from(1);
  source.require(!source.has_input(2) || source.constant_number(2) == 0, "it may be training");
  return identity(source);
}

using enum Work;
using enum Bytes;

constexpr Rule rules[] = {
    {"Abs", overflows, activation<Activation::abs>},
    {"Add", overflows, mapping<Operator::add>},
    {"And", any_type, mapping<Operator::logical_and>},
    {"Cast", overflows, cast, as_floats},
    {"CastLike", overflows, cast},
    {"Ceil", floats, activation<Activation::ceil>},
    {"Celu", floats, celu},
    {"Clip", any_type, clip, as_floats},
    {"Cos", floats, activation<Activation::cos>},
    {"Div", any_type, divide},
    {"Dropout", any_type, dropout},
    {"Elu", floats, activation_with_alpha<Activation::elu>},
    {"Equal", any_type, mapping<Operator::eq>},
    {"Erf", floats, activation<Activation::erf>},
    {"Exp", floats, activation<Activation::exp>},
    {"Floor", floats, activation<Activation::floor>},
    {"Gelu", floats, gelu},
    {"Greater", any_type, mapping<Operator::gt>},
    {"GreaterOrEqual", any_type, mapping<Operator::ge>},
    {"HardSigmoid", floats, hard_sigmoid},
    {"HardSwish", floats, activation<Activation::hardswish>},
    {"Identity", any_type, identity, as_floats},
    {"IsInf", floats, is_infinite},
    {"IsNaN", floats, mapping<Operator::isnan>},
    {"LeakyRelu", floats, activation_with_alpha<Activation::leaky_relu>},
    {"Less", any_type, mapping<Operator::lt>},
    {"LessOrEqual", any_type, mapping<Operator::le>},
    {"Log", floats, activation<Activation::log>},
    {"Max", any_type, folding<Operator::maximum>, as_floats},
    {"Mean", floats, mean},
    {"Min", any_type, folding<Operator::minimum>, as_floats},
    {"Mish", floats, activation<Activation::mish>},
    {"Mod", any_type, modulo},
    {"Mul", overflows, mapping<Operator::mul>},
    {"Neg", overflows, activation<Activation::neg>},
    {"Not", any_type, mapping<Operator::logical_not>},
    {"Or", any_type, mapping<Operator::logical_or>},
    {"PRelu", floats, prelu},
    {"Pow", floats, power},
    {"Reciprocal", floats, activation<Activation::reciprocal>},
    {"Relu", any_type, activation<Activation::relu>, as_floats},
    {"Round", floats, activation<Activation::round>},
    {"Selu", floats, selu},
    {"Sigmoid", floats, activation<Activation::sigmoid>},
    {"Sign", any_type, sign},
    {"Sin", floats, activation<Activation::sin>},
    {"Softplus", floats, activation<Activation::softplus>},
    {"Softsign", floats, softsign},
    {"Sqrt", floats, activation<Activation::sqrt>},
    {"Sub", overflows, mapping<Operator::sub>},
    {"Sum", floats, folding<Operator::add>},
    {"Swish", floats, swish<1000>},
    {"Tanh", floats, activation<Activation::tanh>},
    {"ThresholdedRelu", floats, thresholded_relu},
    {"Where", any_type, mapping<Operator::where>, as_floats},
    {"Xor", any_type, mapping<Operator::logical_xor>},
    {"com.microsoft.BiasGelu", floats, biased_gelu<Activation::gelu>},
    {"com.microsoft.FastGelu", floats, biased_gelu<Activation::gelu_tanh>},
    {"com.microsoft.Gelu", floats, activation<Activation::gelu>},
    {"com.microsoft.QuickGelu", floats, swish<1702>},
};

}  // namespace

Rules elementwise_rules() { return rules; }

}  // namespace ranvier::onnx
