#pragma once

// Convolutions, matrix products and attention.

#include "ranvier/calls/first_output.h"

namespace ranvier {

inline Tensor conv1d(const ConstView& input, const ConstView& weight, const ConstView& bias = {},
                     const ConvOptions& options = {}) {
  return detail::first_output(Operator::conv1d, options, {input, weight, bias});
}
inline Tensor conv2d(const ConstView& input, const ConstView& weight, const ConstView& bias = {},
                     const ConvOptions& options = {}) {
  return detail::first_output(Operator::conv2d, options, {input, weight, bias});
}
inline Tensor conv3d(const ConstView& input, const ConstView& weight, const ConstView& bias = {},
                     const ConvOptions& options = {}) {
  return detail::first_output(Operator::conv3d, options, {input, weight, bias});
}

inline Tensor conv_transpose1d(const ConstView& input, const ConstView& weight,
                               const ConstView& bias = {},
                               const ConvTransposeOptions& options = {}) {
  return detail::first_output(Operator::conv_transpose1d, options, {input, weight, bias});
}
inline Tensor conv_transpose2d(const ConstView& input, const ConstView& weight,
                               const ConstView& bias = {},
                               const ConvTransposeOptions& options = {}) {
  return detail::first_output(Operator::conv_transpose2d, options, {input, weight, bias});
}
inline Tensor conv_transpose3d(const ConstView& input, const ConstView& weight,
                               const ConstView& bias = {},
                               const ConvTransposeOptions& options = {}) {
  return detail::first_output(Operator::conv_transpose3d, options, {input, weight, bias});
}

inline Tensor linear(const ConstView& input, const ConstView& weight, const ConstView& bias = {},
                     const MatmulOptions& options = {}) {
  return detail::first_output(Operator::linear, options, {input, weight, bias});
}

inline Tensor weight_only_linear(const ConstView& input, const ConstView& weight,
                                 const ConstView& scales, const ConstView& zero_points = {},
                                 const ConstView& bias = {},
                                 const WeightOnlyOptions& options = {}) {
  return detail::first_output(Operator::weight_only_linear, options,
                              {input, weight, bias, scales, zero_points});
}

inline Tensor matmul(const ConstView& input, const ConstView& other,
                     const MatmulOptions& options = {}) {
  return detail::first_output(Operator::matmul, options, {input, other});
}

inline Tensor scaled_dot_product_attention(const ConstView& query, const ConstView& key,
                                           const ConstView& value, const ConstView& attn_mask = {},
                                           const AttentionOptions& options = {}) {
  return detail::first_output(Operator::scaled_dot_product_attention, options,
                              {query, key, value, attn_mask});
}

/// The gradients of the query, the key and the value.
inline std::vector<Tensor> scaled_dot_product_attention_backward(
    const ConstView& grad_output, const ConstView& query, const ConstView& key,
    const ConstView& value, const ConstView& attn_mask = {}, const AttentionOptions& options = {}) {
  return run(Operator::scaled_dot_product_attention_backward, options,
             {grad_output, query, key, value, attn_mask});
}

}  // namespace ranvier
