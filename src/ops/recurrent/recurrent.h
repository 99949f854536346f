#pragma once

#include "ops/operator.h"

namespace ranvier::ops::recurrent {

Planner plan_tiled;
Planner plan_dots;
Planner plan_reference;

}  // namespace ranvier::ops::recurrent
