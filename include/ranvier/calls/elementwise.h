#pragma once

// Operators that work element by element. Their inputs broadcast.

#include "ranvier/calls/first_output.h"

namespace ranvier {

inline Tensor activate(const ConstView& input, ActivationFn activation) {
  return detail::first_output(Operator::elementwise, ElementwiseOptions{.activation = activation},
                              {input});
}

inline Tensor add(const ConstView& input, const ConstView& other, const MapOptions& options = {}) {
  return detail::first_output(Operator::add, options, {input, other});
}
inline Tensor sub(const ConstView& input, const ConstView& other, const MapOptions& options = {}) {
  return detail::first_output(Operator::sub, options, {input, other});
}
inline Tensor mul(const ConstView& input, const ConstView& other, const MapOptions& options = {}) {
  return detail::first_output(Operator::mul, options, {input, other});
}
inline Tensor div(const ConstView& input, const ConstView& other, const MapOptions& options = {}) {
  return detail::first_output(Operator::div, options, {input, other});
}
inline Tensor remainder(const ConstView& input, const ConstView& other,
                        const MapOptions& options = {}) {
  return detail::first_output(Operator::remainder, options, {input, other});
}
inline Tensor fmod(const ConstView& input, const ConstView& other, const MapOptions& options = {}) {
  return detail::first_output(Operator::fmod, options, {input, other});
}
inline Tensor pow(const ConstView& input, const ConstView& other, const MapOptions& options = {}) {
  return detail::first_output(Operator::pow, options, {input, other});
}
inline Tensor minimum(const ConstView& input, const ConstView& other,
                      const MapOptions& options = {}) {
  return detail::first_output(Operator::minimum, options, {input, other});
}
inline Tensor maximum(const ConstView& input, const ConstView& other,
                      const MapOptions& options = {}) {
  return detail::first_output(Operator::maximum, options, {input, other});
}

inline Tensor eq(const ConstView& input, const ConstView& other) {
  return detail::first_output(Operator::eq, MapOptions{}, {input, other});
}
inline Tensor ne(const ConstView& input, const ConstView& other) {
  return detail::first_output(Operator::ne, MapOptions{}, {input, other});
}
inline Tensor lt(const ConstView& input, const ConstView& other) {
  return detail::first_output(Operator::lt, MapOptions{}, {input, other});
}
inline Tensor le(const ConstView& input, const ConstView& other) {
  return detail::first_output(Operator::le, MapOptions{}, {input, other});
}
inline Tensor gt(const ConstView& input, const ConstView& other) {
  return detail::first_output(Operator::gt, MapOptions{}, {input, other});
}
inline Tensor ge(const ConstView& input, const ConstView& other) {
  return detail::first_output(Operator::ge, MapOptions{}, {input, other});
}
inline Tensor logical_and(const ConstView& input, const ConstView& other) {
  return detail::first_output(Operator::logical_and, MapOptions{}, {input, other});
}
inline Tensor logical_or(const ConstView& input, const ConstView& other) {
  return detail::first_output(Operator::logical_or, MapOptions{}, {input, other});
}
inline Tensor logical_xor(const ConstView& input, const ConstView& other) {
  return detail::first_output(Operator::logical_xor, MapOptions{}, {input, other});
}

inline Tensor isnan(const ConstView& input) {
  return detail::first_output(Operator::isnan, MapOptions{}, {input});
}
inline Tensor isinf(const ConstView& input) {
  return detail::first_output(Operator::isinf, MapOptions{}, {input});
}
inline Tensor logical_not(const ConstView& input) {
  return detail::first_output(Operator::logical_not, MapOptions{}, {input});
}

inline Tensor prelu(const ConstView& input, const ConstView& weight,
                    const MapOptions& options = {}) {
  return detail::first_output(Operator::prelu, options, {input, weight});
}

inline Tensor where(const ConstView& condition, const ConstView& input, const ConstView& other,
                    const MapOptions& options = {}) {
  return detail::first_output(Operator::where, options, {condition, input, other});
}

inline Tensor scaled_sum(List<ConstView> tensors, const ScaledSumOptions& options = {}) {
  return detail::first_output(Operator::scaled_sum, options, tensors);
}

inline Tensor activation_backward(const ConstView& grad_output, const ConstView& input,
                                  const ActivationBackwardOptions& options) {
  return detail::first_output(Operator::activation_backward, options, {grad_output, input});
}

/// The gradients of the input and the weight.
inline std::vector<Tensor> prelu_backward(const ConstView& grad_output, const ConstView& input,
                                          const ConstView& weight) {
  return run(Operator::prelu_backward, MapOptions{}, {grad_output, input, weight});
}

}  // namespace ranvier
