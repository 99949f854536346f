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

}  // namespace ranvier
