#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "ranvier/calls/quantized.h"
#include "ranvier/export.h"
#include "ranvier/list.h"
#include "ranvier/plan.h"

namespace ranvier {

/// A convolution or a product with its own packed copy of the weights and bias. It takes any batch
/// and image size, from any number of threads at once. Copies of a layer share that memory.
/// It lives where its weights do. Making one on a GPU waits until that GPU is idle.
class RANVIER_API Layer {
 public:
  /// `parameters` are the operator's inputs after the bias, such as the scales of integer weights.
  /// A quantized product that is given no scale for its input, but one for its weights, takes the
  /// input's scale and zero point with each call, as its first two operands.
  Layer(Operator op, const Options& options, const ConstView& weight, const ConstView& bias = {},
        List<ConstView> parameters = {});

  /// `operands` are those of the epilogue.
  void operator()(const ConstView& input, const View& output, List<ConstView> operands = {},
                  const Resources& resources = {}) const;
  /// The same, into a new tensor.
  Tensor apply(const ConstView& input, List<ConstView> operands = {},
               const Resources& resources = {}) const;
  Tensor operator()(const ConstView& input) const { return apply(input); }

  /// The output that the layer would make for this input.
  TensorDesc output_desc(const TensorDesc& input, List<TensorDesc> operands = {}) const;
  /// The plan that it uses for these tensors: to ask for its candidate or its scratch size.
  Plan plan(const TensorDesc& input, const TensorDesc& output,
            List<TensorDesc> operands = {}) const;
  /// The memory that it holds now. This grows when a size first needs a derived form.
  std::size_t bytes() const;
  /// Row-major copies of its weights, bias and parameters, which make the same layer on any CPU.
  /// Weights that `precision` let it round stay rounded, and on a CPU a bias of floats is float32.
  std::vector<Tensor> tensors() const;

 private:
  class State;
  std::shared_ptr<State> state_;
};

template <Operator Op, class OptionsType>
class TypedLayer : public Layer {
 public:
  explicit TypedLayer(const ConstView& weight, const ConstView& bias = {},
                      const OptionsType& options = {})
      : Layer(Op, options, weight, bias) {}
};

using Conv1d = TypedLayer<Operator::conv1d, ConvOptions>;
using Conv2d = TypedLayer<Operator::conv2d, ConvOptions>;
using Conv3d = TypedLayer<Operator::conv3d, ConvOptions>;
using ConvTranspose1d = TypedLayer<Operator::conv_transpose1d, ConvTransposeOptions>;
using ConvTranspose2d = TypedLayer<Operator::conv_transpose2d, ConvTransposeOptions>;
using ConvTranspose3d = TypedLayer<Operator::conv_transpose3d, ConvTransposeOptions>;
using Linear = TypedLayer<Operator::linear, MatmulOptions>;

class WeightOnlyLinear : public Layer {
 public:
  WeightOnlyLinear(const ConstView& weight, const ConstView& scales,
                   const ConstView& zero_points = {}, const ConstView& bias = {},
                   const WeightOnlyOptions& options = {})
      : Layer(Operator::weight_only_linear, options, weight, bias, {scales, zero_points}) {}
};

/// Without `input_scale`, each call brings the input's: `layer(x, y, {scale, zero_point})`.
template <Operator Op, class OptionsType>
class QuantizedLayer : public Layer {
 public:
  explicit QuantizedLayer(const Quantized& weight, const ConstView& bias = {},
                          const OptionsType& options = {}, const ConstView& input_scale = {},
                          const ConstView& input_zero_point = {})
      : Layer(Op, options, weight.values, bias,
              {input_scale, input_zero_point, weight.scale, weight.zero_point}) {}
};

using QuantizedConv1d = QuantizedLayer<Operator::quantized_conv1d, ConvOptions>;
using QuantizedConv2d = QuantizedLayer<Operator::quantized_conv2d, ConvOptions>;
using QuantizedConv3d = QuantizedLayer<Operator::quantized_conv3d, ConvOptions>;
using QuantizedConvTranspose1d =
    QuantizedLayer<Operator::quantized_conv_transpose1d, ConvTransposeOptions>;
using QuantizedConvTranspose2d =
    QuantizedLayer<Operator::quantized_conv_transpose2d, ConvTransposeOptions>;
using QuantizedConvTranspose3d =
    QuantizedLayer<Operator::quantized_conv_transpose3d, ConvTransposeOptions>;
using QuantizedLinear = QuantizedLayer<Operator::quantized_linear, MatmulOptions>;

}  // namespace ranvier
