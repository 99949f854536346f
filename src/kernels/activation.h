#pragma once

#include <cstdint>

#include "kernels/plane.h"
#include "ranvier/data_type.h"
#include "ranvier/epilogue.h"
#include "ranvier/isa.h"

namespace ranvier::kernels {

/// destination = f(source), in float32. Both column strides are 1. The two may be the same memory.
/// An element's bits do not depend on its place in the plane.
using ActivationKernel = void (*)(const Plane& plane, float alpha, float beta);

ActivationKernel activation_kernel(Isa isa, const ActivationFn& function);

/// The same for `count` 16-bit floats side by side, with the float32 kernel's results rounded.
using NarrowActivationKernel = void (*)(const void* source, void* destination, std::int64_t count,
                                        float alpha, float beta);

NarrowActivationKernel narrow_activation_kernel(Isa isa, DataType type,
                                                const ActivationFn& function);

}  // namespace ranvier::kernels
