#include <cmath>
#include <numbers>

#include "support/draw/draw.h"
#include "support/samples.h"

namespace ranvier::test::norm_test {
namespace {

constexpr DataType float32 = DataType::float32;

/// Expects every result within the bound: 1e-5 of `scale` plus the result's size.
void expect_reference(const Case& given, double scale = 1) {
  Case wide = given;
  if (given.output.desc().present())
    wide.output = given.output.converted({float32, given.output.shape()});
  const std::vector<double> expected = wide.run("reference").values();
  for_each_result(given, [&](const Array& result, std::string_view) {
    EXPECT_TRUE(are_close(result.values(), expected, [&](std::size_t i) {
      return 1e-5 * scale + std::max(1e-5 * std::abs(expected[i]),
                                     2 * rounding_error(result.desc().type(), expected[i]));
    }));
  });
}

TEST(Norm, RandomLayoutsAndSteps) {
  std::vector<Operator> all = operators(Operator::layer_norm, Operator::instance_norm);
  all.push_back(Operator::local_response_norm);
  // The steps' operands scale the error.
  for_each_drawn(250, draw_norm, all, [](const Case& given) { expect_reference(given, 10); });
}

TEST(Norm, TheMeanOfAChannelWithAnInfinityIsInfinite) {
  for (const Dims& order : {Dims{0, 1, 2}, Dims{0, 2, 1}}) {
    const Array x =
        Array({3, 2, 300}, {1}).converted(TensorDesc::ordered(float32, {3, 2, 300}, order));
    x.set({0, 1, 0}, -HUGE_VAL);
    const Case given{
        Operator::batch_norm, BatchNormOptions{.training = true, .return_statistics = true}, {x}};
    for_each_isa([&] {
      EXPECT_TRUE(are_equal(given.run_all(Plan(given.problem()))[1].values(), {1, -HUGE_VAL}));
    });
  }
}

TEST(Norm, ContiguousRowsInPlace) {
  Random random(5);
  for (const Index length : {128, 147, 300, 2100}) {
    for (const Index rows : {1, 2, 3, 11}) {
      const Operator op = random.pick({Operator::layer_norm, Operator::rms_norm});
      const Array weight = random.array({length});
      const Array skip = random.array({rows, length});
      const Array x = random.array({rows, length});
      // Rows that plain sums cannot do, among those that they can.
      for (Index i = 0; i < length && rows > 2; ++i) x.set({1, i}, x.get({1, i}) + 1e6);
      if (rows > 3) x.set({5, 0}, 1e30);
      if (rows > 3) x.set({7, length - 1}, NAN);
      expect_reference({op, LayerNormOptions{}, {x, weight}});
      expect_reference({op, LayerNormOptions{}, {x, {}, weight, skip}});

      const auto both = [&](std::string_view candidate) {
        const Case given{
            op, LayerNormOptions{.return_sum = true}, {x.clone(), weight, weight, skip.clone()}};
        Plan(given.problem(), candidate).run(given.views(), {given.inputs[0], given.inputs[3]});
        return std::pair(given.inputs[0].values(), given.inputs[3].values());
      };
      const auto expected = both("reference");
      for_each_isa([&] {
        for (const std::string_view candidate : {"streamed", "tiled"}) {
          const auto [output, sum] = both(candidate);
          EXPECT_TRUE(are_close(output, expected.first, [&](std::size_t i) {
            return 1e-5 * (1 + std::abs(expected.first[i]));
          }));
          EXPECT_TRUE(are_equal(sum, expected.second));
        }
      });
    }
  }
}

TEST(Norm, VarianceDoesNotCancel) {
  expect_values(
      {Operator::layer_norm, LayerNormOptions{}, {Array({4}, {40000, 40001, 40002, 40003})}},
      {-1.341635, -0.447212, 0.447212, 1.341635}, 1e-6);
  expect_values({Operator::layer_norm, LayerNormOptions{}, {Array({256}, {1234})}},
                std::vector(256, 0.0));

  // The values that a column's first pivot is taken from are far from all the others.
  Random random(1);
  const Array x = random.array(TensorDesc::ordered(float32, {8, 192}, {1, 0}));
  for (Index at = 0; at < 8; ++at) x.set({3, at}, 1e4);
  expect_reference({Operator::layer_norm, LayerNormOptions{}, {x}}, 0.1);
}

TEST(Norm, ValuesAtTheEndsOfTheRange) {
  for (const double size : {3e38, 1e20, 1e-25}) {
    const double root = std::numbers::sqrt3;
    expect_values({Operator::layer_norm,
                   LayerNormOptions{.eps = 0},
                   {Array({4}, {size, -size, -size, -size})}},
                  {root, -1 / root, -1 / root, -1 / root}, 2e-6);
    expect_values({Operator::rms_norm, LayerNormOptions{.eps = 0}, {Array({2}, {size, -size})}},
                  {1, -1}, 2e-6);
  }
}

TEST(Norm, LongSumsDoNotDrift) {
  // Two values in turn have a known result, and their rounding errors do not average out.
  const Index count = Index{1} << 24;
  std::vector<float> x(count, 0.1F);
  for (Index i = 1; i < count; i += 2) x[i] = 0.7F;
  std::vector<float> y(count);
  for (const TensorDesc& desc :
       {TensorDesc(float32, {1, count}), TensorDesc(float32, {7, count / 8}, {1, 7})}) {
    for_each_isa([&] {
      run(Operator::layer_norm, LayerNormOptions{.eps = 0}, {ConstView(x.data(), desc)},
          {View(y.data(), desc)});
      for (Index i = 0; i < desc.element_count(); i += 100'003)
        ASSERT_NEAR(y[i], i % 2 == 0 ? -1 : 1, 2e-6) << i;
    });
  }
}

TEST(Norm, StaysInsideShortTensors) {
  Random random(2);
  for (Index count = 1; count <= 65; count += count < 18 ? 1 : 47) {
    for (const auto guard : {Array::Guard::after, Array::Guard::before}) {
      const auto array = [&](const Dims& shape) {
        const Array result(TensorDesc(float32, shape), guard);
        result.assign(random.array(shape).values());
        return result;
      };
      const Array x = array({2, count});
      const Array w = array({count});
      expect_reference({Operator::layer_norm, LayerNormOptions{}, {x, w, w, x}, array({2, count})});
      expect_reference(
          {Operator::batch_norm, BatchNormOptions{.training = true}, {x, {}, {}, w, w}});
    }
  }
}

TEST(Norm, OtherRowsKeepTheirBits) {
  Random random(3);
  for (const Dims& order : {Dims{0, 1}, Dims{1, 0}}) {
    const Array x = random.array(TensorDesc::ordered(float32, {21, 50}, order));
    const Array changed = x.clone();
    changed.set({20, 7}, 1e30);
    for_each_isa([&] {
      const auto others = [](const Array& input) {
        std::vector<double> values =
            Case{Operator::layer_norm, LayerNormOptions{}, {input}}.run().values();
        values.resize(values.size() - 50);
        return values;
      };
      EXPECT_TRUE(are_equal(others(changed), others(x)));
    });
  }
}

TEST(Norm, RunningStatisticsOfLinesThatThreadsShare) {
  Random random(4);
  for (const Array& x : {random.array({3, 2, 150, 101}), random.channels_last({2, 9, 70, 71})}) {
    for (const bool batch : {true, false}) {
      const auto updated = [&](std::string_view candidate) {
        const Array mean({x.shape()[1]}, {0.5});
        const Array variance({x.shape()[1]}, {2});
        const Case given{batch ? Operator::batch_norm : Operator::instance_norm,
                         batch ? Options(BatchNormOptions{.training = true, .momentum = 0.9})
                               : Options(InstanceNormOptions{.momentum = 0.9}),
                         {x, mean, variance}};
        Plan(given.problem(), candidate).run(given.views(), {Array(x.desc()), mean, variance});
        std::vector<double> both = mean.values();
        for (const double value : variance.values()) both.push_back(value);
        return both;
      };
      EXPECT_TRUE(
          are_close(updated("tiled"), updated("reference"), [](std::size_t) { return 1e-6; }));
    }
  }
}

void add_samples(Random& random, std::vector<Case>& cases) {
  const Dims shape{1, 20, 61, 67};
  const Array weight = random.array({20});
  for (const Array& x : {random.array(shape), random.channels_last(shape)}) {
    cases.push_back({Operator::group_norm,
                     GroupNormOptions{.num_groups = 2, .activation = Activation::silu},
                     {x, weight, weight}});
    cases.push_back({Operator::layer_norm,
                     LayerNormOptions{.activation = Activation::tanh},
                     {x, random.array({67}), {}, x}});
    cases.push_back({Operator::local_response_norm, LocalResponseNormOptions{}, {x}});
  }
  const Array rows = random.array({451, 277});
  cases.push_back(
      {Operator::layer_norm, LayerNormOptions{}, {rows, random.array({277}), {}, rows}});
  cases.push_back(
      {Operator::batch_norm, BatchNormOptions{.training = true}, {random.array({9, 3, 65, 67})}});
  cases.push_back({Operator::batch_norm,
                   BatchNormOptions{},
                   {random.channels_last(shape), weight, Array({20}, {2})}});
}

const MoreSamples norm_samples(add_samples);

}  // namespace
}  // namespace ranvier::test::norm_test
