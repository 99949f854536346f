#pragma once

// Operators that combine the elements along some dimensions.

#include "ranvier/calls/first_output.h"

namespace ranvier {

inline Tensor softmax(const ConstView& input, const SoftmaxOptions& options = {}) {
  return detail::first_output(Operator::softmax, options, {input});
}
inline Tensor log_softmax(const ConstView& input, const SoftmaxOptions& options = {}) {
  return detail::first_output(Operator::log_softmax, options, {input});
}

inline Tensor cumsum(const ConstView& input, const DimOptions& options) {
  return detail::first_output(Operator::cumsum, options, {input});
}

inline Tensor sum(const ConstView& input, const ReduceOptions& options = {}) {
  return detail::first_output(Operator::sum, options, {input});
}
inline Tensor mean(const ConstView& input, const ReduceOptions& options = {}) {
  return detail::first_output(Operator::mean, options, {input});
}
inline Tensor prod(const ConstView& input, const ReduceOptions& options = {}) {
  return detail::first_output(Operator::prod, options, {input});
}
inline Tensor amin(const ConstView& input, const ReduceOptions& options = {}) {
  return detail::first_output(Operator::amin, options, {input});
}
inline Tensor amax(const ConstView& input, const ReduceOptions& options = {}) {
  return detail::first_output(Operator::amax, options, {input});
}
inline Tensor argmin(const ConstView& input, const ReduceOptions& options = {}) {
  return detail::first_output(Operator::argmin, options, {input});
}
inline Tensor argmax(const ConstView& input, const ReduceOptions& options = {}) {
  return detail::first_output(Operator::argmax, options, {input});
}
inline Tensor vector_norm(const ConstView& input, const ReduceOptions& options = {}) {
  return detail::first_output(Operator::vector_norm, options, {input});
}
inline Tensor any(const ConstView& input, const ReduceOptions& options = {}) {
  return detail::first_output(Operator::any, options, {input});
}
inline Tensor all(const ConstView& input, const ReduceOptions& options = {}) {
  return detail::first_output(Operator::all, options, {input});
}

inline Tensor softmax_backward(const ConstView& grad_output, const ConstView& output,
                               const SoftmaxOptions& options = {}) {
  return detail::first_output(Operator::softmax_backward, options, {grad_output, output});
}
inline Tensor log_softmax_backward(const ConstView& grad_output, const ConstView& output,
                                   const SoftmaxOptions& options = {}) {
  return detail::first_output(Operator::log_softmax_backward, options, {grad_output, output});
}

}  // namespace ranvier
