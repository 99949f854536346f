#pragma once

#include "ops/norm/norm.h"

namespace ranvier::ops::norm {

/// What the gradient of a batch, instance or group norm asks for.
struct ChannelBackward {
  enum Input : std::uint8_t { grad_output, input, weight, mean, variance, bias, output };
  enum Output : std::uint8_t { grad_input, grad_weight, grad_bias };

  /// Checks the options against the input.
  explicit ChannelBackward(const Problem& problem);

  /// A group norm's are those of an instance norm in training.
  BatchNormBackwardOptions options;
  Problem forward;
  Norm norm;
  bool has_statistics;
  bool has_output;
  int grad_residual = Norm::none;
};

Planner plan_channel_backward;

}  // namespace ranvier::ops::norm
