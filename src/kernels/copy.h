#pragma once

#include "kernels/plane.h"
#include "ranvier/data_type.h"
#include "ranvier/epilogue.h"
#include "ranvier/isa.h"

namespace ranvier::kernels {

/// destination = source, on any strides. The two do not overlap, or are the same elements.
using CopyKernel = void (*)(const Stack& stack);

/// For any two types. Within one it keeps every bit, but a bool becomes 0 or 1. To int64 or int32,
/// a float drops its fraction and saturates, and NaN gives 0. To bool, all but zero is true.
CopyKernel copy_kernel(Isa isa, DataType source, DataType destination);

/// destination += scale * source, or destination *= source, in float32. The destination's column
/// stride is 1, and the source's is 1 or 0.
using CombineKernel = void (*)(const Plane& plane, float scale);

CombineKernel combine_kernel(Isa isa, StepKind kind);

/// The float32 lanes of the vectors that copies use.
int copy_lanes(Isa isa);

}  // namespace ranvier::kernels
