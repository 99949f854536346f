#include "support/activations.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <numbers>
#include <random>

#include "ops/activation_reference.h"
#include "support/array.h"

namespace ranvier::test {

double activation_tolerance(Activation kind, float x, double expected) {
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

std::vector<ActivationFn> every_activation() {
  using enum Activation;
  std::vector<ActivationFn> functions{{leaky_relu, -2.5F}, {leaky_relu, 0},
                                      {elu, 1.67326F},     {linear, 0.3F, -0.9F},
                                      {softplus, 0.3F},    {softplus, -2.3F},
                                      {softplus, 1e-4F},   {softplus, 3, INFINITY},
                                      {softplus, 1, 2},    {clip, 0, 6},
                                      {clip, 2, 1},        {clip, NAN, 1},
                                      {clip, 0, NAN},      {hardsigmoid, 0.2F, 0.5F}};
  for (std::size_t kind = 0; kind < std::size(Names<Activation>::values); ++kind) {
    functions.emplace_back(static_cast<Activation>(kind));
  }
  for (const float exponent : {0.0F, 2.0F, 3.0F, 0.5F, -0.5F, -1.0F, -2.0F, -3.0F, 4.0F, 2.5F, 0.3F,
                               -0.75F, 100.0F, -1001.0F, 3e6F, 1e20F, INFINITY, -INFINITY, NAN}) {
    functions.emplace_back(pow, exponent);
  }
  return functions;
}

std::string describe(const ActivationFn& function) {
  return (testing::Message() << name(function.kind) << '(' << function.alpha << ", "
                             << function.beta << ')')
      .GetString();
}

std::vector<float> activation_arguments() {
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
                            INFINITY,
                            NAN,
                            std::numeric_limits<float>::denorm_min(),
                            std::numeric_limits<float>::min(),
                            std::numeric_limits<float>::max()};
  const std::uint32_t stride = 25000700 / case_count(100);
  for (std::uint32_t bits = 0; bits < 0x30000000; bits += stride) {
    values.push_back(std::bit_cast<float>(bits));
  }
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): a test must repeat.
  for (const float end : {4.0F, 16.0F, 120.0F, 2.2e6F}) {
    std::uniform_real_distribution<float> uniform(0, end);
    std::generate_n(std::back_inserter(values), case_count(6000), [&] { return uniform(random); });
  }
  // Sine and cosine cancel next to the multiples of pi / 2.
  for (int turn = 1; turn < 1'400'000; turn += 1 + turn / case_count(300))
    values.push_back(static_cast<float>(turn * std::numbers::pi / 2));
  for (int step = -case_count(500); step <= case_count(500); ++step)
    values.push_back(1 + static_cast<float>(step) * 0x1p-24F);
  for (std::size_t i = values.size(); i-- > 0;) values.push_back(-values[i]);
  return values;
}

testing::AssertionResult meet_their_bounds(const ActivationFn& function, std::span<const float> x,
                                           std::span<const float> y) {
  for (std::size_t i = 0; i < x.size(); ++i) {
    const double expected = ops::reference_activation(function, x[i]);
    if (y[i] == static_cast<float>(expected) || (std::isnan(y[i]) && std::isnan(expected)))
      continue;
    if (std::isfinite(expected) &&
        std::abs(y[i] - expected) <= activation_tolerance(function.kind, x[i], expected))
      continue;
    return testing::AssertionFailure()
           << describe(function) << " of " << x[i] << " is " << y[i] << ", not " << expected;
  }
  return testing::AssertionSuccess();
}

}  // namespace ranvier::test
