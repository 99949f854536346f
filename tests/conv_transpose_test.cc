#include <algorithm>
#include <cmath>

#include "core/integer.h"
#include "support/draw/draw.h"
#include "support/samples.h"

namespace ranvier::test::conv_transpose_test {
namespace {

constexpr auto float32 = DataType::float32;
constexpr Operator transposed[] = {Operator::conv_transpose1d, Operator::conv_transpose2d,
                                   Operator::conv_transpose3d};

/// A layer that doubles both sides.
Case doubling(Random& random, Index kernel, const Dims& image, Index filters) {
  return {
      Operator::conv_transpose2d,
      ConvTransposeOptions{.stride = 2, .padding = (kernel - 1) / 2, .output_padding = kernel % 2},
      {random.channels_last(image), random.array({image[1], filters, kernel, kernel})}};
}

void add_samples(Random& random, std::vector<Case>& cases) {
  cases.push_back(doubling(random, 4, {1, 20, 23, 25}, 7));
  cases.push_back(doubling(random, 5, {2, 9, 14, 13}, 18));
  cases.push_back({Operator::conv_transpose1d,
                   ConvTransposeOptions{.stride = 3, .padding = 2, .groups = 3},
                   {random.array({1, 24, 701}), random.array({24, 8, 8}), random.array({24})}});
  cases.push_back({Operator::conv_transpose3d,
                   ConvTransposeOptions{.stride = 2, .groups = 21},
                   {random.array({1, 21, 4, 5, 9}), random.array({21, 1, 2, 2, 3})}});
  cases.push_back({Operator::conv_transpose2d,
                   ConvTransposeOptions{.padding = 1, .groups = 37},
                   {random.channels_last({2, 37, 50, 53}), random.array({37, 1, 3, 3})}});
  Case narrow = doubling(random, 3, {1, 32, 15, 16}, 40);
  for (Array& input : narrow.inputs)
    input = input.converted(TensorDesc::channels_last(DataType::bfloat16, input.shape()));
  cases.push_back(narrow);
}

const MoreSamples more(add_samples);

Case with_random_arrays(Random& random, const ConvTransposeOptions& options, const Dims& image,
                        const Dims& weights) {
  const DataType type = random.float_type(0.5);
  TensorDesc layout = random.layout(type, weights);
  // Only the reference takes those.
  if (options.groups > 1 && layout.blocked()) layout = {type, weights};
  Case given{transposed[weights.size() - 3],
             options,
             {random.array(random.layout(type, image)), random.array(layout)}};
  if (random.chance(0.7))
    given.inputs.push_back(
        random.array(random.layout(random.float_type(0.3), {weights[1] * options.groups})));
  add_random_steps(random, given);
  return given;
}

void spoil(Random& random, const Array& array, double value) {
  Dims index = array.shape();
  for (Index& at : index) at = random.between(0, at - 1);
  array.set(index, value);
}

TEST(ConvTranspose, RandomProblems) {
  Random random(1);
  for_each_drawn(150, draw_conv, transposed, [&](const Case& given) {
    if (random.chance(0.2)) spoil(random, given.inputs[random.between(0, 1)], NAN);
    expect_accurate(given);
  });
}

TEST(ConvTranspose, RandomDepthwiseWithoutStride) {
  for (int seed = 0; seed < case_count(30) && !HasFailure(); ++seed) {
    Random random(seed);
    const Index channels = random.pick({3, 16, 21, 70});
    const Index side = random.pick({2, 3, 3, 5, 7});
    const Index dilation = random.pick({1, 1, 2});
    // Padding beyond the kernel's reach leaves inputs unread.
    const auto cut = [&] { return random.between((side - 1) * dilation / 2, side * dilation); };
    const Padding padding = Padding::asymmetric({cut(), cut()}, {cut(), cut()});
    Dims image{random.pick({1, 2}), channels};
    for (int axis = 0; axis < 2; ++axis) {
      const Index lost = padding.before[axis] + padding.after[axis] - (side - 1) * dilation;
      image.push_back(std::max<Index>(lost, 0) + random.between(1, 9));
    }
    expect_accurate(
        with_random_arrays(random, {.padding = padding, .groups = channels, .dilation = dilation},
                           image, {channels, 1, side + random.pick({0, 0, 0, 1}), side}));
  }
}

TEST(ConvTranspose, RandomWinogradProblems) {
  int covered = 0;
  const int count = case_count(50);
  for (int seed = 0; seed < count && !HasFailure(); ++seed) {
    Random random(seed);
    const auto rank = static_cast<int>(random.pick({1, 2, 2, 2, 3}));
    const Index stride = rank == 1 ? random.pick({1, 2, 3, 8}) : random.pick({1, 2, 2, 2, 2});
    const Index taps = rank == 3 ? 2 : random.pick({2, 2, 3});
    const Index kernel = taps * stride - random.between(0, stride - 1);
    const ConvTransposeOptions options{
        .stride = stride,
        .padding =
            Padding::asymmetric(random.between(0, kernel - 1), random.between(0, kernel / 2)),
        .output_padding = random.between(0, kernel - (taps - 1) * stride) % stride / 2,
        .groups = rank == 3 ? 1 : random.pick({1, 1, 1, 3}),
        .dilation = stride == 1 ? random.pick({1, 2}) : 1};
    const Index inputs = options.groups > 1 ? 8 : random.between(8, 18);
    Dims weights{options.groups * inputs, options.groups > 1
                                              ? random.pick({5, 8})
                                              : random.pick({3, 17, rank == 3 ? 5 : 66})};
    Dims image{random.pick({1, 1, 2}), weights[0]};
    for (int axis = 0; axis < rank; ++axis) {
      weights.push_back(kernel);
      image.push_back(3 + random.between(0, rank == 1 ? 40 : 12 / rank / (rank - 1)));
    }
    const Case given = with_random_arrays(random, options, image, weights);
    // Some tiles and filters must be redone directly, under every kind of epilogue.
    if (random.chance(0.4)) spoil(random, given.inputs[random.between(0, 1)], NAN);
    expect_accurate(given);
    covered +=
        static_cast<int>(std::ranges::any_of(candidates(given.problem()), [](const auto& each) {
          return each.name.starts_with("winograd") && each.refusal.empty();
        }));
  }
  EXPECT_GT(covered, count * 3 / 4);
}

TEST(ConvTranspose, ManyBoxes) {
  Random random(1);
  expect_accurate(doubling(random, 4, {1, 8, 40, 90}, 2));
  expect_accurate({Operator::conv_transpose1d,
                   ConvTransposeOptions{.stride = 8, .padding = 4},
                   {random.array({2, 8, 700}), random.array({8, 2, 16})}});
}

TEST(ConvTranspose, FewFiltersWithWholePhases) {
  for (int seed = 0; seed < case_count(30) && !HasFailure(); ++seed) {
    Random random(seed);
    const Index stride = random.pick({2, 3, 8});
    const Index kernel = stride * random.between(1, 2);
    const ConvTransposeOptions options{
        .stride = {2, stride},
        .padding = Padding::asymmetric({1, random.between(0, kernel)}, {0, random.between(0, 3)}),
        .output_padding = 1};
    const Dims weights{random.pick({3, 4}), random.pick({1, 1, 2, 3, 11}), 3, kernel};
    const Case given =
        with_random_arrays(random, options, {1, weights[0], 2, seed % 15 == 0 ? 520 : 5}, weights);
    expect_accurate(given);
  }
}

TEST(ConvTranspose, ChannelsLastOnes) {
  const auto ones = [](const Dims& shape) {
    return Array(shape, {1}).converted(TensorDesc::channels_last(float32, shape));
  };
  std::vector<double> expected;
  for_each_index({2, 6, 6}, [&](const Dims& at) {
    expected.push_back((at[1] % 5 == 0 ? 1 : 2) * (at[2] % 5 == 0 ? 1 : 2));
  });
  expect_values({Operator::conv_transpose2d,
                 ConvTransposeOptions{},
                 {ones({1, 1, 2, 2}), ones({1, 2, 5, 5})}},
                expected);
}

TEST(ConvTranspose, SamePaddingGivesStrideTimesTheInput) {
  const auto problem = [](PaddingMode mode, Index stride) {
    return Case{Operator::conv_transpose1d,
                ConvTransposeOptions{.stride = stride, .padding = Padding::same(mode)},
                {Array({1, 1, 2}, {1, 10}), Array({1, 1, 3}, {1, 2, 3})}};
  };
  expect_values(problem(PaddingMode::same, 2), {1, 2, 13, 20});
  expect_values(problem(PaddingMode::same_lower, 2), {2, 13, 20, 30});
  expect_values(problem(PaddingMode::same_lower, 4), {1, 2, 3, 0, 10, 20, 30, 0});
}

TEST(ConvTranspose, HugeOptionsCostNothing) {
  constexpr Index huge = Index{1} << 40;
  const auto problem = [](const ConvTransposeOptions& options) {
    return Case{Operator::conv_transpose1d,
                options,
                {Array({1, 2, 2}, {1, 10, 0, 0}), Array({2, 1, 2}, {2, 3, 1, 1})}};
  };
  const Padding last = Padding::asymmetric(huge - 1, 0);
  expect_values(problem({.stride = huge, .padding = last}), {0, 20, 30});
  expect_values(problem({.padding = last, .dilation = huge}), {0, 3, 30});
  expect_values(problem({.stride = 3, .padding = last, .dilation = huge}), {0, 3, 0, 0, 30});
}

TEST(ConvTranspose, OneWildPixelReachesOnlyItsOwnOutputs) {
  Random random(2);
  for (const Index kernel : {3, 4}) {
    for (const double wild : {1e8, double{INFINITY}}) {
      const Case given = doubling(random, kernel, {1, 16, 9, 9}, 3);
      const std::vector<double> calm = given.run("reference").values();
      given.inputs[0].set({0, 5, random.between(2, 6), random.between(2, 6)}, wild);
      const std::vector<double> expected = given.run("reference").values();
      for_each_result(given, [&](const Array& result, std::string_view) {
        EXPECT_TRUE(are_close(result.values(), expected,
                              [&](std::size_t i) { return expected[i] == calm[i] ? 1e-4 : 1e3; }));
      });
    }
  }
}

TEST(ConvTranspose, ZeroMeanDataIsWithinTheLargestOutput) {
  Random random(3);
  const Case given = doubling(random, 4, {1, 512, 9, 9}, 4);
  const std::vector<double> expected = given.run("reference").values();
  const double bound = 1e-5 * std::ranges::max(expected);
  for_each_result(given, [&](const Array& result, std::string_view) {
    EXPECT_TRUE(are_close(result.values(), expected, [&](std::size_t) { return bound; }));
  });
}

}  // namespace
}  // namespace ranvier::test::conv_transpose_test
