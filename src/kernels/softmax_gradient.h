#pragma once

#include "core/integer.h"
#include "ranvier/data_type.h"
#include "ranvier/isa.h"

namespace ranvier::kernels {

/// `result = output * (gradient - sum(gradient * output))` along each of some dense rows. Each lane
/// sums every fourth vector in float32. The result may be either input.
using SoftmaxGradient = void (*)(const void* gradient, const void* output, void* result, Index rows,
                                 Index length);

SoftmaxGradient softmax_gradient_kernel(Isa isa, DataType type);

}  // namespace ranvier::kernels
