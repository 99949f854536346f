#pragma once

#include "kernels/plane.h"
#include "ranvier/epilogue.h"
#include "ranvier/settings.h"

namespace ranvier::kernels {

/// destination = f(source), in float32. Both column strides are 1. The two may be the same memory.
/// An element's bits do not depend on its place in the plane.
using ActivationKernel = void (*)(const Plane& plane, float alpha, float beta);

ActivationKernel activation_kernel(Isa isa, const ActivationFn& function);

}  // namespace ranvier::kernels
