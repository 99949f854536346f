#pragma once

// The gradients of pooling.

#include "ops/operator.h"

namespace ranvier::ops::pool {

inline constexpr int indices_input = 1;

/// The problem whose gradient this is. It checks the options and `grad_output`.
Problem forward_of(const Problem& problem);

Planner plan_scattered;
Planner plan_scattered_reference;
Planner plan_repeated_mean;

}  // namespace ranvier::ops::pool
