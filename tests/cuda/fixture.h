#pragma once

// What is particular to the GPU. The operators' own tests reach it through `for_each_result`.

#include <cmath>

#include "support/gpu.h"
#include "support/gpu_memory.h"
#include "support/samples.h"

namespace ranvier::test::cuda_test {

inline constexpr DataType float32 = DataType::float32;
inline constexpr DataType float16 = DataType::float16;
inline constexpr DataType bfloat16 = DataType::bfloat16;

struct Cuda : testing::Test {
  void SetUp() override {
    if (!tests_gpu()) GTEST_SKIP() << "no GPU is being tested, so no kernel can run";
  }

  Random random{1};
};

/// The error that an output may have, besides the rounding to its type.
struct Bound {
  double absolute = 1e-5;
  double relative = 1e-5;
};

/// Every output of the CPU's reference, on the same values in float32.
inline std::vector<std::vector<double>> reference_values(Case given) {
  for (Array& input : given.inputs) {
    if (size_of(input.desc().type()) == 2) input = input.converted({float32, input.shape()});
  }
  const Plan plan(given.problem(), "reference");
  const std::vector<Array> outputs(plan.problem().outputs.begin(), plan.problem().outputs.end());
  plan.run(given.views(), std::vector<View>(outputs.begin(), outputs.end()));
  std::vector<std::vector<double>> values(outputs.size());
  std::ranges::transform(outputs, values.begin(), &Array::values);
  return values;
}

/// The last of `bounds` also serves the outputs after it. `overwritten` lists, for the first
/// outputs, the inputs that they replace.
inline void expect_reference(const Case& given, const std::vector<Bound>& bounds = {Bound()},
                             const std::vector<int>& overwritten = {}) {
  SCOPED_TRACE(to_string(given.problem()));
  const auto expected = reference_values(given);
  for_each_gpu_plan(given.problem(), [&](const Plan& plan) {
    GpuCall call(given, plan);
    for (std::size_t o = 0; o < overwritten.size(); ++o)
      call.outputs[o] = call.inputs[overwritten[o]];
    const std::vector<Array> results = call.run();
    for (std::size_t o = 0; o < results.size(); ++o) {
      const Bound bound = bounds[std::min(o, bounds.size() - 1)];
      const DataType type = results[o].desc().type();
      const double* const exact = expected[o].data();
      const auto allowed = [&](std::size_t i) {
        return bound.absolute + bound.relative * std::abs(exact[i]) +
               rounding_error(type, exact[i]);
      };
      EXPECT_TRUE(are_close(results[o].values(), expected[o], allowed)) << "in output " << o;
    }
  });
}

inline void expect_same_bits(const std::vector<Array>& actual, const std::vector<Array>& expected) {
  for (std::size_t o = 0; o < expected.size(); ++o)
    EXPECT_TRUE(have_same_bits(actual[o], expected[o])) << "in output " << o;
}

inline Plan gpu_plan(const Case& given) { return Plan(on_gpu(given.problem())); }

}  // namespace ranvier::test::cuda_test
