#pragma once

#include "ops/operator.h"

namespace ranvier::ops::conv {

extern const Family family;

/// Pixels are broadcast against panels of one group's filters.
Planner plan_direct;
/// Each lane is a channel with inputs of its own: for depthwise convolution and narrow groups.
Planner plan_lanewise;
/// Winograd, with tiles of 2 or 4 outputs a side. The smaller has less to read of the weights.
Planner plan_winograd_2;
Planner plan_winograd_4;
Planner plan_reference;

}  // namespace ranvier::ops::conv
