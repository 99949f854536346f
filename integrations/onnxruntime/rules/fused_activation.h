#pragma once

#include "source.h"

namespace ranvier::onnx {

/// The attribute `activation` of a node that the runtime's optimizer has fused.
inline ActivationFn fused_activation(Source& source, const Floats& parameters) {
  using enum Activation;
  constexpr Activation kinds[] = {none, relu, tanh, sigmoid, leaky_relu, clip, hardsigmoid};
  const Activation kind = kinds[source.choice(
      "activation", {"", "Relu", "Tanh", "Sigmoid", "LeakyRelu", "Clip", "HardSigmoid"})];
  const std::size_t needed = kind == leaky_relu ? 1 : kind == clip || kind == hardsigmoid ? 2 : 0;
  source.require(parameters.size() == needed, "its activation has ", parameters.size(),
                 " parameters");
  return needed == 0 ? kind
                     : ActivationFn(kind, parameters.front(), needed == 2 ? parameters.back() : 0);
}

}  // namespace ranvier::onnx
