#pragma once

#include <vector>

#include "ops/interpolate/taps.h"
#include "ops/operator.h"

namespace ranvier::ops {

Planner plan_separable;
Planner plan_repeated;

/// Blends the problem's first input into its output, along their last dimensions.
Offer plan_with_taps(const Problem& problem, std::vector<Taps> taps, const runtime::Cpu& cpu);

}  // namespace ranvier::ops
