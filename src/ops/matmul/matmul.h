#pragma once

#include "ops/operator.h"

namespace ranvier::ops::matmul {

extern const Family matmul_family;
extern const Family linear_family;

/// The first operand is broadcast against panels of the second.
Planner plan_tiled;
/// The other way round, which needs no packing of (out, in) weights.
Planner plan_tiled_swapped;
Planner plan_reference;

}  // namespace ranvier::ops::matmul
