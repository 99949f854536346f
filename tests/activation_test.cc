#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <numbers>
#include <random>
#include <string>
#include <tuple>
#include <vector>

#include "ops/activation_reference.h"
#include "support/check.h"

namespace ranvier::test::activation_test {
namespace {

constexpr float infinity = std::numeric_limits<float>::infinity();
constexpr float nan = std::numeric_limits<float>::quiet_NaN();

std::vector<ActivationFn> every_function() {
  using enum Activation;
  std::vector<ActivationFn> functions{{leaky_relu, -2.5F}, {leaky_relu, 0},
                                      {elu, 1.67326F},     {linear, 0.3F, -0.9F},
                                      {softplus, 0.3F},    {softplus, -2.3F},
                                      {softplus, 1e-4F},   {softplus, 3, infinity},
                                      {softplus, 1, 2},    {clip, 0, 6},
                                      {clip, 2, 1},        {clip, nan, 1},
                                      {clip, 0, nan},      {hardsigmoid, 0.2F, 0.5F}};
  for (std::size_t kind = 0; kind < std::size(Names<Activation>::values); ++kind) {
    functions.emplace_back(static_cast<Activation>(kind));
  }
  for (const float exponent : {0.0F, 2.0F, 3.0F, 0.5F, -0.5F, -1.0F, -2.0F, -3.0F, 4.0F, 2.5F, 0.3F,
                               -0.75F, 100.0F, -1001.0F, 3e6F, 1e20F, infinity, -infinity, nan}) {
    functions.emplace_back(pow, exponent);
  }
  return functions;
}

std::string describe(const ActivationFn& function) {
  return (testing::Message() << name(function.kind) << '(' << function.alpha << ", "
                             << function.beta << ')')
      .GetString();
}

/// Special values, every binade, the range where the functions bend, and the neighbours of 1.
std::vector<float> arguments() {
  std::vector<float> values{0,
                            0.5F,
                            1,
                            1.5F,
                            2.5F,
                            3,
                            20,
                            88.72F,
                            88.73F,
                            8388607.5F,
                            infinity,
                            nan,
                            std::numeric_limits<float>::denorm_min(),
                            std::numeric_limits<float>::min(),
                            std::numeric_limits<float>::max()};
  const std::uint32_t stride = 25000700 / test::case_count(100);
  for (std::uint32_t bits = 0; bits < 0x30000000; bits += stride) {
    values.push_back(std::bit_cast<float>(bits));
  }
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): a test must repeat.
  for (const float end : {4.0F, 16.0F, 120.0F, 2.2e6F}) {
    std::uniform_real_distribution<float> uniform(0, end);
    std::generate_n(std::back_inserter(values), test::case_count(6000),
                    [&] { return uniform(random); });
  }
  // Sine and cosine cancel next to the multiples of pi / 2.
  for (int turn = 1; turn < 1'400'000; turn += 1 + turn / test::case_count(300))
    values.push_back(static_cast<float>(turn * std::numbers::pi / 2));
  for (int step = -test::case_count(500); step <= test::case_count(500); ++step)
    values.push_back(1 + static_cast<float>(step) * 0x1p-24F);
  for (std::size_t i = values.size(); i-- > 0;) values.push_back(-values[i]);
  return values;
}

/// The error that the contract allows at `x`.
double tolerance(Activation kind, float x, double expected) {
  using enum Activation;
  const double size = std::max<double>(std::abs(expected), std::numeric_limits<float>::min());
  const double ulp = std::ldexp(1.0, std::ilogb(size) - 23);
  switch (kind) {
    case exp:
    case log:
    case tanh:
    case sigmoid:
    case softplus:
    case elu:
    case rsqrt:
    case erf:
    case sin:
    case cos:
    case hardswish: return 4 * ulp;
    case gelu:
    case gelu_tanh:
    case silu:
    case mish:
    case pow: return size * (std::abs(x) <= 3 ? 1e-6 : 2e-5);
    default: return 0;  // Correctly rounded.
  }
}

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
    const std::vector<float> x = arguments();
    for (const ActivationFn& function : every_function()) {
      const std::vector<float> y = activated(function, x);
      for (std::size_t i = 0; i < x.size(); ++i) {
        const double expected = ops::reference_activation(function, x[i]);
        if (y[i] == static_cast<float>(expected) || (std::isnan(y[i]) && std::isnan(expected)))
          continue;
        ASSERT_TRUE(std::isfinite(expected) &&
                    std::abs(y[i] - expected) <= tolerance(function.kind, x[i], expected))
            << describe(function) << " of " << x[i] << " is " << y[i] << ", not " << expected;
      }
    }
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
    for (const ActivationFn& function : every_function()) {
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
    const std::vector<float> x = arguments();
    std::vector<float> mixed;
    for (const float value : x) {
      const bool huge = mixed.size() % 512 == 0;  // Few, since sine and cosine are slow on these.
      mixed.insert(mixed.end(), {value, huge ? -1e7F : -100.0F});
    }
    for (const ActivationFn& function : every_function()) {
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
