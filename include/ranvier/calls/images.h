#pragma once

// Pooling and resampling.

#include "ranvier/calls/first_output.h"

namespace ranvier {

inline Tensor max_pool1d(const ConstView& input, const PoolOptions& options = {}) {
  return detail::first_output(Operator::max_pool1d, options, {input});
}
inline Tensor max_pool2d(const ConstView& input, const PoolOptions& options = {}) {
  return detail::first_output(Operator::max_pool2d, options, {input});
}
inline Tensor max_pool3d(const ConstView& input, const PoolOptions& options = {}) {
  return detail::first_output(Operator::max_pool3d, options, {input});
}
inline Tensor avg_pool1d(const ConstView& input, const PoolOptions& options = {}) {
  return detail::first_output(Operator::avg_pool1d, options, {input});
}
inline Tensor avg_pool2d(const ConstView& input, const PoolOptions& options = {}) {
  return detail::first_output(Operator::avg_pool2d, options, {input});
}
inline Tensor avg_pool3d(const ConstView& input, const PoolOptions& options = {}) {
  return detail::first_output(Operator::avg_pool3d, options, {input});
}

// Adaptive pooling with no options is global pooling.
inline Tensor adaptive_max_pool1d(const ConstView& input, const AdaptivePoolOptions& options = {}) {
  return detail::first_output(Operator::adaptive_max_pool1d, options, {input});
}
inline Tensor adaptive_max_pool2d(const ConstView& input, const AdaptivePoolOptions& options = {}) {
  return detail::first_output(Operator::adaptive_max_pool2d, options, {input});
}
inline Tensor adaptive_max_pool3d(const ConstView& input, const AdaptivePoolOptions& options = {}) {
  return detail::first_output(Operator::adaptive_max_pool3d, options, {input});
}
inline Tensor adaptive_avg_pool1d(const ConstView& input, const AdaptivePoolOptions& options = {}) {
  return detail::first_output(Operator::adaptive_avg_pool1d, options, {input});
}
inline Tensor adaptive_avg_pool2d(const ConstView& input, const AdaptivePoolOptions& options = {}) {
  return detail::first_output(Operator::adaptive_avg_pool2d, options, {input});
}
inline Tensor adaptive_avg_pool3d(const ConstView& input, const AdaptivePoolOptions& options = {}) {
  return detail::first_output(Operator::adaptive_avg_pool3d, options, {input});
}

inline Tensor interpolate(const ConstView& input, const InterpolateOptions& options) {
  return detail::first_output(Operator::interpolate, options, {input});
}

// A gradient is told the forward options and the size of the forward input.
inline Tensor max_pool_backward(const ConstView& grad_output, const ConstView& indices,
                                const PoolBackwardOptions& options) {
  return detail::first_output(Operator::max_pool_backward, options, {grad_output, indices});
}
inline Tensor adaptive_max_pool_backward(const ConstView& grad_output, const ConstView& indices,
                                         const AdaptivePoolBackwardOptions& options) {
  return detail::first_output(Operator::adaptive_max_pool_backward, options,
                              {grad_output, indices});
}
inline Tensor avg_pool_backward(const ConstView& grad_output, const PoolBackwardOptions& options) {
  return detail::first_output(Operator::avg_pool_backward, options, {grad_output});
}
inline Tensor adaptive_avg_pool_backward(const ConstView& grad_output,
                                         const AdaptivePoolBackwardOptions& options) {
  return detail::first_output(Operator::adaptive_avg_pool_backward, options, {grad_output});
}
inline Tensor interpolate_backward(const ConstView& grad_output,
                                   const InterpolateBackwardOptions& options) {
  return detail::first_output(Operator::interpolate_backward, options, {grad_output});
}

}  // namespace ranvier
