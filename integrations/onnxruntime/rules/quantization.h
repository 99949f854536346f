#pragma once

// A quantized operator is spelled as dequantize, its float operator and quantize. The graph finds
// the integer kernels for that form.

#include "source.h"

namespace ranvier::onnx {

/// No sum of this many products of 8-bit differences leaves int32.
inline constexpr Index max_integer_depth = INT32_MAX / (255 * 255);

/// The input `first` as floats. Its scale and its zero point follow it, and vary along `axis` if
/// they are vectors.
Value dequantized(Emitter& e, int first, Index axis = 1);

/// `value` as `type`, by the input `scale` and the zero point that follows it.
Value quantized(Emitter& e, Value value, int scale, DataType type, Index axis = 1);

/// What an int32 input stands for, in the units of the product of two scales. It may be left out.
Value integer_bias(Emitter& e, int bias, int input_scale, int weight_scale);

/// A rule's second half for one float input, on the first input and with the output quantized.
Emit between_quantizations(const Source& source, Emit emit);

}  // namespace ranvier::onnx
