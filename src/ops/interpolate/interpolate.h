#pragma once

#include "ops/operator.h"

namespace ranvier::ops {

Planner plan_separable;
Planner plan_repeated;

}  // namespace ranvier::ops
