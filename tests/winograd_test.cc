#include <algorithm>
#include <cmath>

#include "core/integer.h"
#include "support/check.h"

namespace ranvier::test::winograd_test {
namespace {

constexpr auto float32 = DataType::float32;

Case three_by_three(Random& random, Index channels, Index side, Index filters = 20) {
  return {
      Operator::conv2d,
      ConvOptions{.padding = 1},
      {random.channels_last({1, channels, side, side}), random.array({filters, channels, 3, 3})}};
}

Case random_problem(Random& random) {
  const auto rank = static_cast<int>(random.pick({1, 2, 2, 2, 3}));
  const Index groups = random.pick({1, 1, 2, 9});
  const Index taps = rank == 3 ? 3 : random.pick({3, 3, 5});
  const Index dilation = rank == 3 ? 1 : random.pick({1, 1, 2, 3});
  const Index span = (taps - 1) * dilation + 1;
  const Index stride = taps == 3 && dilation == 1 ? random.pick({1, 1, 2}) : 1;
  const ConvOptions options{
      .stride = stride,
      .padding = Padding::asymmetric(random.between(0, span - 1), random.between(0, span / 2)),
      .dilation = dilation,
      .groups = groups};
  const Index inputs = groups > 2 ? random.pick({8, 16}) : random.between(8, 20);
  Dims image{random.pick({1, 1, 2}), groups * inputs};
  Dims weights{groups * (groups > 2 ? inputs : random.between(1, rank == 3 ? 20 : 70)), inputs};
  for (int axis = 0; axis < rank; ++axis) {
    // Every tap must meet 8 inputs of a plane.
    const Index least = span - std::min(options.padding.before[0], options.padding.after[0]) +
                        stride * (rank == 1 ? 8 : 3) - 1;
    image.push_back(least + random.between(0, rank == 1 ? 700 : 28 / rank / rank));
    weights.push_back(taps);
  }
  const DataType type = random.float_type(0.4);
  Case given{conv_of_rank(rank),
             options,
             {random.array(random.layout(type, image)), random.array(random.layout(type, weights)),
              random.array({weights[0]})}};
  // Some tiles and filters must be redone directly, under every kind of epilogue.
  const auto spoil = [&](const Array& array) {
    Dims index = array.shape();
    for (Index& at : index) at = random.between(0, at - 1);
    array.set(index, NAN);
  };
  if (random.chance(0.2)) spoil(given.inputs[0]);
  // Wider padding may be stored as zeros, which such a weight would turn into NaN. In bfloat16, any
  // may.
  const Index unstored = type == DataType::bfloat16 ? 0 : dilation;
  if (options.padding.before[0] <= unstored && random.chance(0.3)) spoil(given.inputs[1]);
  add_random_steps(random, given);
  return given;
}

TEST(Winograd, ALargeWeightThatMeetsOnlyPaddingSpoilsNothing) {
  Random random(1);
  const Array weights = random.array({3, 8, 3, 3});
  weights.set({1, 4, 1, 2}, 1e6);
  expect_accurate({Operator::conv2d,
                   ConvOptions{.padding = Padding::asymmetric({1, 0}, {1, 1})},
                   {random.channels_last({2, 8, 9, 2}), weights}});
}

TEST(Winograd, ALargeWeightWhoseOutputsAreCutSpoilsNothing) {
  Random random(1);
  const Array weights = random.array({16, 3, 3});
  weights.set({4, 1, 0}, 1e6);
  expect_accurate({Operator::conv_transpose1d,
                   ConvTransposeOptions{.stride = 2, .padding = 1, .output_padding = 1},
                   {random.array({2, 16, 1}), weights}});
}

TEST(Winograd, ALargeWeightThatMeetsOneSmallInputSpoilsNothing) {
  Random random(1);
  const Array input = random.array({1, 8, 3, 3});
  const Array weights = random.array({3, 8, 3, 3});
  input.set({0, 4, 0, 0}, 0);
  weights.set({1, 4, 0, 0}, 1e6);
  expect_accurate({Operator::conv2d, ConvOptions{}, {input, weights}});
}

TEST(Winograd, RandomProblems) {
  int covered = 0;
  const int count = case_count(120);
  for (int seed = 0; seed < count && !HasFailure(); ++seed) {
    Random random(seed);
    const Case given = random_problem(random);
    expect_accurate(given);
    covered +=
        std::ranges::any_of(candidates(given.problem()),
                            [](const Candidate& each) {
                              return each.name.starts_with("winograd") && each.refusal.empty();
                            })
            ? 1
            : 0;
  }
  EXPECT_GT(covered, count * 9 / 10);
}

TEST(Winograd, ManyBoxes) {
  Random random(1);
  const Array weights = random.array({5, 8, 3, 3});
  expect_accurate(
      {Operator::conv2d, ConvOptions{.padding = 1}, {random.array({2, 8, 50, 61}), weights}});
  expect_accurate({Operator::conv2d,
                   ConvOptions{.padding = 2, .dilation = 2},
                   {random.channels_last({1, 8, 7, 700}), weights}});
}

TEST(Winograd, ZeroMeanDataIsWithinTheLargestOutput) {
  Random random(2);
  for (const Index taps : {3, 5}) {
    for (const Index channels : some_of<Index>({8, 64, 512})) {
      for (const Index rows : {Index{1}, taps}) {
        const Case given{Operator::conv2d,
                         ConvOptions{},
                         {random.channels_last({1, channels, 14, 14}),
                          random.array({32, channels, rows, taps})}};
        const std::vector<double> expected = given.run("reference").values();
        expect_values(given, expected, 1e-5 * largest_finite(expected));
      }
    }
  }
}

TEST(Winograd, DataWithAnOffset) {
  Random random(3);
  for (const Index taps : {3, 5}) {
    for (const Index rows : {Index{1}, taps}) {
      for (const Index channels : some_of<Index>({128, 64, 512})) {
        const Array weights = random.array({4, channels, rows, taps});
        const Array input = random.channels_last({1, channels, 9, 9});
        const ConvOptions options{.padding = {rows / 2, taps / 2}};
        expect_accurate(
            {Operator::conv2d,
             options,
             {input.converted(input.desc(), [](double x) { return x + 100; }), weights}});
        for (const double value : some_of<double>({0.1, 0.3, 0.7, 1.1, 1.9})) {
          expect_accurate({Operator::conv2d,
                           options,
                           {Array(input.shape(), {value}), Array(weights.shape(), {1})}});
        }
      }
    }
  }
}

/// Sets one input, and expects the outputs that do not read it to be as accurate as before.
void expect_contained(double value, Index row, Index column) {
  Random random(4);
  const Case given = three_by_three(random, 64, 14, 8);
  given.inputs[0].set({0, 5, row, column}, value);
  const std::vector<double> expected = given.run("reference").values();
  const double typical = std::sqrt(64.0 * 9);
  for_each_result(given, [&](const Array& result, std::string_view) {
    EXPECT_TRUE(are_close(result.values(), expected, [&](std::size_t i) {
      const auto at = static_cast<Index>(i);
      const bool reads_it = std::abs(at / 14 % 14 - row) <= 1 && std::abs(at % 14 - column) <= 1;
      return 1e-3 * typical + (reads_it ? 1e-5 * std::abs(value) : 0);
    }));
  });
}

TEST(Winograd, AnOutlierStaysInItsNeighbourhood) {
  for (const double value : some_of<double>({INFINITY, NAN, 1e30, 1e8, 1e5, 1e4, 2e3, 1e3})) {
    expect_contained(value, 5, 6);
    expect_contained(value, 7, 3);
    expect_contained(value, 13, 0);
  }
}

TEST(Winograd, AnInfiniteWeightGivesInfinityAndSparesTheOtherFilters) {
  Random random(5);
  const Case clean = three_by_three(random, 16, 9);
  Case given = clean;
  given.inputs[1] = clean.inputs[1].clone();
  given.inputs[1].set({7, 3, 0, 2}, INFINITY);
  expect_accurate(given);
  for (const char* candidate : {"winograd_2", "winograd_4"}) {
    std::vector<double> before = clean.run(candidate).values();
    const std::vector<double> after = given.run(candidate).values();
    std::copy_n(after.begin() + Index{7} * 81, 81, before.begin() + Index{7} * 81);
    EXPECT_TRUE(are_equal(after, before));
  }
}

TEST(Winograd, IsChosenForWideLayersAndWhenAskedFor) {
  const TensorDesc input = TensorDesc::channels_last(float32, {1, 64, 56, 56});
  const auto chosen = [&](const TensorDesc& image, const ConvOptions& options) {
    return std::string(
        Plan({Operator::conv2d, options, {image, {float32, {64, 64, 3, 3}}}, {}, true})
            .candidate());
  };
  EXPECT_EQ(chosen(input, {}), "winograd_4");
  EXPECT_EQ(chosen(input, {.algorithm = Algorithm::direct}), "direct");
  EXPECT_EQ(chosen(input, {.stride = 3, .algorithm = Algorithm::winograd}), "direct");
  const TensorDesc small(float32, {1, 64, 7, 7});
  EXPECT_EQ(chosen(small, {.stride = 2}), "direct");
  EXPECT_EQ(chosen(small, {.stride = 2, .algorithm = Algorithm::winograd}), "winograd_2");
  EXPECT_EQ(chosen({float32, {1, 64, 3, 3}}, {.algorithm = Algorithm::winograd}), "direct");
}

}  // namespace
}  // namespace ranvier::test::winograd_test
