// Graphs with quantize and dequantize, against the same calls made one by one.

#include <algorithm>
#include <cmath>
#include <functional>
#include <string>

#include "support/samples.h"

namespace ranvier::test::graph_quantized_test {
namespace {

using enum Operator;
using Names = std::vector<std::string>;

constexpr Quantization coarse{DataType::uint8, 0.0371F, 121};
constexpr Quantization fine{DataType::int8, 0.0213F, -7};

/// Computes each value by itself, and records how a graph makes it.
class Script {
 public:
  int input(DataType type, const Dims& shape) {
    inputs_.push_back(drawn(type, shape));
    return record(inputs_.back(), [place = inputs_.size() - 1](auto&, auto inputs, auto&) {
      return inputs[place];
    });
  }

  int constant(DataType type, const Dims& shape) { return constant(drawn(type, shape)); }

  int call(Operator op, const Options& options, const std::vector<int>& inputs) {
    std::vector<ConstView> views;
    views.reserve(inputs.size());
    for (const int each : inputs) views.push_back(tensors_[each]);
    return record(run(op, options, views)[0], [=](GraphBuilder& builder, auto, auto& values) {
      std::vector<Value> operands;
      operands.reserve(inputs.size());
      for (const int each : inputs) operands.push_back(values[each]);
      return builder.call(op, options, operands);
    });
  }

  int apply(ActivationFn function, int x) {
    return call(elementwise, ElementwiseOptions{.activation = function}, {x});
  }

  /// `op` is quantize or dequantize.
  int convert(Operator op, int x, const Quantization& by) {
    return call(op, QuantizeOptions{},
                {x, number(DataType::float32, by.scale),
                 number(by.dtype, static_cast<float>(by.zero_point))});
  }
  int rounded(int x, const Quantization& by) {
    return convert(dequantize, convert(quantize, x, by), by);
  }
  int dequantized_input(const Dims& shape, const Quantization& by = coarse) {
    return convert(dequantize, input(by.dtype, shape), by);
  }

  /// With a scale and a zero point for each index of `dim`.
  int weights(const Dims& shape, int dim) {
    Tensor scales(Dims{shape[dim]});
    for (float scale = 0.001F; float& each : scales.values()) each = scale *= 1.03F;
    return call(dequantize, QuantizeOptions{dim},
                {constant(DataType::int8, shape), constant(scales),
                 constant(DataType::int8, {shape[dim]})});
  }

  /// Checks the last value, and gives the graph's nodes without its copies.
  Names check() const {
    const Graph graph([&](GraphBuilder& builder, std::span<const Value> inputs) {
      std::vector<Value> values;
      values.reserve(makers_.size());
      for (const Make& make : makers_) values.push_back(make(builder, inputs, values));
      return std::vector{values.back()};
    });
    const Array expected(TensorDesc(tensors_.back().desc().type(), tensors_.back().shape()));
    const Array actual(expected.desc());
    ranvier::reorder(tensors_.back(), expected);
    Names names;
    for (const NodeProfile& node :
         graph.profile(std::vector<ConstView>(inputs_.begin(), inputs_.end()), {actual}, {})) {
      if (node.problem.op != cast) names.push_back(node.fused_name());
    }
    const std::vector<double> ours = actual.values();
    const std::vector<double> theirs = expected.values();
    const auto [low, high] = std::ranges::minmax(theirs);
    EXPECT_LT(low, high);
    const bool rounds = expected.desc().type() != DataType::float32;
    const double bound = 1e-4 * (high - low);
    // A value that is all but a tie may round the other way.
    EXPECT_TRUE(are_close(ours, theirs, [&](std::size_t) { return rounds ? 2 : bound; }));
    std::size_t moved = 0;
    for (std::size_t i = 0; i < ours.size(); ++i)
      moved += std::abs(ours[i] - theirs[i]) > bound ? 1 : 0;
    EXPECT_LE(moved, ours.size() / 200);
    return names;
  }

 private:
  using Make = std::function<Value(GraphBuilder&, std::span<const Value>, std::vector<Value>&)>;

  Tensor drawn(DataType type, const Dims& shape) {
    return ranvier::reorder(random_.array(TensorDesc(type, shape)), {type, shape});
  }
  int number(DataType type, float value) {
    return constant(ranvier::reorder({&value, Dims()}, {type, Dims()}));
  }
  int constant(const Tensor& values) {
    return record(values, [kept = Constant(values)](GraphBuilder& builder, auto, auto&) {
      return builder.constant(kept);
    });
  }
  int record(const Tensor& values, Make make) {
    tensors_.push_back(ranvier::reorder(values, values.desc()));
    makers_.push_back(std::move(make));
    return static_cast<int>(makers_.size()) - 1;
  }

  Random random_{1};
  std::vector<Tensor> inputs_;
  std::vector<Tensor> tensors_;
  std::vector<Make> makers_;
};

TEST(QuantizedGraph, AResidualJoinsItsProductAndKeepsEachRounding) {
  for (const bool inner_rounding : {false, true}) {
    Script s;
    const int x = s.dequantized_input({2, 8, 7, 9});
    int y = s.call(conv2d, ConvOptions{.padding = 1},
                   {x, s.weights({8, 8, 3, 3}, 0), s.constant(DataType::float32, {8})});
    if (inner_rounding) y = s.rounded(y, fine);
    s.convert(quantize, s.apply(Activation::relu, s.call(add, MapOptions{}, {x, y})), coarse);
    EXPECT_EQ(s.check(),
              Names{inner_rounding ? "quantized_conv2d+quantize+dequantize+add+relu+quantize"
                                   : "quantized_conv2d+add+relu+quantize"});
  }
}

TEST(QuantizedGraph, AClampBetweenEqualRoundingsComesBeforeThem) {
  Script s;
  const int y =
      s.call(linear, MatmulOptions{}, {s.dequantized_input({30, 20}), s.weights({17, 20}, 0)});
  s.convert(quantize, s.apply({Activation::clip, -0.31F, 1.1F}, s.rounded(y, fine)), fine);
  EXPECT_EQ(s.check(), Names{"quantized_linear+clip+quantize"});
}

TEST(QuantizedGraph, TransposedConvolutionsRepeatTheirScalesForEachGroup) {
  for (const Index groups : {1, 2}) {
    Script s;
    s.call(conv_transpose1d, ConvTransposeOptions{.stride = 2, .groups = groups},
           {s.dequantized_input({2, 6, 9}), s.weights({6, 5, 3}, 1)});
    EXPECT_EQ(s.check(), Names{"quantized_conv_transpose1d"});
  }
}

TEST(QuantizedGraph, PaddingAndFactorsGoIntoTheProduct) {
  for (const bool requantized : {false, true}) {
    Script s;
    int x = s.call(pad, PadOptions{{1, 2, 0, 1}}, {s.dequantized_input({1, 4, 6, 5})});
    if (requantized) x = s.rounded(x, coarse);
    int y = s.call(conv2d, ConvOptions{}, {x, s.weights({6, 4, 2, 3}, 0)});
    for (const Operator op : {add, mul, add})
      y = s.call(op, MapOptions{}, {y, s.constant(DataType::float32, {6, 1, 1})});
    EXPECT_EQ(s.check(), Names{"quantized_conv2d"});
  }
}

TEST(QuantizedGraph, WhatNoIntegerKernelTakesRunsInFloats) {
  Script along_the_sum;
  along_the_sum.call(
      linear, MatmulOptions{},
      {along_the_sum.dequantized_input({3, 20}), along_the_sum.weights({20, 20}, 1)});
  EXPECT_EQ(along_the_sum.check(), (Names{"elementwise+dequantize", "linear"}));
  Script deep;
  deep.call(matmul, MatmulOptions{},
            {deep.dequantized_input({2, 34000}), deep.weights({34000, 3}, 1)});
  EXPECT_EQ(deep.check(), (Names{"elementwise+dequantize", "weight_only_linear"}));
}

TEST(QuantizedGraph, AChainOnOneValueIsOneNode) {
  Script s;
  const int x = s.dequantized_input({5, 300});
  const int gate =
      s.rounded(s.apply(Activation::tanh, s.rounded(s.apply(Activation::gelu, x), fine)), fine);
  s.convert(quantize, s.call(sub, MapOptions{}, {x, gate}), coarse);
  EXPECT_EQ(s.check(), Names{"elementwise+dequantize+gelu+quantize+dequantize+tanh+quantize"
                             "+dequantize+neg+add+quantize"});
}

TEST(QuantizedGraph, AGateOnItsOwnInputIsOneNode) {
  for (const bool gate_first : {false, true}) {
    Script s;
    const int x = s.dequantized_input({5, 300});
    const int gate = s.rounded(s.apply(Activation::sigmoid, x), fine);
    const std::vector factors = gate_first ? std::vector{gate, x} : std::vector{x, gate};
    s.convert(quantize, s.call(mul, MapOptions{}, factors), coarse);
    EXPECT_EQ(s.check(), Names{"elementwise+dequantize+sigmoid+quantize+dequantize+mul+quantize"});
  }
}

TEST(QuantizedGraph, AveragesCountPaddingAsZeroAndNotAsTheIntegerZero) {
  for (const bool counts : {false, true}) {
    Script s;
    s.call(avg_pool2d, PoolOptions{.kernel_size = 3, .padding = 1, .count_include_pad = counts},
           {s.dequantized_input({2, 5, 7, 8})});
    EXPECT_EQ(s.check()[counts ? 1 : 0], "avg_pool2d");
  }
}

}  // namespace
}  // namespace ranvier::test::graph_quantized_test
