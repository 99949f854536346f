#pragma once

#include "ops/operator.h"

namespace ranvier::ops {

Planner plan_separable;

}  // namespace ranvier::ops
