// Python's tests compare with PyTorch. These put every candidate behind guard pages.

#include <cmath>

#include "support/draw/draw.h"
#include "support/samples.h"

namespace ranvier::test::conv_backward_test {
namespace {

void expect_reference(const Case& given) {
  const Array reference = given.run("reference");
  const std::vector<double> expected = reference.values();
  double largest = 0;
  for (const double value : expected) largest = std::max(largest, std::abs(value));
  for_each_result(given, [&](const Array& result, std::string_view) {
    EXPECT_TRUE(are_close(result.values(), expected, [&](std::size_t i) {
      return 1e-5 * largest + 2 * rounding_error(result.desc().type(), expected[i]);
    }));
  });
}

TEST(ConvBackward, RandomProblemsInAnyLayout) {
  for_each_drawn(50, draw_conv_backward, {Operator::conv_backward_weights}, expect_reference);
  for_each_drawn(20, draw_conv_backward, {Operator::conv_backward_data}, expect_reference);
}

Case weights_gradient(Random& random, const ConvBackwardOptions& options, const Dims& image,
                      Index filters) {
  const Array input = random.chance(0.7) ? random.channels_last(image) : random.array(image);
  const TensorDesc weights(DataType::float32, {filters, image[1] / options.groups,
                                               options.kernel_size[0], options.kernel_size[1]});
  const ConvOptions forward{options.stride, options.padding, options.dilation, options.groups};
  const Dims output = infer_outputs(Operator::conv2d, forward, {input.desc(), weights})[0].shape();
  return {Operator::conv_backward_weights, options, {random.channels_last(output), input}};
}

TEST(ConvBackward, WeightsOfDepthwiseLayersAndSquareGroups) {
  for (int seed = 0; seed < case_count(30) && !HasFailure(); ++seed) {
    Random random(seed);
    const Index width = random.pick({1, 1, 1, 2, 4, 8, 16});
    const Index groups = width == 1 ? random.pick({5, 16, 21}) : random.between(2, 5);
    const Index stride = random.between(1, 2);
    const ConvBackwardOptions options{.kernel_size = {3, 3},
                                      .stride = {random.pick({stride, stride, Index{3}}), stride},
                                      .padding = random.pick({0, 1, 1, 3}),
                                      .dilation = {random.pick({1, 1, 1, 2}), 1},
                                      .groups = groups};
    const Dims image{random.between(1, 2), groups * width, random.between(5, 14),
                     random.between(3, width == 1 ? 34 : 7)};
    expect_reference(weights_gradient(random, options, image, groups * width));
  }
}

TEST(ConvBackward, AnInfinitePixelReachesOnlyItsOwnTaps) {
  Random random(2);
  const Case given =
      weights_gradient(random, {.kernel_size = {3, 3}, .groups = 16}, {1, 16, 7, 7}, 16);
  given.inputs[1].set({0, 0, 0, 0}, INFINITY);
  given.inputs[1].set({0, 1, 6, 6}, INFINITY);
  for_each_result(given, [&](const Array& result, std::string_view) {
    const std::vector<double> values = result.values();
    for (std::size_t i = 0; i < values.size(); ++i)
      EXPECT_EQ(std::isfinite(values[i]), i != 0 && i != 17) << i;
  });
}

std::vector<double> values_of(const Tensor& tensor) {
  const std::span values = tensor.values();
  return {values.begin(), values.end()};
}

TEST(ProductGradients, OfALinearLayer) {
  const Array gradient({2, 1, 2}, {1, 2, 3, 4});
  const Array input =
      Array({2, 1, 3}, {1, 0, 2, 0, 1, 1}).converted({DataType::float32, {2, 1, 3}, {1, 1, 2}});
  const auto [grad_input, grad_weight, grad_bias] =
      linear_backward(gradient, input, Array({2, 3}, {1, 2, 3, 4, 5, 6}));
  EXPECT_EQ(values_of(grad_input), (std::vector<double>{9, 12, 15, 19, 26, 33}));
  EXPECT_EQ(values_of(grad_weight), (std::vector<double>{1, 3, 5, 2, 4, 8}));
  EXPECT_EQ(values_of(grad_bias), (std::vector<double>{4, 6}));
  EXPECT_TRUE(fails_with([&] { linear_backward(input, input, Array({2, 3}, {1})); },
                         {"linear_backward", "grad_output", "(2, 1, 2)"}));
}

TEST(ProductGradients, ABroadcastVectorGetsTheSum) {
  const Array matrices({2, 1, 2}, {1, 2, 3, 4});
  const Array vector({2}, {5, 6});
  const ProductGradients right = matmul_backward(Array({2, 1}, {1, 10}), matrices, vector);
  EXPECT_EQ(values_of(right.input), (std::vector<double>{5, 6, 50, 60}));
  EXPECT_EQ(values_of(right.weight), (std::vector<double>{31, 42}));
  EXPECT_EQ(right.weight.desc().shape(), Dims{2});

  const ProductGradients left =
      matmul_backward(Array({2, 1}, {1, 10}), vector, Array({2, 2, 1}, {1, 2, 3, 4}));
  EXPECT_EQ(values_of(left.input), (std::vector<double>{31, 42}));
  EXPECT_EQ(values_of(left.weight), (std::vector<double>{5, 6, 50, 60}));
}

void add_samples(Random& random, std::vector<Case>& cases) {
  const ConvBackwardOptions options{
      .kernel_size = {3, 3}, .input_size = {35, 37}, .padding = 1, .bias_gradient = true};
  const Array gradient = random.channels_last({4, 20, 35, 37});
  cases.push_back(
      {Operator::conv_backward_data, options, {gradient, random.array({20, 17, 3, 3})}});
  // Enough positions for several parts, also as Winograd's tiles.
  const Array long_batch = random.channels_last({60, 6, 35, 37});
  cases.push_back({Operator::conv_backward_weights, options, {long_batch, long_batch}});
  ConvBackwardOptions depthwise = options;
  depthwise.groups = 20;
  cases.push_back({Operator::conv_backward_weights, depthwise, {gradient, gradient}});
}

const MoreSamples gradient_samples(add_samples);

}  // namespace
}  // namespace ranvier::test::conv_backward_test
