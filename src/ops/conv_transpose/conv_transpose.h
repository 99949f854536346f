#pragma once

#include "ops/conv/geometry.h"
#include "ops/operator.h"

namespace ranvier::ops::conv_transpose {

/// Each phase as a direct convolution on `tile`.
Offer offer_direct(const Problem& problem, const runtime::Cpu& cpu, const conv::Geometry& geometry,
                   const kernels::Tile& tile);

}  // namespace ranvier::ops::conv_transpose
