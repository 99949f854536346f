#pragma once

// The operators that give gradients. Each takes the gradient of its forward operator's output
// first.

#include <cstdint>

#include "ranvier/options/images.h"
#include "ranvier/options/norms.h"
#include "ranvier/options/products.h"
#include "ranvier/options/sequences.h"

namespace ranvier {

/// For a gradient that does not read its forward operator's input, and so must be told its size.
template <class Forward>
struct BackwardOf {
  Forward forward{};
  PerAxis input_size{};  ///< One for each spatial axis.

  static void fields(auto& self, auto&& visit) {
    auto& [forward, input_size] = self;
    visit("forward", forward);
    visit("input_size", input_size);
  }
};

using PoolBackwardOptions = BackwardOf<PoolOptions>;
using AdaptivePoolBackwardOptions = BackwardOf<AdaptivePoolOptions>;
using InterpolateBackwardOptions = BackwardOf<InterpolateOptions>;

/// For the gradients of a convolution, whose own options the middle fields are.
struct ConvBackwardOptions {
  PerAxis kernel_size{};  ///< For the weights' gradient: one for each spatial axis.
  PerAxis input_size{};   ///< For the input's: the same.
  PerAxis stride = 1;
  Padding padding{};
  PerAxis dilation = 1;
  std::int64_t groups = 1;
  bool transposed = false;
  bool bias_gradient = false;  ///< Adds an output to the weights' gradient.
  Algorithm algorithm = Algorithm::automatic;

  static void fields(auto& self, auto&& visit) {
    auto& [kernel_size, input_size, stride, padding, dilation, groups, transposed, bias_gradient,
           algorithm] = self;
    visit("kernel_size", kernel_size);
    visit("input_size", input_size);
    visit("stride", stride);
    visit("padding", padding);
    visit("dilation", dilation);
    visit("groups", groups);
    visit("transposed", transposed);
    visit("bias_gradient", bias_gradient);
    visit("algorithm", algorithm);
  }
};

struct ActivationBackwardOptions {
  ActivationFn function{};
  /// The second input is the function's result, for those whose derivative follows from it.
  bool from_output = false;

  static void fields(auto& self, auto&& visit) {
    auto& [function, from_output] = self;
    visit("function", function);
    visit("from_output", from_output);
  }
};

/// For batch_norm and instance_norm. `mean` and `variance` are the statistics that the forward pass
/// used. In training they may be left out, and are then computed again.
struct BatchNormBackwardOptions {
  bool training = true;  ///< The statistics came from the input.
  double eps = 1e-5;
  /// A relu or a clip that followed the norm and its residual, if any. It is read from `output`, or
  /// if that is left out and there was no residual, computed again with `bias`.
  ActivationFn function{};
  bool parameter_gradients = true;  ///< Adds two outputs: `grad_weight` and `grad_bias`.
  bool residual_gradient = false;   ///< Adds a last output: the gradient before `function`.

  static void fields(auto& self, auto&& visit) {
    auto& [training, eps, function, parameter_gradients, residual_gradient] = self;
    visit("training", training);
    visit("eps", eps);
    visit("function", function);
    visit("parameter_gradients", parameter_gradients);
    visit("residual_gradient", residual_gradient);
  }
};

/// The statistics are computed again.
struct GroupNormBackwardOptions {
  std::int64_t num_groups = 1;
  double eps = 1e-5;
  bool parameter_gradients = true;  ///< Adds two outputs: `grad_weight` and `grad_bias`.

  static void fields(auto& self, auto&& visit) {
    auto& [num_groups, eps, parameter_gradients] = self;
    visit("num_groups", num_groups);
    visit("eps", eps);
    visit("parameter_gradients", parameter_gradients);
  }
};

struct EmbeddingBackwardOptions {
  std::int64_t num_weights = 0;
  std::int64_t padding_idx = -1;  ///< This row's gradient is zero.

  static void fields(auto& self, auto&& visit) {
    auto& [num_weights, padding_idx] = self;
    visit("num_weights", num_weights);
    visit("padding_idx", padding_idx);
  }
};

}  // namespace ranvier
