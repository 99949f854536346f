#include "measure/bounds.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

namespace ranvier::bench {
namespace {

/// The largest size of a float32 ULP, relative to the value.
constexpr double ulp = std::numeric_limits<float>::epsilon();

/// An activation of an exact `x`. The formulas owe nothing to the library's own reference.
Bounded activate_exact(const ActivationFn& function, double x) {
  const double alpha = function.alpha;
  const double beta = function.beta;
  const auto relative = [](double y, double error) {
    return Bounded{y, std::max<double>(error * std::abs(y), std::numeric_limits<float>::min())};
  };
  const auto elementary = [&](double y) { return relative(y, 4 * ulp); };
  const auto composite = [&](double y) { return relative(y, std::abs(x) <= 3 ? 1e-6 : 2e-5); };
  const auto logistic = [](double t) { return 1 / (1 + std::exp(-t)); };
  // A line's two terms may cancel, so it rounds relative to them.
  const Bounded line{alpha * x + beta, ulp * (std::abs(alpha * x) + std::abs(beta))};

  switch (function.kind) {
    case Activation::none: break;
    case Activation::relu: return {std::max(x, 0.0)};
    case Activation::abs: return {std::abs(x)};
    case Activation::clip: return {std::min(std::max(x, alpha), beta)};
    case Activation::round: return {std::nearbyint(x)};
    case Activation::leaky_relu: return relative(x > 0 ? x : alpha * x, ulp);
    case Activation::square: return relative(x * x, ulp);
    case Activation::sqrt: return relative(std::sqrt(x), ulp);
    case Activation::linear: return line;
    case Activation::hardsigmoid: return {std::clamp(line.value, 0.0, 1.0), line.radius};
    case Activation::hardswish:
      return {x * std::clamp(x / 6 + 0.5, 0.0, 1.0), 2 * ulp * std::abs(x)};
    case Activation::exp: return elementary(std::exp(x));
    case Activation::log: return elementary(std::log(x));
    case Activation::tanh: return elementary(std::tanh(x));
    case Activation::sigmoid: return elementary(logistic(x));
    case Activation::elu: return elementary(x > 0 ? x : alpha * std::expm1(x));
    case Activation::softplus:
      return elementary(alpha * x > beta ? x : std::log1p(std::exp(alpha * x)) / alpha);
    case Activation::gelu: return composite(x / 2 * std::erfc(-x / std::numbers::sqrt2));
    case Activation::gelu_tanh:
      return composite(x * logistic(std::sqrt(8 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
    case Activation::silu: return composite(x * logistic(x));
    case Activation::mish: return composite(x * std::tanh(std::log1p(std::exp(x))));
    case Activation::pow: return composite(std::pow(x, alpha));
    case Activation::neg: return {-x};
    case Activation::reciprocal: return elementary(1 / x);
    case Activation::rsqrt: return elementary(1 / std::sqrt(x));
    case Activation::erf: return elementary(std::erf(x));
    case Activation::sin: return elementary(std::sin(x));
    case Activation::cos: return elementary(std::cos(x));
    case Activation::floor: return {std::floor(x)};
    case Activation::ceil: return {std::ceil(x)};
  }
  return {x};
}

Bounded activate(const ActivationFn& function, Bounded x) {
  Bounded y = activate_exact(function, x.value);
  double moved = 0;
  for (const double edge : {x.value - x.radius, x.value + x.radius}) {
    const double other = activate_exact(function, edge).value;
    // At the border of a function's domain, any result can be right.
    if (std::isnan(other) != std::isnan(y.value)) moved = std::numeric_limits<double>::infinity();
    moved = std::fmax(moved, std::abs(other - y.value));
  }
  y.radius += moved;
  return y;
}

Bounded add(Bounded x, double term) {
  return {x.value + term, x.radius + ulp * (std::abs(x.value) + std::abs(term))};
}

Bounded multiply(Bounded x, double factor) {
  return {x.value * factor, (x.radius + ulp * std::abs(x.value)) * std::abs(factor)};
}

double real_value(double stored, const Quantization& quantization) {
  return (stored - static_cast<double>(quantization.zero_point)) * quantization.scale;
}

/// Exact, unless the bound reaches across a tie.
Bounded quantize(Bounded x, const Quantization& to) {
  const double lowest = to.dtype == DataType::int8 ? -128 : 0;
  const auto zero_point = static_cast<double>(to.zero_point);
  const auto level = [&](double y) {
    return std::clamp(std::nearbyint(y) + zero_point, lowest, lowest + 255);
  };
  const auto [value, radius] = multiply(x, 1.0 / to.scale);
  const double reach = radius + ulp * (std::abs(value) + std::abs(zero_point));
  return {level(value),
          std::max(level(value + reach) - level(value), level(value) - level(value - reach))};
}

}  // namespace

Bounded apply_epilogue(const Case& c, const Data& data, const Dims& index, Bounded x) {
  const auto element = [&](const Tensor& tensor) {
    return load(tensor, broadcast_offset(tensor.desc(), index));
  };
  std::size_t operand = c.first_operand;
  for (const Step& step : c.epilogue) {
    const auto next_operand = [&] {
      return real_value(element(data.inputs[operand++]), step.quantization);
    };
    switch (step.kind) {
      case StepKind::activation: x = activate(step.activation, x); break;
      case StepKind::add: x = add(x, next_operand()); break;
      case StepKind::mul: x = multiply(x, next_operand()); break;
      case StepKind::accumulate: x = add(x, step.scale * element(data.initial_output)); break;
      case StepKind::quantize: x = quantize(x, step.quantization); break;
      case StepKind::dequantize:
        x = multiply(add(x, -static_cast<double>(step.quantization.zero_point)),
                     step.quantization.scale);
        break;
    }
  }
  return x;
}

}  // namespace ranvier::bench
