#pragma once

#include "ops/operator.h"

namespace ranvier::backends::xsmm {

/// One kernel call for each matrix, on the operands where they lie.
ops::Planner plan_small;
/// The batch-reduce kernel, as the tile of Ranvier's blocked product and of its direct convolution.
ops::Planner plan_tiled;
ops::Planner plan_direct;

}  // namespace ranvier::backends::xsmm
