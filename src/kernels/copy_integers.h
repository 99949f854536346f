#pragma once

#include "kernels/copy.h"

namespace ranvier::kernels {

/// The part of `copy_kernel` for pairs of types that include an integer or bool.
CopyKernel integer_copy_kernel(Isa isa, DataType source, DataType destination);

}  // namespace ranvier::kernels
