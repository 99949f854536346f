#pragma once

#include <span>
#include <string>

#include "core/function_ref.h"
#include "ranvier/tensor_desc.h"

namespace ranvier::ops::map {

/// A dense tensor of the shape that `inputs` broadcast to, laid out as PyTorch would: dimensions
/// are ordered by the first input that has strides for them. `name(i)` names an input in an error.
TensorDesc broadcast_output(DataType type, std::span<const TensorDesc> inputs,
                            FunctionRef<std::string(int)> name);

}  // namespace ranvier::ops::map
