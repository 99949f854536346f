#pragma once

#include "ops/norm/norm.h"

namespace ranvier::ops::norm {

/// What layer_norm_backward or rms_norm_backward asks for.
struct Backward {
  enum Input : std::uint8_t { grad_output, input, weight, skip, grad_sum };
  enum Output : std::uint8_t { grad_input, grad_weight, grad_bias };

  /// Checks the options against the input.
  explicit Backward(const Problem& problem);

  /// The norm itself, without a bias.
  Problem forward;
  Norm norm;
  bool parameter_gradients;
};

Planner plan_tiled_backward;

}  // namespace ranvier::ops::norm
