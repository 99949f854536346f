#pragma once

// Max and average pooling, with sliding or adaptive windows, in 1, 2 and 3 dimensions.

#include "ops/operator.h"

namespace ranvier::ops::pool {

inline constexpr std::string_view only_padding = "a window may hold nothing but padding";

Planner plan_tiled;
Planner plan_widened;
Planner plan_bytes;
Planner plan_reference;

}  // namespace ranvier::ops::pool
