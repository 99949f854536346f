#pragma once

// Products of int8 and uint8 tensors, and the ways into and out of those types.
//
// A product sums `(input - input zero point) * (weight - weight zero point)` exactly, and padding
// adds nothing. Without scales that int32 is the output. With them the output is float32:
// `sum * input scale * weight scale + bias`, through the epilogue. `Step::quantize` at its end
// makes the output 8-bit. An int32 bias is in the units of the sum.

#include <vector>

#include "ranvier/calls/first_output.h"

namespace ranvier {

/// Integers that stand for `(values - zero_point) * scale`. A scale is floating-point, and a zero
/// point has the values' type. Each has one element, or else one for each output channel of
/// weights, or the shape (..., rows, 1) for the input of a matmul or linear.
struct Quantized {
  ConstView values;
  ConstView scale{};
  ConstView zero_point{};
};

namespace detail {
inline Tensor quantized_product(Operator op, const Options& options, const Quantized& input,
                                const Quantized& weight, const ConstView& bias) {
  return first_output(op, options,
                      {input.values, weight.values, bias, input.scale, input.zero_point,
                       weight.scale, weight.zero_point});
}
}  // namespace detail

inline Tensor quantized_conv1d(const Quantized& input, const Quantized& weight,
                               const ConstView& bias = {}, const ConvOptions& options = {}) {
  return detail::quantized_product(Operator::quantized_conv1d, options, input, weight, bias);
}
inline Tensor quantized_conv2d(const Quantized& input, const Quantized& weight,
                               const ConstView& bias = {}, const ConvOptions& options = {}) {
  return detail::quantized_product(Operator::quantized_conv2d, options, input, weight, bias);
}
inline Tensor quantized_conv3d(const Quantized& input, const Quantized& weight,
                               const ConstView& bias = {}, const ConvOptions& options = {}) {
  return detail::quantized_product(Operator::quantized_conv3d, options, input, weight, bias);
}

inline Tensor quantized_conv_transpose1d(const Quantized& input, const Quantized& weight,
                                         const ConstView& bias = {},
                                         const ConvTransposeOptions& options = {}) {
  return detail::quantized_product(Operator::quantized_conv_transpose1d, options, input, weight,
                                   bias);
}
inline Tensor quantized_conv_transpose2d(const Quantized& input, const Quantized& weight,
                                         const ConstView& bias = {},
                                         const ConvTransposeOptions& options = {}) {
  return detail::quantized_product(Operator::quantized_conv_transpose2d, options, input, weight,
                                   bias);
}
inline Tensor quantized_conv_transpose3d(const Quantized& input, const Quantized& weight,
                                         const ConstView& bias = {},
                                         const ConvTransposeOptions& options = {}) {
  return detail::quantized_product(Operator::quantized_conv_transpose3d, options, input, weight,
                                   bias);
}

inline Tensor quantized_linear(const Quantized& input, const Quantized& weight,
                               const ConstView& bias = {}, const MatmulOptions& options = {}) {
  return detail::quantized_product(Operator::quantized_linear, options, input, weight, bias);
}
inline Tensor quantized_matmul(const Quantized& input, const Quantized& other,
                               const ConstView& bias = {}, const MatmulOptions& options = {}) {
  return detail::quantized_product(Operator::quantized_matmul, options, input, other, bias);
}

inline Tensor quantize(const ConstView& input, const ConstView& scale,
                       const ConstView& zero_point = {}, const QuantizeOptions& options = {}) {
  return detail::first_output(Operator::quantize, options, {input, scale, zero_point});
}
inline Tensor dequantize(const ConstView& input, const ConstView& scale,
                         const ConstView& zero_point = {}, const QuantizeOptions& options = {}) {
  return detail::first_output(Operator::dequantize, options, {input, scale, zero_point});
}
/// The values, their scale and their zero point.
inline std::vector<Tensor> quantize_dynamic(const ConstView& input,
                                            const DynamicQuantizeOptions& options = {}) {
  return run(Operator::quantize_dynamic, options, {input});
}

}  // namespace ranvier
