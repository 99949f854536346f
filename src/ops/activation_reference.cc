#include "ops/activation_reference.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

namespace ranvier::ops {
namespace {

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

double softplus(double x) { return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x))); }

double clip(double x, double low, double high) {
  if (std::isunordered(low, high)) return std::numeric_limits<double>::quiet_NaN();
  return std::min(std::max(x, low), high);
}

/// x gate, where a closed gate wins over an infinite x.
double gated(double x, double gate) { return gate == 0 && std::isinf(x) ? 0 : x * gate; }

double power(double x, double exponent) {
  // PyTorch takes roots for these, which differ from pow at -0 and -infinity.
  if (exponent == 0.5) return std::sqrt(x);
  if (exponent == -0.5) return 1 / std::sqrt(x);
  return std::pow(x, exponent);
}

/// The derivative of x gate(x), where `slope` is the gate's.
double gated_slope(double x, double gate, double slope) { return gate + gated(x, slope); }

double gradient_from_output(const ActivationFn& function, double g, double y) {
  switch (function.kind) {
    case Activation::tanh: return g * (1 - y * y);
    case Activation::sigmoid: return g * y * (1 - y);
    case Activation::elu: return y > 0 ? g : g * (y + function.alpha);
    case Activation::hardsigmoid: return y > 0 && y < 1 ? g * function.alpha : 0;
    case Activation::exp: return g * y;
    case Activation::sqrt: return g / (2 * y);
    case Activation::rsqrt: return -g * y * y * y / 2;
    case Activation::reciprocal: return -g * y * y;
    default: return reference_gradient({function, false}, g, y);
  }
}

}  // namespace

double reference_activation(const ActivationFn& function, double x) {
  const double alpha = function.alpha;
  const double beta = function.beta;
  switch (function.kind) {
    case Activation::none: break;
    case Activation::relu: return std::max(x, 0.0);
    case Activation::leaky_relu: return x > 0 ? x : gated(x, alpha);
    case Activation::tanh: return std::tanh(x);
    case Activation::elu: return x > 0 ? x : alpha * std::expm1(x);
    case Activation::square: return x * x;
    case Activation::abs: return std::abs(x);
    case Activation::sqrt: return std::sqrt(x);
    case Activation::linear: return alpha * x + beta;
    case Activation::softplus:
      // The function jumps at its threshold, so the side is chosen as float32 chooses it.
      return static_cast<float>(alpha * x) > beta ? x : softplus(alpha * x) / alpha;
    case Activation::sigmoid: return sigmoid(x);
    case Activation::clip: return clip(x, alpha, beta);
    case Activation::gelu: return gated(x, std::erfc(-x / std::numbers::sqrt2) / 2);
    case Activation::gelu_tanh:
      // (1 + tanh(u)) / 2 = sigmoid(2 u), which does not cancel.
      return gated(x, sigmoid(std::sqrt(8 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
    case Activation::silu: return gated(x, sigmoid(x));
    case Activation::mish: return gated(x, std::tanh(softplus(x)));
    case Activation::hardswish: return gated(x, clip(x + 3, 0, 6) / 6);
    case Activation::hardsigmoid: return clip(alpha * x + beta, 0, 1);
    case Activation::exp: return std::exp(x);
    case Activation::log: return std::log(x);
    case Activation::pow: return power(x, alpha);
    case Activation::round: return std::nearbyint(x);
    case Activation::neg: return -x;
    case Activation::reciprocal: return 1 / x;
    case Activation::rsqrt: return 1 / std::sqrt(x);
    case Activation::erf: return std::erf(x);
    case Activation::sin: return std::sin(x);
    case Activation::cos: return std::cos(x);
    case Activation::floor: return std::floor(x);
    case Activation::ceil: return std::ceil(x);
  }
  return x;
}

double reference_gradient(const ActivationBackwardOptions& options, double g, double x) {
  using std::numbers::inv_sqrtpi, std::numbers::sqrt2;
  constexpr double infinity = std::numeric_limits<double>::infinity();
  const ActivationFn& function = options.function;
  if (options.from_output) return gradient_from_output(function, g, x);
  const double alpha = function.alpha;
  const double beta = function.beta;
  const auto sigmoid_slope = [](double u) { return sigmoid(u) * sigmoid(-u); };
  switch (function.kind) {
    case Activation::none: break;
    case Activation::relu: return x <= 0 ? 0 : g;
    case Activation::leaky_relu: return x > 0 ? g : g * alpha;
    case Activation::tanh: return g / std::pow(std::cosh(x), 2);
    case Activation::elu: return x > 0 ? g : g * alpha * std::exp(x);
    case Activation::square: return 2 * g * x;
    case Activation::abs: return g * ((x > 0 ? 1 : 0) - (x < 0 ? 1 : 0));
    case Activation::linear: return g * alpha;
    case Activation::softplus:
      return static_cast<float>(alpha * x) > beta ? g : g * sigmoid(alpha * x);
    case Activation::sigmoid: return g * sigmoid_slope(x);
    case Activation::clip:
      return (x <= alpha && alpha > -infinity) || (x >= beta && beta < infinity) ? 0 : g;
    case Activation::gelu:
      return g *
             gated_slope(x, std::erfc(-x / sqrt2) / 2, std::exp(-x * x / 2) * inv_sqrtpi / sqrt2);
    case Activation::gelu_tanh: {
      const double factor = 2 * sqrt2 * inv_sqrtpi;
      const double u = factor * (x + 0.044715 * x * x * x);
      return g * gated_slope(x, sigmoid(u),
                             gated(factor * (1 + 3 * 0.044715 * x * x), sigmoid_slope(u)));
    }
    case Activation::silu: return g * gated_slope(x, sigmoid(x), sigmoid_slope(x));
    case Activation::mish:
      return g * gated_slope(x, std::tanh(softplus(x)),
                             sigmoid(x) / std::pow(std::cosh(softplus(x)), 2));
    case Activation::hardswish: return x <= -3 ? 0 : x >= 3 ? g : g * (x / 3 + 0.5);
    case Activation::hardsigmoid: {
      // The corners are where float32 puts them, which by default is at 3 and -3.
      const float first = -function.beta / function.alpha;
      const float second = (1 - function.beta) / function.alpha;
      return x > std::min(first, second) && x < std::max(first, second) ? g * alpha : 0;
    }
    case Activation::sqrt:
    case Activation::exp:
    case Activation::reciprocal:
    case Activation::rsqrt:
      return gradient_from_output(function, g, reference_activation(function, x));
    case Activation::log: return g / x;
    case Activation::pow: return alpha == 0 ? 0 : g * alpha * power(x, alpha - 1);
    case Activation::neg: return -g;
    case Activation::erf: return g * 2 * inv_sqrtpi * std::exp(-x * x);
    case Activation::sin: return g * std::cos(x);
    case Activation::cos: return -g * std::sin(x);
    case Activation::round:
    case Activation::floor:
    case Activation::ceil: return 0;
  }
  return g;
}

}  // namespace ranvier::ops
