#pragma once

#include "ops/operator.h"

namespace ranvier::ops::elementwise {

extern const Family family;

Planner plan_blocked;
Planner plan_reference;

}  // namespace ranvier::ops::elementwise
