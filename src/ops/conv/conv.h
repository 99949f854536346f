#pragma once

#include "ops/operator.h"

namespace ranvier::ops::conv {

extern const Family family;

/// Pixels are broadcast against panels of one group's filters.
Planner plan_direct;
/// Each lane is a channel with inputs of its own: for depthwise convolution and narrow groups.
Planner plan_lanewise;
Planner plan_reference;

}  // namespace ranvier::ops::conv
