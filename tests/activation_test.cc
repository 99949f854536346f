#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <tuple>
#include <vector>

#include "support/activations.h"
#include "support/check.h"

namespace ranvier::test::activation_test {
namespace {

constexpr float infinity = std::numeric_limits<float>::infinity();
constexpr float nan = std::numeric_limits<float>::quiet_NaN();

std::vector<float> activated(const ActivationFn& function, std::span<const float> values) {
  const Tensor result = activate({values.data(), {std::ssize(values)}}, function);
  return {result.values().begin(), result.values().end()};
}

bool same_bits(float a, float b) {
  return std::bit_cast<std::uint32_t>(a) == std::bit_cast<std::uint32_t>(b) ||
         (std::isnan(a) && std::isnan(b));
}

float activated(const ActivationFn& function, float x) { return activated(function, {&x, 1})[0]; }

TEST(Activations, MeetTheirBounds) {
  test::for_each_isa([] {
    const std::vector<float> x = activation_arguments();
    for (const ActivationFn& function : every_activation())
      ASSERT_TRUE(meet_their_bounds(function, x, activated(function, x)));
  });
}

TEST(Activations, GiveTheirLimitsAtInfinity) {
  test::for_each_isa([] {
    using enum Activation;
    const std::tuple<ActivationFn, float, float> limits[] = {{relu, 0, infinity},
                                                             {{leaky_relu, 0}, 0, infinity},
                                                             {tanh, -1, 1},
                                                             {{elu, 2}, -2, infinity},
                                                             {softplus, 0, infinity},
                                                             {{softplus, -2}, -infinity, 0},
                                                             {sigmoid, 0, 1},
                                                             {gelu, 0, infinity},
                                                             {gelu_tanh, 0, infinity},
                                                             {silu, 0, infinity},
                                                             {mish, 0, infinity},
                                                             {hardswish, 0, infinity},
                                                             {hardsigmoid, 0, 1},
                                                             {exp, 0, infinity},
                                                             {erf, -1, 1},
                                                             {{pow, 5}, -infinity, infinity},
                                                             {{pow, -1.5F}, 0, 0}};
    for (const auto& [function, below, above] : limits) {
      EXPECT_EQ(activated(function, -infinity), below) << describe(function);
      EXPECT_EQ(activated(function, infinity), above) << describe(function);
    }
  });
}

TEST(Activations, PropagateNan) {
  test::for_each_isa([] {
    for (const ActivationFn& function : every_activation()) {
      const bool constant = function.kind == Activation::pow && function.alpha == 0;
      EXPECT_NE(std::isnan(activated(function, nan)), constant) << describe(function);
    }
  });
}

TEST(Activations, KeepKnownValues) {
  test::for_each_isa([] {
    using enum Activation;
    for (const Activation form : {gelu, gelu_tanh}) {
      EXPECT_EQ(activated(form, 5e30F), 5e30F);
      EXPECT_EQ(activated(form, 10.6F), 10.6F);
    }
    EXPECT_EQ(activated(softplus, 100), 100);
    EXPECT_FLOAT_EQ(activated(softplus, -75), 2.678637e-33F);
    EXPECT_EQ(activated(exp, 0), 1);
    EXPECT_EQ(activated(log, 1), 0);
    EXPECT_EQ(activated(sigmoid, 0), 0.5F);
    EXPECT_EQ(activated(round, 2.5F), 2);
    EXPECT_EQ(activated({clip, 2, 1}, 0), 1);
    EXPECT_EQ(activated({pow, 5}, -2), -32);
    EXPECT_EQ(activated({pow, -3}, -0.0F), -infinity);
    EXPECT_TRUE(std::isnan(activated({pow, 2.5F}, -2)));
    EXPECT_EQ(activated(cos, 0), 1);
    for (const Activation odd : {tanh, erf, sin, floor, ceil})
      EXPECT_TRUE(std::signbit(activated(odd, -0.0F))) << name(odd);
  });
}

// Some formulas take a shortcut when a whole vector is in their common range.
TEST(Activations, BitsDoNotDependOnNeighbours) {
  test::for_each_isa([] {
    const std::vector<float> x = activation_arguments();
    std::vector<float> mixed;
    for (const float value : x) {
      const bool huge = mixed.size() % 512 == 0;  // Few, since sine and cosine are slow on these.
      mixed.insert(mixed.end(), {value, huge ? -1e7F : -100.0F});
    }
    for (const ActivationFn& function : every_activation()) {
      const std::vector<float> plain = activated(function, x);
      const std::vector<float> beside_outliers = activated(function, mixed);
      for (std::size_t i = 0; i < x.size(); ++i) {
        ASSERT_TRUE(same_bits(plain[i], beside_outliers[2 * i]))
            << describe(function) << " of " << x[i];
      }
    }
  });
}

TEST(Activations, ShortRowsKeepTheirBitsAndTouchNothingElse) {
  test::for_each_isa([] {
    test::Random random(1);
    for (test::Index columns = 1; columns <= 65; ++columns) {
      const TensorDesc rows(DataType::float32, {3, columns}, {columns + 2, 1});
      for (const auto guard : {test::Array::Guard::after, test::Array::Guard::before}) {
        const test::Array x(rows, guard);
        const std::vector<double> values = random.array(rows).values();
        x.assign(values);
        run(Operator::elementwise, ElementwiseOptions{.activation = Activation::gelu}, {x}, {x});
        const auto dense =
            activated(Activation::gelu, std::vector<float>(values.begin(), values.end()));
        EXPECT_TRUE(test::are_equal(x.values(), {dense.begin(), dense.end()}));
        EXPECT_TRUE(x.gaps_are_intact());
      }
    }
  });
}

}  // namespace
}  // namespace ranvier::test::activation_test
