#pragma once

#include "ops/conv/geometry.h"
#include "ops/operator.h"

namespace ranvier::ops::conv_transpose {

/// The three axes of a problem whose options and weights have been checked.
conv::TransposedAxes make_axes(const Problem& problem);

/// Each phase as a direct convolution on `tile`.
Offer offer_direct(const Problem& problem, const runtime::Cpu& cpu, const conv::Geometry& geometry,
                   const kernels::Tile& tile);

/// The same, with the phases along the width side by side as more filters, which fills the vectors
/// that a few filters would not.
Offer offer_stacked(const Problem& problem, const runtime::Cpu& cpu,
                    const conv::Geometry& geometry);

}  // namespace ranvier::ops::conv_transpose
