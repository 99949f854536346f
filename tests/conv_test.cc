#include <cmath>

#include "core/integer.h"
#include "support/draw/draw.h"
#include "support/samples.h"

namespace ranvier::test::conv_test {
namespace {

constexpr auto float32 = DataType::float32;

void add_samples(Random& random, std::vector<Case>& cases) {
  cases.push_back({Operator::conv2d,
                   ConvOptions{.stride = {1, 2}, .padding = 1},
                   {random.channels_last({1, 3, 61, 203}), random.array({13, 3, 3, 3})}});
}

const MoreSamples first_layer(add_samples);

TEST(Conv, RandomProblems) {
  for_each_drawn(
      450, draw_conv,
      {Operator::conv1d, Operator::conv2d, Operator::conv2d, Operator::conv2d, Operator::conv3d},
      expect_accurate);
}

// The kernel reads and writes these in place.
TEST(Conv, ChannelsLastDepthwiseIn16Bits) {
  Random random(6);
  for (const DataType type : {DataType::bfloat16, DataType::float16}) {
    for (const Index side : {3, 5, 7}) {
      for (const Index stride : {1, 2}) {
        const ConvOptions options{
            .stride = stride, .padding = side / 2, .groups = 83, .activation = Activation::relu};
        expect_accurate({Operator::conv2d,
                         options,
                         {random.array(TensorDesc::channels_last(type, {1, 83, 7, 6})),
                          random.array({type, {83, 1, side, side}}), random.array({type, {83}})}});
      }
    }
  }
}

TEST(Conv, FirstLayersWithFewFilters) {
  for (int seed = 0; seed < case_count(24) && !HasFailure(); ++seed) {
    Random random(seed);
    const Index channels = random.pick({1, 3});
    const Index side = random.pick({3, 3, 5});
    const Index filters = random.pick({1, 7, 16});
    const DataType type = random.float_type(0.2);
    const Dims image{random.pick({1, 2}), channels, random.between(5, 7), random.between(5, 30)};
    Case given{Operator::conv2d,
               ConvOptions{.stride = random.between(1, 2), .padding = random.between(0, side / 2)},
               {random.array(random.chance(0.5) ? TensorDesc::channels_last(type, image)
                                                : TensorDesc(type, image)),
                random.array({type, {filters, channels, side, side}}), random.array({filters})}};
    add_random_steps(random, given);
    expect_accurate(given);
  }
}

// Boxes with the same borders share their lists of offsets, and the others must not.
TEST(Conv, ChannelsLastImagesOfManyAlikeBoxes) {
  Random random(8);
  const ConvOptions options{.padding = Padding::asymmetric({2, 1}, {1, 1})};
  for (const Dims& image : {Dims{2, 1, 150, 41}, Dims{1, 1, 2, 5000}})
    expect_accurate(
        {Operator::conv2d, options, {random.channels_last(image), random.array({2, 1, 3, 3})}});
}

TEST(Conv, ImagesOfManyBoxes) {
  Random random(1);
  for (const Index dilation : some_of<Index>({40, 1})) {
    for (const Index groups : {1, 4}) {
      const ConvOptions options{.stride = {1, dilation == 1 ? 2 : 1},
                                .padding = dilation,
                                .dilation = dilation,
                                .groups = groups};
      const Array weights = random.array({4, 4 / groups, 3, 3});
      expect_accurate({Operator::conv2d, options, {random.array({2, 4, 45, 130}), weights}});
      expect_accurate(
          {Operator::conv2d, options, {random.channels_last({1, 4, 5, 1100}), weights}});
    }
  }
}

TEST(Conv, SixteenBitImagesAreRoundedInSeveralParts) {
  Random random(7);
  for (const DataType type : {DataType::bfloat16, DataType::float16}) {
    const Array image = random.array(TensorDesc::channels_last(type, {1, 8, 19, 29}));
    expect_accurate(
        {Operator::conv2d, ConvOptions{.padding = 1}, {image, random.array({type, {3, 8, 3, 3}})}});
    expect_accurate(
        {Operator::conv2d, ConvOptions{}, {image, random.array({type, {70, 8, 1, 1}})}});
  }
}

TEST(Conv, SquareGroupsOfBFloat16) {
  Random random(8);
  for (const Index width : {2, 4, 8, 16}) {
    for (const Index channels : {32, 80}) {
      Case given{Operator::conv2d,
                 ConvOptions{.padding = 1, .groups = channels / width},
                 {random.array(TensorDesc::channels_last(DataType::bfloat16, {1, channels, 4, 5})),
                  random.array({DataType::bfloat16, {channels, width, 3, 3}})}};
      if (channels == 32) add_random_steps(random, given);
      expect_accurate(given);
    }
  }
}

TEST(Conv, GreyAndColourImagesOfBFloat16) {
  Random random(9);
  for (const Index channels : {1, 3}) {
    const Dims shape{1, channels, 3, 37};
    for (const TensorDesc& image : {TensorDesc(DataType::bfloat16, shape),
                                    TensorDesc::channels_last(DataType::bfloat16, shape)}) {
      expect_accurate(
          {Operator::conv2d,
           ConvOptions{.padding = 1},
           {random.array(image), random.array({DataType::bfloat16, {5, channels, 3, 3}})}});
    }
  }
}

TEST(Conv, ASixteenBitResidualIsAddedBeforeTheClampAndTheRounding) {
  Random random(10);
  for (const DataType type : {DataType::bfloat16, DataType::float16}) {
    for (const Index inputs : {8, 32}) {  // One chain of pairs, and two.
      const auto image = [&](Index channels) {
        return random.array(TensorDesc::channels_last(type, {1, channels, 4, 5}));
      };
      const std::vector inputs_and_bias{image(inputs), random.array({type, {37, inputs, 3, 3}}),
                                        random.array({type, {37}})};
      Case added{
          Operator::conv2d,
          ConvOptions{.padding = 1, .epilogue = {Step::add()}, .activation = Activation::relu},
          inputs_and_bias};
      added.inputs.push_back(image(37));
      expect_accurate(added);
      expect_accurate({Operator::conv2d,
                       ConvOptions{.padding = 1, .epilogue = {Step::accumulate()}}, inputs_and_bias,
                       image(37)});
    }
  }
}

TEST(Conv, DepthwiseOnAnImageLargerThanTheCaches) {
  Random random(5);
  const Case given{Operator::conv2d,
                   ConvOptions{.padding = 1, .groups = 40},
                   {random.channels_last({2, 40, 201, 150}), random.array({40, 1, 3, 3})}};
  const std::vector<double> expected = given.run("lanewise").values();
  const auto tolerance = [](std::size_t) { return 1e-5; };
  EXPECT_TRUE(are_close(given.run("depthwise").values(), expected, tolerance));
  EXPECT_TRUE(are_close(given.run(Plan(given.problem(true))).values(), expected, tolerance));
}

TEST(Conv, LargeDepthwiseKernels) {
  Random random(4);
  for (const Index side : {6, 7, 9, 13, 31}) {
    for (const Index stride : {1, 2}) {
      const ConvOptions options{.stride = stride,
                                .padding = side / 2,
                                .groups = 19,
                                .epilogue = {Step::add()},
                                .activation = Activation::relu};
      expect_accurate({Operator::conv2d,
                       options,
                       {random.channels_last({1, 19, 12, 20}), random.array({19, 1, side, side}),
                        random.array({19}),
                        random.channels_last(
                            {1, 19, (12 - side % 2) / stride + 1, (20 - side % 2) / stride + 1})}});
    }
  }
}

TEST(Conv, DeepWindows) {
  Random random(2);
  const Case deep{
      Operator::conv2d,
      ConvOptions{.padding = 1, .epilogue = {Step::add()}, .activation = Activation::relu},
      {random.channels_last({1, 700, 4, 5}), random.array({20, 700, 3, 3}), random.array({20}),
       random.channels_last({1, 20, 4, 5})}};
  expect_accurate(deep);
  expect_accurate({Operator::conv1d,
                   ConvOptions{.groups = 5},
                   {Array({1, 5, 20'003}, {0.1}), Array({5, 1, 20'000}, {1})}});
}

TEST(Conv, SixteenBitsAreSummedInFloat32AndRoundedOnce) {
  for (const DataType type : {DataType::bfloat16, DataType::float16}) {
    const auto filled = [&](const Dims& shape, double value) {
      return Array(shape, {value}).converted(TensorDesc::channels_last(type, shape));
    };
    // Neither type holds the sum, 2709, or that plus the bias.
    expect_values({Operator::conv2d,
                   ConvOptions{.epilogue = {Step::add()}},
                   {filled({1, 387, 1, 7}, 1), filled({2, 387, 1, 7}, 1), Array({2}, {0.5, 2}),
                    Array({1}, {-2700})}},
                  {9.5, 11});
  }
}

TEST(Conv, RoundingToBFloat16KeepsSubnormalsAndBreaksTiesToEven) {
  const std::vector<double> sums{0x1p-130, 1 + 0x1p-8, 1 + 0x3p-8, -HUGE_VAL, NAN};
  const std::vector<double> rounded{0x1p-130, 1, 1 + 0x1p-6, -HUGE_VAL, NAN};
  constexpr Index channels = 51;
  std::vector<double> bias;
  std::vector<double> expected;
  for (Index channel = 0; channel < channels; ++channel) {
    bias.push_back(sums[channel % 5]);
    expected.insert(expected.end(), 2, rounded[channel % 5]);
  }
  const auto zeros = [](const Dims& shape) {
    return Array(shape, {0}).converted(TensorDesc::channels_last(DataType::bfloat16, shape));
  };
  for (const Index groups : {Index{1}, channels}) {
    expect_values({Operator::conv2d,
                   ConvOptions{.groups = groups},
                   {zeros({1, channels, 3, 4}), zeros({channels, channels / groups, 3, 3}),
                    Array({channels}, bias)}},
                  expected);
  }
}

TEST(Conv, AnOddChannelIsNotPairedWithItsNeighbour) {
  const auto in_bfloat16 = [](const Array& array) {
    return array.converted(TensorDesc::channels_last(DataType::bfloat16, array.shape()));
  };
  const Array input({1, 33, 3}, {1});
  input.set({0, 0, 2}, NAN);
  std::vector<double> expected;
  for (int filter = 0; filter < 16; ++filter) expected.insert(expected.end(), {66, NAN});
  expect_values(
      {Operator::conv1d, ConvOptions{}, {in_bfloat16(input), in_bfloat16(Array({16, 33, 2}, {1}))}},
      expected);
}

TEST(Conv, GroupsReadTheirOwnChannels) {
  const Case given{Operator::conv2d,
                   ConvOptions{.groups = 2},
                   {Array({1, 4, 1, 1}, {0, 0, 0, 1}), Array({16, 2, 1, 1}, {1})}};
  expect_values(given, {0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 1, 1, 1, 1});
}

TEST(Conv, SamePaddingPutsTheOddPadWhereAsked) {
  const std::vector inputs = {Array({1, 1, 4}, {1, 2, 3, 4}), Array({1, 1, 2}, {1, 10})};
  expect_values({Operator::conv1d, ConvOptions{.padding = Padding::same()}, inputs},
                {21, 32, 43, 4});
  expect_values(
      {Operator::conv1d, ConvOptions{.padding = Padding::same(PaddingMode::same_lower)}, inputs},
      {10, 21, 32, 43});
}

TEST(Conv, EmptyTensors) {
  const Array bias({2}, {-1, 3});
  const ConvOptions options{.padding = 1, .activation = Activation::relu};
  expect_values(
      {Operator::conv2d, options, {Array({0, 3, 4, 4}, {0}), Array({2, 3, 3, 3}, {1}), bias}}, {});
  expect_values(
      {Operator::conv2d, options, {Array({1, 0, 1, 2}, {0}), Array({2, 0, 3, 3}, {1}), bias}},
      {0, 0, 3, 3});
  expect_values({Operator::conv1d, options, {Array({1, 3, 0}, {0}), Array({2, 3, 1}, {1}), bias}},
                {0, 0, 3, 3});
}

TEST(Conv, SparseWeightsAndAnOutputWithGaps) {
  Random random(3);
  expect_accurate({Operator::conv2d,
                   ConvOptions{.padding = 1},
                   {random.channels_last({1, 16, 9, 9}),
                    random.array({float32, {16, 16, 3, 3}, {576, 36, 12, 2}})},
                   random.array({float32, {1, 16, 9, 9}, {0, 1, 200, 16}})});
}

TEST(Conv, DirectGivesExactSmallIntegers) {
  const ConvOptions options{.padding = 1, .algorithm = Algorithm::direct};
  const Array input =
      Array({1, 64, 28, 28}, {3}).converted(TensorDesc::channels_last(float32, {1, 64, 28, 28}));
  const Case given{Operator::conv2d, options, {input, Array({64, 64, 3, 3}, {1})}};
  const std::vector<double> expected = given.run("reference").values();
  for_each_isa(
      [&] { EXPECT_TRUE(are_equal(given.run(Plan(given.problem(true))).values(), expected)); });
}

TEST(Conv, ErrorsNameTheArgumentAndItsValue) {
  const Array x({1, 4, 5, 5}, {0});
  const Array w({6, 4, 3, 3}, {0});
  EXPECT_TRUE(fails_with([&] { conv2d(x, w, {}, {.stride = 0}); }, {"conv2d", "stride", "(0)"}));
  EXPECT_TRUE(fails_with([&] { conv2d(x, w, {}, {.padding = -1}); }, {"conv2d", "padding", "-1"}));
  EXPECT_TRUE(
      fails_with([&] { conv2d(x, w, {}, {.dilation = {1, 2, 3}}); }, {"dilation", "(1, 2, 3)"}));
  EXPECT_TRUE(fails_with([&] { conv2d(x, w, {}, {.dilation = 3}); }, {"kernel spans 7", "only 5"}));
  EXPECT_TRUE(fails_with([&] { conv2d(x, w, {}, {.groups = 4}); }, {"groups is 4", "6 filters"}));
  EXPECT_TRUE(fails_with([&] { conv2d(x, w, {}, {.groups = 2}); }, {"4 channels", "needs 8"}));
  EXPECT_TRUE(fails_with([&] { conv2d(x, w, Array({5}, {0})); }, {"bias", "(5)", "6 filters"}));
  EXPECT_TRUE(fails_with([&] { conv1d(x, w); }, {"conv1d", "weight", "3 dimensions"}));
  EXPECT_TRUE(fails_with([&] { conv2d(x, {}); }, {"weight is missing"}));
  EXPECT_TRUE(
      fails_with([&] { conv2d(x, w, {}, {.padding = Index{1} << 40}); }, {"conv2d", "limit"}));
  EXPECT_TRUE(fails_with([&] { conv2d(Array(TensorDesc(DataType::bfloat16, x.shape())), w); },
                         {"input", "bfloat16", "weight", "float32"}));
  EXPECT_TRUE(fails_with([&] { conv2d(x, w, Array(TensorDesc(DataType::int64, {6}))); },
                         {"bias", "int64"}));
  EXPECT_TRUE(
      fails_with([&] { const Conv2d layer(w, {}, {.stride = -2}); }, {"conv2d", "stride", "-2"}));
}

}  // namespace
}  // namespace ranvier::test::conv_test
