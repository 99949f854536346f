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

}  // namespace ranvier::ops
