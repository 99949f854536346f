#include <algorithm>
#include <limits>
#include <numeric>
#include <string_view>
#include <utility>
#include <vector>

#include "core/integer.h"
#include "support/draw/draw.h"
#include "support/gpu.h"

namespace ranvier::test::pool_test {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr double nan = std::numeric_limits<double>::quiet_NaN();

Array counting(const Dims& shape) {
  std::vector<double> values(product(shape));
  std::iota(values.begin(), values.end(), 1);
  return {shape, values};
}

std::vector<TensorDesc> common_layouts(const Dims& shape) {
  return {TensorDesc(DataType::float32, shape), TensorDesc::channels_last(DataType::float32, shape),
          TensorDesc::from_tag(DataType::float32, shape, "nChw8c")};
}

/// Small whole numbers, so that sums are exact and maxima tie, and sometimes special values.
Array whole_numbers(Random& random, const TensorDesc& desc) {
  const double special = random.pick({0.0, 0.0, 0.02, 0.25});
  std::vector<double> values(desc.element_count());
  for (double& value : values) {
    value = special > 0 && random.chance(special)
                ? random.pick({nan, infinity, -infinity, -infinity})
                : static_cast<double>(random.between(-9, 5));
  }
  const Array array(desc, random.pick({Array::Guard::after, Array::Guard::before}));
  array.assign(values);
  return array;
}

/// The values of each output.
std::vector<std::vector<double>> results(const Problem& problem, const Array& input,
                                         std::string_view candidate = {}) {
  const Plan plan(problem, candidate);
  const std::vector<Array> outputs(plan.problem().outputs.begin(), plan.problem().outputs.end());
  plan.run({input}, std::vector<View>(outputs.begin(), outputs.end()));
  std::vector<std::vector<double>> values;
  for (const Array& output : outputs) {
    EXPECT_TRUE(output.gaps_are_intact());
    values.push_back(output.values());
  }
  return values;
}

void expect_results(const Problem& problem, const Array& input,
                    const std::vector<std::vector<double>>& expected) {
  SCOPED_TRACE(to_string(problem));
  const auto check = [&](const std::vector<std::vector<double>>& actual) {
    ASSERT_EQ(actual.size(), expected.size());
    for (std::size_t i = 0; i < actual.size(); ++i) EXPECT_TRUE(are_equal(actual[i], expected[i]));
  };
  for_each_isa([&] { check(results(problem, input)); });
  for_each_gpu_plan(problem, [&](const Plan& plan) {
    std::vector<std::vector<double>> actual;
    for (const Array& output : GpuCall({problem.op, problem.options, {input}}, plan).run())
      actual.push_back(output.values());
    check(actual);
  });
}

TEST(Pool, RandomProblemsMatchTheReference) {
  Random random(1);
  std::vector<Operator> all = operators(Operator::max_pool1d, Operator::adaptive_avg_pool3d);
  all.insert(all.end(), 4, Operator::max_pool2d);
  all.insert(all.end(), 3, Operator::avg_pool2d);
  for_each_drawn(1200, draw_pool, all, [&](const Case& given) {
    const Array input = whole_numbers(random, given.inputs[0].desc());
    expect_results(given.problem(), input, results(given.problem(), input, "reference"));
  });
}

TEST(Pool, ImagesOfManyTilesMatchTheReference) {
  Random random(2);
  const std::pair<Operator, Options> pools[] = {
      {Operator::avg_pool2d, PoolOptions{.kernel_size = 3, .stride = 1, .padding = 1}},
      {Operator::max_pool2d, PoolOptions{.kernel_size = 3, .stride = 2, .padding = 1}},
      {Operator::max_pool2d, PoolOptions{.kernel_size = 2, .return_indices = true}},
      {Operator::adaptive_avg_pool2d, AdaptivePoolOptions{}}};
  for (const Dims& shape :
       some_of<Dims>({{2, 3, 300, 20}, {1, 70, 45, 45}, {1, 3, 9, 1100}, {1, 2700, 7, 7}})) {
    for (const TensorDesc& desc : common_layouts(shape)) {
      const Array input = whole_numbers(random, desc);
      for (const auto& [op, options] : pools) {
        const Problem problem{op, options, {desc}};
        expect_results(problem, input, results(problem, input, "reference"));
      }
    }
  }
}

TEST(Pool, BFloat16WithIndicesIsWidenedUnlessChannelsAreInside) {
  Random random(3);
  const Dims shape{2, 37, 60, 50};
  for (const char* tag : {"nchw", "nhwc", "nChw8c"}) {
    const Array input = whole_numbers(random, TensorDesc::from_tag(DataType::bfloat16, shape, tag));
    const Problem problem{Operator::max_pool2d,
                          PoolOptions{.kernel_size = 2, .return_indices = true},
                          {input.desc()}};
    const bool channels_inside = input.desc().offset(1, 1) == 1 && isa() != Isa::baseline;
    EXPECT_EQ(Plan(problem).candidate(), channels_inside ? "tiled" : "widened");
    expect_results(problem, input, results(problem, input, "reference"));
  }
}

TEST(Pool, NarrowImagesAreReadInPlace) {
  Random random(4);
  const std::pair<Operator, Options> pools[] = {
      {Operator::avg_pool2d, PoolOptions{.kernel_size = 3, .stride = 2, .padding = 1}},
      {Operator::max_pool2d, PoolOptions{.kernel_size = 3, .stride = 2, .padding = 1}},
      {Operator::adaptive_max_pool2d, AdaptivePoolOptions{}},
      {Operator::adaptive_avg_pool2d, AdaptivePoolOptions{}}};
  for (const DataType type : {DataType::bfloat16, DataType::float16}) {
    for (const TensorDesc& desc :
         {TensorDesc(type, {2, 3, 6, 41}), TensorDesc::channels_last(type, {2, 19, 6, 7}),
          TensorDesc::channels_last(type, {2, 64, 6, 7})}) {
      const Array input = whole_numbers(random, desc);
      for (const auto& [op, options] : pools) {
        const Problem problem{op, options, {input.desc()}};
        expect_results(problem, input, results(problem, input, "reference"));
        if (isa() != Isa::baseline) {
          EXPECT_EQ(Plan(problem).candidate(), "tiled");
        }
      }
    }
  }
}

TEST(Pool, BFloat16TakesBoundedScratchMemory) {
  for (const Index side : {50, 224, 700, 8192}) {
    const Plan plan({Operator::max_pool2d,
                     PoolOptions{.kernel_size = 5, .stride = 1},
                     {TensorDesc::channels_last(DataType::bfloat16, {8, 64, side, side})}});
    EXPECT_EQ(plan.candidate(), side <= 700 ? "widened" : "reference");
    EXPECT_LE(plan.scratch_bytes(1), std::size_t{4} << 20);
  }
}

TEST(Pool, CeilModeCountsPaddingButNotWhatLiesBeyond) {
  const PoolOptions options{.kernel_size = 7, .stride = 3, .padding = 3, .ceil_mode = true};
  expect_values({Operator::avg_pool1d, options, {counting({1, 1, 9})}},
                {10.0F / 7, 4, 39.0F / 7, 4});
}

TEST(Pool, CeilModeAddsNoWindowThatStartsAfterTheInput) {
  const Tensor y =
      max_pool2d(counting({1, 1, 6, 7}), {.kernel_size = 1, .stride = 2, .ceil_mode = true});
  EXPECT_EQ(y.shape(), (Dims{1, 1, 3, 4}));
}

TEST(Pool, CeilModeTakesAKernelLargerThanTheInput) {
  const PoolOptions options{.kernel_size = 3, .ceil_mode = true};
  expect_values({Operator::avg_pool1d, options, {counting({1, 2})}}, {1.5});
}

TEST(Pool, SamePaddingPutsTheOddPadAfterOrBefore) {
  PoolOptions options{.kernel_size = 2, .padding = Padding::same()};
  expect_values({Operator::max_pool1d, options, {counting({1, 5})}}, {2, 4, 5});
  options.padding = Padding::same(PaddingMode::same_lower);
  expect_values({Operator::max_pool1d, options, {counting({1, 5})}}, {1, 3, 5});
}

TEST(Pool, DilatedAverageCountsTheTapsInside) {
  const PoolOptions options{
      .kernel_size = 3, .stride = 1, .padding = 2, .dilation = 2, .count_include_pad = false};
  expect_values({Operator::avg_pool1d, options, {counting({1, 5})}}, {2, 3, 3, 3, 4});
}

TEST(Pool, AdaptiveWindowsOverlap) {
  expect_values({Operator::adaptive_avg_pool1d, AdaptivePoolOptions{3}, {counting({1, 5})}},
                {1.5, 3, 4.5});
}

TEST(Pool, NanWinsAndMinusInfinityHasAnIndexInItsWindow) {
  std::vector<double> image;
  std::vector<double> maxima;
  std::vector<double> indices;
  for (Index channels = 1; channels <= 33; ++channels) {
    image.insert(image.end(), {1, nan, -infinity, -infinity, 2, 5, -infinity, -infinity});
    maxima.insert(maxima.end(), {nan, -infinity});
    indices.insert(indices.end(), {1, 2});
    for (const TensorDesc& desc : common_layouts({1, channels, 2, 4})) {
      const Array x(desc);
      x.assign(image);
      expect_results({Operator::max_pool2d, PoolOptions{.kernel_size = 2}, {desc}}, x, {maxima});
      expect_results(
          {Operator::max_pool2d, PoolOptions{.kernel_size = 2, .return_indices = true}, {desc}}, x,
          {maxima, indices});
    }
  }
}

TEST(Pool, LongAveragesDoNotDrift) {
  const std::pair<Dims, Index> cases[] = {
      {{1, 2, 500, 500}, 1}, {{1, 64, 100, 100}, 1}, {{1, 1, 100000, 4}, 2}};
  for (const auto& [shape, columns] : cases) {
    const Array tenths(shape, {0.1});
    for (const TensorDesc& desc : common_layouts(shape)) {
      expect_values({Operator::adaptive_avg_pool2d,
                     AdaptivePoolOptions{{1, columns}},
                     {tenths.converted(desc)}},
                    std::vector(shape[1] * columns, 0.1), 1e-6);
    }
  }
}

TEST(Pool, ChannelsAndRowsMayBeFarApart) {
  constexpr Index far = (Index{1} << 31) + 5;
  for (const Dims& strides : {Dims{far, 2, 1}, Dims{1, far, 2}}) {
    const Array x = counting({2, 2, 2}).converted({DataType::float32, {2, 2, 2}, strides});
    expect_values({Operator::avg_pool2d, PoolOptions{.kernel_size = 2}, {x}}, {2.5, 6.5});
  }
}

TEST(Pool, AWindowOfNothingButPaddingIsEmpty) {
  const Array x = counting({1, 2});
  PoolOptions options{.kernel_size = 2, .padding = 1, .dilation = 3};
  expect_values({Operator::avg_pool1d, options, {x}}, {0});
  options.return_indices = true;
  expect_results({Operator::max_pool1d, options, {x.desc()}}, x, {{-infinity}, {-1}});
}

TEST(Pool, EmptyBatchesChannelsAndOutputsWork) {
  EXPECT_EQ(max_pool2d(counting({0, 3, 4, 4}), {.kernel_size = 2}).shape(), (Dims{0, 3, 2, 2}));
  EXPECT_EQ(adaptive_avg_pool2d(counting({2, 0, 4, 4})).shape(), (Dims{2, 0, 1, 1}));
  EXPECT_EQ(adaptive_max_pool2d(counting({3, 4, 4}), {.output_size = {0, 2}}).shape(),
            (Dims{3, 0, 2}));
}

TEST(Pool, ErrorsNameTheOperatorTheArgumentAndTheValue) {
  const auto expect_error = [](Operator op, const Options& options, const Dims& shape,
                               std::string_view text) {
    EXPECT_TRUE(fails_with([&] { run(op, options, {counting(shape)}); }, {name(op), text}));
  };
  using enum Operator;
  const Dims image{1, 2, 4, 4};
  expect_error(max_pool2d, PoolOptions{}, image, "kernel_size is ()");
  expect_error(max_pool2d, PoolOptions{.kernel_size = {2, 2, 2}}, image,
               "kernel_size is (2, 2, 2)");
  expect_error(max_pool2d, PoolOptions{.kernel_size = {2, 5}}, image, "kernel spans 5");
  expect_error(max_pool2d, PoolOptions{.kernel_size = 2, .stride = {1, 0}}, image,
               "stride is (1, 0)");
  expect_error(max_pool2d, PoolOptions{.kernel_size = 2, .dilation = {0, 1}}, image,
               "dilation is (0, 1)");
  expect_error(max_pool2d, PoolOptions{.kernel_size = 2, .padding = {0, -1}}, image,
               "padding is (0, -1)");
  expect_error(avg_pool2d, PoolOptions{.kernel_size = 3, .padding = 2}, image, "padding is 2");
  expect_error(max_pool2d, PoolOptions{.kernel_size = 2, .divisor_override = 3}, image,
               "divisor_override is 3");
  expect_error(avg_pool2d, PoolOptions{.kernel_size = 2, .return_indices = true}, image,
               "return_indices is true");
  expect_error(avg_pool2d, AdaptivePoolOptions{}, image, "options");
  expect_error(adaptive_avg_pool2d, AdaptivePoolOptions{.output_size = {-1, 2}}, image,
               "output_size is (-1, 2)");
  expect_error(adaptive_avg_pool1d, AdaptivePoolOptions{}, image,
               "input has the shape (1, 2, 4, 4)");
  expect_error(adaptive_avg_pool2d, AdaptivePoolOptions{}, {1, 2, 0, 4},
               "input has the shape (1, 2, 0, 4)");
}

}  // namespace
}  // namespace ranvier::test::pool_test
