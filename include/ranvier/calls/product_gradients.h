#pragma once

// The gradients of convolutions and matrix products.

#include <vector>

#include "ranvier/calls/first_output.h"

namespace ranvier {

inline Tensor conv_backward_data(const ConstView& grad_output, const ConstView& weight,
                                 const ConvBackwardOptions& options) {
  return detail::first_output(Operator::conv_backward_data, options, {grad_output, weight});
}

/// The weights' gradient, and the bias's if the options ask for it.
inline std::vector<Tensor> conv_backward_weights(const ConstView& grad_output,
                                                 const ConstView& input,
                                                 const ConvBackwardOptions& options) {
  return run(Operator::conv_backward_weights, options, {grad_output, input});
}

struct ProductGradients {
  Tensor input;
  Tensor weight;  ///< For a matmul, that of its second operand.
  Tensor bias;    ///< Only a linear has one.
};

/// For `linear` with (out, in) weights.
RANVIER_API ProductGradients linear_backward(const ConstView& grad_output, const ConstView& input,
                                             const ConstView& weight);

/// An operand that was broadcast gets the sum of its gradients.
RANVIER_API ProductGradients matmul_backward(const ConstView& grad_output, const ConstView& input,
                                             const ConstView& other);

}  // namespace ranvier
