#pragma once

#include "ops/operator.h"

namespace ranvier::ops {

/// Any steps whose result is not int64, by the `Finisher`.
Planner plan_step_passes;

/// From 8 bits to 8 bits. Both give the same bits as the passes do.
Planner plan_byte_table;
Planner plan_byte_arithmetic;

}  // namespace ranvier::ops
