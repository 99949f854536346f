#pragma once

// Norms. To add a skip input first, or to get new running statistics, call `run`.

#include "ranvier/calls/first_output.h"

namespace ranvier {

inline Tensor layer_norm(const ConstView& input, const ConstView& weight = {},
                         const ConstView& bias = {}, const LayerNormOptions& options = {}) {
  return detail::first_output(Operator::layer_norm, options, {input, weight, bias});
}

inline Tensor rms_norm(const ConstView& input, const ConstView& weight = {},
                       const LayerNormOptions& options = {}) {
  return detail::first_output(Operator::rms_norm, options, {input, weight});
}

/// The gradients of the input, the weight and the bias.
inline std::vector<Tensor> layer_norm_backward(const ConstView& grad_output, const ConstView& input,
                                               const ConstView& weight = {},
                                               const NormBackwardOptions& options = {}) {
  return run(Operator::layer_norm_backward, options, {grad_output, input, weight});
}
inline std::vector<Tensor> rms_norm_backward(const ConstView& grad_output, const ConstView& input,
                                             const ConstView& weight = {},
                                             const NormBackwardOptions& options = {}) {
  return run(Operator::rms_norm_backward, options, {grad_output, input, weight});
}

inline Tensor group_norm(const ConstView& input, const ConstView& weight, const ConstView& bias,
                         const GroupNormOptions& options) {
  return detail::first_output(Operator::group_norm, options, {input, weight, bias});
}

inline Tensor batch_norm(const ConstView& input, const ConstView& running_mean,
                         const ConstView& running_var, const ConstView& weight = {},
                         const ConstView& bias = {}, const BatchNormOptions& options = {}) {
  return detail::first_output(Operator::batch_norm, options,
                              {input, running_mean, running_var, weight, bias});
}

inline Tensor instance_norm(const ConstView& input, const ConstView& running_mean = {},
                            const ConstView& running_var = {}, const ConstView& weight = {},
                            const ConstView& bias = {}, const InstanceNormOptions& options = {}) {
  return detail::first_output(Operator::instance_norm, options,
                              {input, running_mean, running_var, weight, bias});
}

inline Tensor local_response_norm(const ConstView& input, const LocalResponseNormOptions& options) {
  return detail::first_output(Operator::local_response_norm, options, {input});
}

/// `mean` and `variance` are those that the forward pass used. See the options for the rest.
inline std::vector<Tensor> batch_norm_backward(const ConstView& grad_output, const ConstView& input,
                                               const ConstView& weight = {},
                                               const ConstView& mean = {},
                                               const ConstView& variance = {},
                                               const BatchNormBackwardOptions& options = {},
                                               const ConstView& bias = {},
                                               const ConstView& output = {}) {
  return run(Operator::batch_norm_backward, options,
             {grad_output, input, weight, mean, variance, bias, output});
}
inline std::vector<Tensor> instance_norm_backward(
    const ConstView& grad_output, const ConstView& input, const ConstView& weight = {},
    const ConstView& mean = {}, const ConstView& variance = {},
    const BatchNormBackwardOptions& options = {}, const ConstView& bias = {},
    const ConstView& output = {}) {
  return run(Operator::instance_norm_backward, options,
             {grad_output, input, weight, mean, variance, bias, output});
}

inline std::vector<Tensor> group_norm_backward(const ConstView& grad_output, const ConstView& input,
                                               const ConstView& weight,
                                               const GroupNormBackwardOptions& options) {
  return run(Operator::group_norm_backward, options, {grad_output, input, weight});
}

inline Tensor local_response_norm_backward(const ConstView& grad_output, const ConstView& input,
                                           const LocalResponseNormOptions& options) {
  return detail::first_output(Operator::local_response_norm_backward, options,
                              {grad_output, input});
}

}  // namespace ranvier
