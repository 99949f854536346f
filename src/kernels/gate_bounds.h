#pragma once

#include <limits>

#include "ranvier/epilogue.h"

namespace ranvier::kernels {

/// A gradient is zero where its value is at or beyond one of these. NaN stands for no bound.
struct GateBounds {
  float lower = std::numeric_limits<float>::quiet_NaN();
  float upper = std::numeric_limits<float>::quiet_NaN();

  /// Those of a relu or a clip. Any other function has none.
  static GateBounds of(const ActivationFn& function) {
    constexpr float infinity = std::numeric_limits<float>::infinity();
    GateBounds bounds;
    if (function.kind == Activation::relu) bounds.lower = 0;
    if (function.kind != Activation::clip) return bounds;
    if (function.alpha > -infinity) bounds.lower = function.alpha;
    if (function.beta < infinity) bounds.upper = function.beta;
    return bounds;
  }
};

}  // namespace ranvier::kernels
