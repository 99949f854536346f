#pragma once

#include "ops/operator.h"

namespace ranvier::ops::quantize {

/// The dimension along which the scale or the zero point of a quantize or dequantize varies, or -1.
int scaled_dim(const Problem& problem);

Planner plan_blocked;
Planner plan_dynamic;

}  // namespace ranvier::ops::quantize
