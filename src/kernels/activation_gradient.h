#pragma once

#include "core/integer.h"
#include "ranvier/data_type.h"
#include "ranvier/epilogue.h"
#include "ranvier/isa.h"

namespace ranvier::kernels {

/// An activation's gradient: factor formula(g, first(x), alpha, beta).
struct ActivationGradient {
  struct Constants {
    float factor = 1;
    float alpha = 0;
    float beta = 0;
  };
  /// For `count` elements side by side. The result may be either operand.
  using Kernel = void (*)(const void* gradient, const void* values, void* result, Index count,
                          Constants constants);

  Kernel of_float32;
  Kernel of_bfloat16;  ///< Only the commonest functions have one.
  Constants constants{};
  ActivationFn first{};  ///< The caller applies it to the values.
};

ActivationGradient activation_gradient(Isa isa, const ActivationFn& function, bool from_output);

}  // namespace ranvier::kernels
