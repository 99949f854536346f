#include "support/quantized.h"

#include "support/draw/draw.h"
#include "support/samples.h"

namespace ranvier::test::quantized_test {
namespace {

constexpr DataType u8 = DataType::uint8;
constexpr DataType s8 = DataType::int8;

Array filled(DataType type, const Dims& shape, double value) {
  return Array(shape, {value}).converted({type, shape});
}

TEST(Quantized, PairsOfProductsDoNotSaturate) {
  expect_values({Operator::quantized_linear,
                 MatmulOptions{},
                 {filled(u8, {1, 2}, 255), filled(s8, {1, 2}, 127)}},
                {64770});
  expect_values({Operator::quantized_linear,
                 MatmulOptions{},
                 {filled(s8, {1, 64}, -128), filled(s8, {1, 64}, -128)}},
                {1048576});
}

TEST(Quantized, PaddingIsTheZeroPoint) {
  expect_values(
      {Operator::quantized_conv2d,
       ConvOptions{.padding = 1},
       {filled(u8, {1, 1, 3, 3}, 130), filled(s8, {1, 1, 3, 3}, 1), {}, {}, filled(u8, {}, 128)}},
      {8, 12, 8, 12, 18, 12, 8, 12, 8});
}

TEST(Quantized, TheDeepestSumIsExactAndADeeperOneIsRefused) {
  const auto extremes = [](Index depth) {
    return Case{
        Operator::quantized_linear,
        MatmulOptions{},
        {filled(s8, {2, depth}, -128), filled(u8, {1, depth}, 255), {}, {}, filled(s8, {}, 127)}};
  };
  expect_values(extremes(33025), {-65025.0 * 33025, -65025.0 * 33025});
  EXPECT_TRUE(fails_with([&] { extremes(33026).run(); }, {"quantized_linear", "33026", "33025"}));
}

TEST(Quantized, KernelsOfManyTapsAreExact) {
  Random random(2);
  const Case given{Operator::quantized_conv3d,
                   ConvOptions{.padding = 2, .dilation = {1, 1, 2}},
                   {random.array({s8, {1, 2, 6, 6, 9}}),
                    random.array({u8, {3, 2, 6, 6, 5}}),
                    {},
                    {},
                    filled(s8, {}, 9)}};
  expect_exact(given);
}

TEST(Quantized, BadArgumentsAreNamed) {
  const Array x = filled(u8, {2, 4}, 1);
  const Array w = filled(s8, {3, 4}, 1);
  const Array one({}, {1});
  const auto fails = [](std::vector<Array> inputs, std::initializer_list<std::string_view> words,
                        Epilogue steps = {}) {
    return fails_with(
        [&] { Case{Operator::quantized_linear, MatmulOptions{.epilogue = steps}, inputs}.run(); },
        words);
  };
  EXPECT_TRUE(fails({Array({2, 4}, {1}), w}, {"input", "float32", "int8 or uint8"}));
  EXPECT_TRUE(fails({x, w, {}, one}, {"weight_scale", "missing"}));
  EXPECT_TRUE(fails({x, w, one}, {"input_scale", "bias"}));
  EXPECT_TRUE(fails({x, w, {}, one, filled(s8, {}, 0), one}, {"input_zero_point", "int8"}));
  EXPECT_TRUE(fails({x, w, {}, one, {}, Array({4}, {1})}, {"weight_scale", "(4)", "(3)"}));
  EXPECT_TRUE(fails({x, w, {}, one, {}, one}, {"quantize", "scale 0"}, {Step::quantize({u8, 0})}));
  EXPECT_TRUE(fails({x, w, {}, one, {}, one}, {"zero point 200"}, {Step::quantize({s8, 1, 200})}));
}

TEST(Quantized, RandomProductsAreExact) {
  for_each_drawn(120, draw_matmul, {Operator::quantized_matmul, Operator::quantized_linear},
                 expect_exact);
}

TEST(Quantized, RandomConvolutionsAreExact) {
  for_each_drawn(120, draw_conv,
                 operators(Operator::quantized_conv1d, Operator::quantized_conv_transpose3d),
                 expect_exact);
}

void add_samples(Random& random, std::vector<Case>& cases) {
  const auto add = [&](Operator op, const Options& options, const Dims& input,
                       const Dims& weights) {
    cases.push_back({op,
                     options,
                     {random.array(TensorDesc::channels_last(u8, input)),
                      random.array({s8, weights}),
                      {},
                      Array({}, {0.01}),
                      filled(u8, {}, 3),
                      Array({}, {0.003})}});
  };
  const Epilogue to_bytes = {Step::quantize({u8, 0.1F, 120})};
  add(Operator::quantized_conv2d, ConvOptions{.padding = 1, .epilogue = to_bytes}, {1, 36, 23, 23},
      {70, 36, 3, 3});
  add(Operator::quantized_conv_transpose2d, ConvTransposeOptions{.stride = 2, .epilogue = to_bytes},
      {1, 36, 23, 23}, {36, 70, 3, 3});
  add(Operator::quantized_linear, MatmulOptions{}, {150, 301}, {200, 301});
}

const MoreSamples quantized_samples(add_samples);

}  // namespace
}  // namespace ranvier::test::quantized_test
