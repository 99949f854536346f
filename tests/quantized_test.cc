#include "support/quantized.h"

#include "support/samples.h"

namespace ranvier::test::quantized_test {
namespace {

constexpr DataType u8 = DataType::uint8;
constexpr DataType s8 = DataType::int8;

Array filled(DataType type, const Dims& shape, double value) {
  return Array(shape, {value}).converted({type, shape});
}

Operator nth(Operator first, Index rank) {
  return static_cast<Operator>(static_cast<Index>(first) + rank - 1);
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
  Random random(3);
  for (int i = 0; i < case_count(120); ++i) {
    const auto rows = random.pick<Index>({1, 2, 7, 13, 100});
    const auto depth = random.pick<Index>({0, 1, 3, 4, 18, 64, 133});
    const Index columns =
        rows > 13 ? random.between(1, 20) : random.pick<Index>({1, 5, 16, 48, 64, 70});
    const bool linear = random.chance(0.5);
    const MatmulOptions options{.transpose_a = !linear && random.chance(0.2)};
    Dims a = options.transpose_a ? Dims{depth, rows} : Dims{rows, depth};
    Dims b = linear ? Dims{columns, depth} : Dims{depth, columns};
    if (random.chance(0.3)) {
      a = {2, a[0], a[1]};
      if (!linear && random.chance(0.6)) b = {2, b[0], b[1]};
    }
    Case given{linear ? Operator::quantized_linear : Operator::quantized_matmul,
               options,
               {random.array(random.layout(byte_type(random), a)),
                random.array(random.layout(byte_type(random), b))}};
    add_random_quantization(random, given);
    expect_exact(given);
  }
}

TEST(Quantized, RandomConvolutionsAreExact) {
  Random random(4);
  for (int i = 0; i < case_count(120); ++i) {
    const auto rank = random.pick<Index>({1, 2, 2, 2, 3});
    const bool transposed = random.chance(0.35);
    const auto groups = random.pick<Index>({1, 1, 1, 2, 5});
    const auto inputs = random.pick<Index>({1, 2, 3, 4, 8, 13});
    const Index filters =
        groups > 1 ? random.pick<Index>({1, 4, 16}) : random.pick<Index>({1, 7, 16, 32, 67});
    Dims image = {random.between(1, 2), groups * inputs};
    Dims kernel = transposed ? Dims{groups * inputs, filters} : Dims{groups * filters, inputs};
    PerAxis stride{Dims()};
    PerAxis dilation{Dims()};
    PerAxis padding{Dims()};
    for (Index axis = 0; axis < rank; ++axis) {
      kernel.push_back(random.between(1, rank == 3 ? 2 : 3));
      stride.values.push_back(random.pick<Index>({1, 1, 2}));
      dilation.values.push_back(random.pick<Index>({1, 1, 2}));
      padding.values.push_back(random.between(0, transposed ? 1 : 2));
      image.push_back(2 * kernel.back() + random.between(1, rank == 1 ? 70 : 4 - rank));
    }
    const Padding pads = Padding::asymmetric(padding, padding);
    Case given{
        nth(transposed ? Operator::quantized_conv_transpose1d : Operator::quantized_conv1d, rank),
        transposed
            ? Options(ConvTransposeOptions{
                  .stride = stride, .padding = pads, .groups = groups, .dilation = dilation})
            : Options(ConvOptions{
                  .stride = stride, .padding = pads, .dilation = dilation, .groups = groups}),
        {random.array(random.layout(byte_type(random), image)),
         random.array(random.layout(byte_type(random), kernel))}};
    add_random_quantization(random, given);
    expect_exact(given);
  }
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
