// Graphs with quantize and dequantize, against the same calls made one by one.

#include <algorithm>
#include <cmath>
#include <string>

#include "support/check.h"
#include "support/script.h"

namespace ranvier::test::graph_quantized_test {
namespace {

using enum Operator;
using Names = std::vector<std::string>;

constexpr Quantization coarse{DataType::uint8, 0.0371F, 121};
constexpr Quantization fine{DataType::int8, 0.0213F, -7};

/// A script with tensors of its own.
class QuantizedScript : public Script {
 public:
  int drawn_constant(const Dims& shape) { return constant(random_.array(shape)); }
  int dequantized_input(const Dims& shape) {
    return convert(dequantize, input(random_.array({coarse.dtype, shape})), coarse);
  }
  int weights(const Dims& shape, int dim) { return dequantized_weights(random_, shape, dim); }

  /// Checks the last value, and gives the graph's nodes without its copies.
  Names check() const {
    const Array actual(nodes().back().value.desc());
    const std::vector<ConstView> views(inputs().begin(), inputs().end());
    Names names;
    for (const NodeProfile& node : graph({last()}).profile(views, {actual}, {})) {
      if (node.problem.op != Operator::cast) names.push_back(node.fused_name());
    }
    const std::vector<double> ours = actual.values();
    const std::vector<double> theirs = values(last());
    const auto [low, high] = std::ranges::minmax(theirs);
    EXPECT_LT(low, high);
    const bool rounds = actual.desc().type() != DataType::float32;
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
  Random random_{1};
};

TEST(QuantizedGraph, AResidualJoinsItsProductAndKeepsEachRounding) {
  for (const bool inner_rounding : {false, true}) {
    QuantizedScript s;
    const int x = s.dequantized_input({2, 8, 7, 9});
    int y = s.call(conv2d, ConvOptions{.padding = 1},
                   {x, s.weights({8, 8, 3, 3}, 0), s.drawn_constant({8})});
    if (inner_rounding) y = s.rounded(y, fine);
    s.convert(quantize, s.apply(Activation::relu, s.call(add, MapOptions{}, {x, y})), coarse);
    EXPECT_EQ(s.check(),
              Names{inner_rounding ? "quantized_conv2d+quantize+dequantize+add+relu+quantize"
                                   : "quantized_conv2d+add+relu+quantize"});
  }
}

TEST(QuantizedGraph, AClampBetweenEqualRoundingsComesBeforeThem) {
  QuantizedScript s;
  const int y =
      s.call(linear, MatmulOptions{}, {s.dequantized_input({30, 20}), s.weights({17, 20}, 0)});
  s.convert(quantize, s.apply({Activation::clip, -0.31F, 1.1F}, s.rounded(y, fine)), fine);
  EXPECT_EQ(s.check(), Names{"quantized_linear+clip+quantize"});
}

TEST(QuantizedGraph, TransposedConvolutionsRepeatTheirScalesForEachGroup) {
  for (const Index groups : {1, 2}) {
    QuantizedScript s;
    s.call(conv_transpose1d, ConvTransposeOptions{.stride = 2, .groups = groups},
           {s.dequantized_input({2, 6, 9}), s.weights({6, 5, 3}, 1)});
    EXPECT_EQ(s.check(), Names{"quantized_conv_transpose1d"});
  }
}

TEST(QuantizedGraph, PaddingAndFactorsGoIntoTheProduct) {
  for (const bool requantized : {false, true}) {
    QuantizedScript s;
    int x = s.call(pad, PadOptions{{1, 2, 0, 1}}, {s.dequantized_input({1, 4, 6, 5})});
    if (requantized) x = s.rounded(x, coarse);
    int y = s.call(conv2d, ConvOptions{}, {x, s.weights({6, 4, 2, 3}, 0)});
    for (const Operator op : {add, mul, add})
      y = s.call(op, MapOptions{}, {y, s.drawn_constant({6, 1, 1})});
    EXPECT_EQ(s.check(), Names{"quantized_conv2d"});
  }
}

TEST(QuantizedGraph, WhatNoIntegerKernelTakesRunsInFloats) {
  QuantizedScript along_the_sum;
  along_the_sum.call(
      linear, MatmulOptions{},
      {along_the_sum.dequantized_input({3, 20}), along_the_sum.weights({20, 20}, 1)});
  EXPECT_EQ(along_the_sum.check(), (Names{"elementwise+dequantize", "linear"}));
  QuantizedScript deep;
  deep.call(matmul, MatmulOptions{},
            {deep.dequantized_input({2, 34000}), deep.weights({34000, 3}, 1)});
  EXPECT_EQ(deep.check(), (Names{"elementwise+dequantize", "weight_only_linear"}));
}

TEST(QuantizedGraph, AChainOnOneValueIsOneNode) {
  QuantizedScript s;
  const int x = s.dequantized_input({5, 300});
  const int gate =
      s.rounded(s.apply(Activation::tanh, s.rounded(s.apply(Activation::gelu, x), fine)), fine);
  s.convert(quantize, s.call(sub, MapOptions{}, {x, gate}), coarse);
  EXPECT_EQ(s.check(), Names{"elementwise+dequantize+gelu+quantize+dequantize+tanh+quantize"
                             "+dequantize+neg+add+quantize"});
}

TEST(QuantizedGraph, AGateOnItsOwnInputIsOneNode) {
  for (const bool gate_first : {false, true}) {
    QuantizedScript s;
    const int x = s.dequantized_input({5, 300});
    const int gate = s.rounded(s.apply(Activation::sigmoid, x), fine);
    const std::vector factors = gate_first ? std::vector{gate, x} : std::vector{x, gate};
    s.convert(quantize, s.call(mul, MapOptions{}, factors), coarse);
    EXPECT_EQ(s.check(), Names{"elementwise+dequantize+sigmoid+quantize+dequantize+mul+quantize"});
  }
}

TEST(QuantizedGraph, AveragesCountPaddingAsZeroAndNotAsTheIntegerZero) {
  for (const bool counts : {false, true}) {
    QuantizedScript s;
    s.call(avg_pool2d, PoolOptions{.kernel_size = 3, .padding = 1, .count_include_pad = counts},
           {s.dequantized_input({2, 5, 7, 8})});
    EXPECT_EQ(s.check()[counts ? 1 : 0], "avg_pool2d");
  }
}

}  // namespace
}  // namespace ranvier::test::graph_quantized_test
