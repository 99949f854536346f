#pragma once

#include "kernels/winograd.h"
#include "ops/conv/geometry.h"

namespace ranvier::ops::conv {

/// The most weights in the rows and columns of a kernel.
inline constexpr Index max_plane_taps = 144;

/// Transforms part of the weights, from any layout and type, to (phases, points, steps, width). A
/// step of depth is one input channel of one slice of the kernel's depth axis.
void transform_filters(const Geometry& geometry, const kernels::Winograd& form, Isa isa,
                       const std::byte* weights, loops::Range filters, loops::Range steps,
                       Index width, Index point_stride, float* transformed);

}  // namespace ranvier::ops::conv
