#pragma once

#include "ops/operator.h"

namespace ranvier::ops::reorder {

extern const Family family;

Planner plan_blocked;
Planner plan_reference;

}  // namespace ranvier::ops::reorder
