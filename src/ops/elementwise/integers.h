#pragma once

// Elementwise problems that take int64 to int64.

#include "ops/operator.h"

namespace ranvier::ops {

/// Whether each of the steps gives an integer for every integer.
bool keeps_integers(const Options& options);

Planner plan_integer_steps;
Planner plan_integer_reference;

}  // namespace ranvier::ops
