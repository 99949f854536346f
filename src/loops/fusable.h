#pragma once

// What decides whether a kernel can do a step in its registers.

#include <optional>

#include "core/layout.h"
#include "kernels/finish.h"
#include "ranvier/epilogue.h"

namespace ranvier::loops {

inline std::optional<kernels::Finish> clamp_of(const Step& step) {
  if (step.kind != StepKind::activation) return std::nullopt;
  const ActivationFn& activation = step.activation;
  if (activation.kind == Activation::relu) return kernels::Finish{.clamps = true, .lower = 0};
  if (activation.kind == Activation::clip && activation.alpha <= activation.beta)
    return kernels::Finish{.clamps = true, .lower = activation.alpha, .upper = activation.beta};
  return std::nullopt;
}

/// Whether each element of `shape` has the same offset in both, the second of which has no blocks.
inline bool lies_alike(const Layout& operand, const Layout& output, const Dims& shape) {
  for (int dim = 0; dim < shape.size(); ++dim) {
    if (shape[dim] > 1 && operand.strides[dim] != output.strides[dim]) return false;
  }
  return !operand.blocked();
}

}  // namespace ranvier::loops
