#pragma once

#include "ops/operator.h"
#include "ops/recurrent/geometry.h"

namespace ranvier::ops::recurrent {

/// The gradients of the forward outputs come first among the inputs, in their places. The forward
/// inputs follow.
inline constexpr int first_forward_input = 3;

/// A checked problem of rnn_backward, gru_backward or lstm_backward.
struct Backward {
  explicit Backward(const Problem& problem);

  /// Where the gradient of a forward input is among the outputs.
  int output_place(int forward_place) const {
    return forward_place - (forward_place > memory_place && g.kind != kernels::Cell::lstm ? 1 : 0);
  }
  int param_place(Index cell, Param param) const { return first_param + g.position(cell, param); }

  Problem forward;
  Geometry g;
};

Planner plan_taped;
Planner plan_backward_reference;

}  // namespace ranvier::ops::recurrent
