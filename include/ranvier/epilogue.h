#pragma once

#include <cstdint>
#include <limits>
#include <string_view>
#include <vector>

#include "ranvier/data_type.h"
#include "ranvier/names.h"

namespace ranvier {

enum class Activation : std::uint8_t {
  none,
  relu,
  leaky_relu,  ///< x if x > 0, else alpha x. Default alpha: 0.01.
  tanh,
  elu,  ///< x if x > 0, else alpha (exp(x) - 1). Default alpha: 1.
  square,
  abs,
  sqrt,
  linear,    ///< alpha x + beta. Defaults: 1 and 0.
  softplus,  ///< log(1 + exp(alpha x)) / alpha, or x where alpha x > beta. Defaults: 1 and 20.
  sigmoid,
  clip,  ///< min(max(x, alpha), beta). Defaults: no bounds.
  gelu,  ///< The exact form, with erf.
  gelu_tanh,
  silu,
  mish,
  hardswish,
  hardsigmoid,  ///< alpha x + beta, clipped to [0, 1]. Defaults: 1/6 and 1/2.
  exp,
  log,
  pow,    ///< x to the power alpha. Default alpha: 1.
  round,  ///< To the nearest integer, ties to even.
  neg,
  reciprocal,
  rsqrt,
  erf,
  sin,
  cos,
  floor,
  ceil,
};

template <>
struct Names<Activation> {
  static constexpr std::string_view values[] = {
      "none",      "relu",        "leaky_relu", "tanh", "elu",   "square",    "abs",  "sqrt",
      "linear",    "softplus",    "sigmoid",    "clip", "gelu",  "gelu_tanh", "silu", "mish",
      "hardswish", "hardsigmoid", "exp",        "log",  "pow",   "round",     "neg",  "reciprocal",
      "rsqrt",     "erf",         "sin",        "cos",  "floor", "ceil"};
};

/// An activation with its parameters: `Activation::relu`, or `{Activation::clip, 0, 6}`.
/// Parameters that are left out take PyTorch's defaults.
struct ActivationFn {
  Activation kind = Activation::none;
  float alpha = 0;
  float beta = 0;

  constexpr ActivationFn() = default;
  constexpr ActivationFn(Activation activation) : kind(activation) {
    constexpr float infinity = std::numeric_limits<float>::infinity();
    switch (kind) {
      case Activation::leaky_relu: alpha = 0.01F; break;
      case Activation::elu:
      case Activation::linear:
      case Activation::pow: alpha = 1; break;
      case Activation::softplus: *this = {kind, 1, 20}; break;
      case Activation::clip: *this = {kind, -infinity, infinity}; break;
      case Activation::hardsigmoid: *this = {kind, 1.0F / 6, 0.5F}; break;
      default: break;
    }
  }
  constexpr ActivationFn(Activation activation, float first) : ActivationFn(activation) {
    alpha = first;
  }
  constexpr ActivationFn(Activation activation, float first, float second)
      : kind(activation), alpha(first), beta(second) {}

  static void fields(auto& self, auto&& visit) {
    auto& [kind, alpha, beta] = self;
    visit("kind", kind);
    visit("alpha", alpha);
    visit("beta", beta);
  }
};

/// An int8 or uint8 `q` stands for `(q - zero_point) * scale`.
struct Quantization {
  DataType dtype = DataType::none;
  float scale = 1;
  std::int64_t zero_point = 0;

  constexpr bool present() const { return dtype != DataType::none; }
  bool operator==(const Quantization&) const = default;

  static void fields(auto& self, auto&& visit) {
    auto& [dtype, scale, zero_point] = self;
    visit("dtype", dtype);
    visit("scale", scale);
    visit("zero_point", zero_point);
  }
};

enum class StepKind : std::uint8_t { activation, add, mul, accumulate, quantize, dequantize };

template <>
struct Names<StepKind> {
  static constexpr std::string_view values[] = {"activation", "add",      "mul",
                                                "accumulate", "quantize", "dequantize"};
};

/// One step that is fused after an operator. Each `add` and `mul` takes one more input, which
/// broadcasts to the output's shape; those follow the operator's own inputs, in order.
struct Step {
  StepKind kind = StepKind::activation;
  ActivationFn activation{};
  float scale = 1;
  Quantization quantization{};

  static constexpr Step apply(ActivationFn function) { return {.activation = function}; }
  /// result + operand. An 8-bit operand needs its quantization.
  static constexpr Step add(Quantization of_operand = {}) {
    return {.kind = StepKind::add, .quantization = of_operand};
  }
  /// result * operand
  static constexpr Step mul(Quantization of_operand = {}) {
    return {.kind = StepKind::mul, .quantization = of_operand};
  }
  /// round(result / scale) + zero_point, with ties to even, held to the type's range. NaN gives the
  /// lowest value. As the last step, it gives the output its type.
  static constexpr Step quantize(Quantization to) {
    return {.kind = StepKind::quantize, .quantization = to};
  }
  /// (result - zero_point) * scale
  static constexpr Step dequantize(Quantization from) {
    return {.kind = StepKind::dequantize, .quantization = from};
  }
  /// result + factor * what the output held before the call
  static constexpr Step accumulate(float factor = 1) {
    return {.kind = StepKind::accumulate, .scale = factor};
  }

  constexpr bool takes_operand() const { return kind == StepKind::add || kind == StepKind::mul; }

  static void fields(auto& self, auto&& visit) {
    auto& [kind, activation, scale, quantization] = self;
    visit("kind", kind);
    visit("activation", activation);
    visit("scale", scale);
    visit("quantization", quantization);
  }
};

/// Steps that run in order on an operator's result, in float32, before it is stored.
using Epilogue = std::vector<Step>;

inline constexpr int max_epilogue_steps = 32;

}  // namespace ranvier
