#pragma once

// One call for each operator, with PyTorch's meaning. Each returns a new tensor. To write into
// your own, to give an epilogue its operands or to get pooling's indices, call `run`.

#include <utility>

#include "ranvier/plan.h"

namespace ranvier {

namespace detail {

inline Tensor first_output(Operator op, const Options& options, List<ConstView> inputs) {
  return std::move(run(op, options, inputs).front());
}

template <Operator Op, class OptionsType>
struct WeightedCall {
  Tensor operator()(const ConstView& input, const ConstView& weight, const ConstView& bias = {},
                    const OptionsType& options = {}) const {
    return first_output(Op, options, {input, weight, bias});
  }
};

template <Operator Op, class OptionsType>
struct UnaryCall {
  Tensor operator()(const ConstView& input, const OptionsType& options = {}) const {
    return first_output(Op, options, {input});
  }
};

}  // namespace detail

// Called as conv2d(input, weight, bias = {}, options = {}).
inline constexpr detail::WeightedCall<Operator::conv1d, ConvOptions> conv1d;
inline constexpr detail::WeightedCall<Operator::conv2d, ConvOptions> conv2d;
inline constexpr detail::WeightedCall<Operator::conv3d, ConvOptions> conv3d;
inline constexpr detail::WeightedCall<Operator::linear, MatmulOptions> linear;

// Called as max_pool2d(input, options). Adaptive pooling with no options is global pooling.
inline constexpr detail::UnaryCall<Operator::max_pool1d, PoolOptions> max_pool1d;
inline constexpr detail::UnaryCall<Operator::max_pool2d, PoolOptions> max_pool2d;
inline constexpr detail::UnaryCall<Operator::max_pool3d, PoolOptions> max_pool3d;
inline constexpr detail::UnaryCall<Operator::avg_pool1d, PoolOptions> avg_pool1d;
inline constexpr detail::UnaryCall<Operator::avg_pool2d, PoolOptions> avg_pool2d;
inline constexpr detail::UnaryCall<Operator::avg_pool3d, PoolOptions> avg_pool3d;
inline constexpr detail::UnaryCall<Operator::adaptive_max_pool1d, AdaptivePoolOptions>
    adaptive_max_pool1d;
inline constexpr detail::UnaryCall<Operator::adaptive_max_pool2d, AdaptivePoolOptions>
    adaptive_max_pool2d;
inline constexpr detail::UnaryCall<Operator::adaptive_max_pool3d, AdaptivePoolOptions>
    adaptive_max_pool3d;
inline constexpr detail::UnaryCall<Operator::adaptive_avg_pool1d, AdaptivePoolOptions>
    adaptive_avg_pool1d;
inline constexpr detail::UnaryCall<Operator::adaptive_avg_pool2d, AdaptivePoolOptions>
    adaptive_avg_pool2d;
inline constexpr detail::UnaryCall<Operator::adaptive_avg_pool3d, AdaptivePoolOptions>
    adaptive_avg_pool3d;

inline Tensor matmul(const ConstView& input, const ConstView& other,
                     const MatmulOptions& options = {}) {
  return detail::first_output(Operator::matmul, options, {input, other});
}

inline Tensor activate(const ConstView& input, ActivationFn activation) {
  return detail::first_output(Operator::elementwise, ElementwiseOptions{.activation = activation},
                              {input});
}

/// Copies between any two layouts, and between float32 and bfloat16. Block padding becomes zero.
inline void reorder(const ConstView& input, const View& output) {
  run(Operator::reorder, ReorderOptions{}, {input}, {output});
}

inline Tensor reorder(const ConstView& input, const TensorDesc& output_desc) {
  Tensor output(output_desc);
  reorder(input, output);
  return output;
}

}  // namespace ranvier
