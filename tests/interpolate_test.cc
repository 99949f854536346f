#include <cmath>

#include "support/draw/draw.h"
#include "support/samples.h"

namespace ranvier::test::interpolate_test {
namespace {

void add_samples(Random& random, std::vector<Case>& cases) {
  cases.push_back({Operator::interpolate,
                   InterpolateOptions{.size = {75, 131}, .mode = Interpolation::bicubic},
                   {random.array({1, 21, 41, 43})}});
  cases.push_back({Operator::interpolate,
                   InterpolateOptions{.scale_factor = {2}, .mode = Interpolation::bilinear},
                   {random.channels_last({1, 70, 27, 31})}});
}

const MoreSamples resamplings(add_samples);

/// Cubic weights are negative in places, so the largest input scales every error.
void expect_near_reference(const Case& given) {
  const std::vector<double> expected = given.run("reference").values();
  for_each_result(given, [&](const Array& result, std::string_view) {
    EXPECT_TRUE(are_close(result.values(), expected, [&](std::size_t i) {
      return 2e-5 + std::max(1e-5 * std::abs(expected[i]),
                             2 * rounding_error(result.desc().type(), expected[i]));
    }));
  });
}

TEST(Interpolate, RandomSizesStepsAndLayouts) {
  for_each_drawn(250, draw_interpolate, {Operator::interpolate}, expect_near_reference);
}

TEST(Interpolate, ImagesOfManyBoxes) {
  Random random(1);
  for (const Index channels : {3, 20}) {
    const Dims shape{1, channels, 9, 4000 / channels};
    for (const Array& input : {random.array(shape), random.channels_last(shape)}) {
      for (const double factor : {0.4, 2.2}) {
        const InterpolateOptions options{.scale_factor = {1.3, factor},
                                         .mode = Interpolation::bilinear};
        expect_near_reference({Operator::interpolate, options, {input}});
      }
    }
  }
}

TEST(Interpolate, VolumesOfWidePixels) {
  Random random(3);
  const Array input = random.channels_last({1, 17, 4, 5, 6});
  for (const PerAxis& size : {PerAxis{9, 8, 13}, PerAxis{9, 3, 4}, PerAxis{2, 8, 4}}) {
    for (const Interpolation mode : {Interpolation::nearest, Interpolation::trilinear}) {
      expect_near_reference(
          {Operator::interpolate, InterpolateOptions{.size = size, .mode = mode}, {input}});
    }
  }
}

TEST(Interpolate, StaysInsideShortRows) {
  Random random(2);
  for (Index width = 1; width <= 65; ++width) {
    for (const auto guard : {Array::Guard::after, Array::Guard::before}) {
      const Array x(TensorDesc(DataType::float32, {1, 5, width}), guard);
      x.assign(random.array(x.shape()).values());
      for (const Index size : {Index{5}, 66 - width}) {
        expect_near_reference({Operator::interpolate,
                               InterpolateOptions{.size = size, .mode = Interpolation::linear},
                               {x}});
      }
    }
  }
}

TEST(Interpolate, RowsFarApart) {
  const Array x(TensorDesc(DataType::float32, {1, 1, 3, 2}, {1, 1, (Index{1} << 31) + 5, 1}));
  x.assign({1, 3, 5, 7, 9, 11});
  const InterpolateOptions options{.size = {2, 1}, .mode = Interpolation::bilinear};
  expect_values({Operator::interpolate, options, {x}}, {3, 9});
}

TEST(Interpolate, LongMeansDoNotDrift) {
  const InterpolateOptions options{.size = 1, .mode = Interpolation::area};
  expect_values({Operator::interpolate, options, {Array({1, 1, 6000}, {0.1})}}, {0.1}, 1e-6);
  expect_values({Operator::interpolate, options, {Array({1, 1, 6000, 1}, {0.1})}}, {0.1}, 1e-6);
}

}  // namespace
}  // namespace ranvier::test::interpolate_test
