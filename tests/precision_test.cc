// Float32 convolutions and products that may round their operands to bfloat16.

#include "support/check.h"

namespace ranvier::test::precision_test {
namespace {

constexpr auto bfloat16 = DataType::bfloat16;
constexpr auto fast = Precision::bfloat16;

/// Float32 values that rounding leaves as they are, so the usual bounds hold.
Array exact(Random& random, const Dims& shape) {
  return random.array({bfloat16, shape}).converted(random.layout(DataType::float32, shape));
}

Case random_case(Random& random) {
  const Index inputs = random.pick({3, 8, 21, 32, 150});
  const Index outputs = random.pick({2, 16, 70});
  const Index kernel = inputs > 100 ? 1 : random.pick({1, 3});
  const Index groups = random.pick({1, 1, 2});
  const Array image = exact(random, {1, groups * inputs, 5, 6});
  switch (random.between(0, 2)) {
    case 0:
      return {Operator::conv2d,
              ConvOptions{.padding = kernel / 2, .groups = groups, .precision = fast},
              {image, exact(random, {groups * outputs, inputs, kernel, kernel})}};
    case 1:
      return {Operator::conv_transpose2d,
              ConvTransposeOptions{.stride = 2, .groups = groups, .precision = fast},
              {image, exact(random, {groups * inputs, outputs, kernel, kernel})}};
    default:
      return {Operator::linear,
              MatmulOptions{.precision = fast},
              {exact(random, {random.pick({1, 90}), inputs}), exact(random, {outputs, inputs})}};
  }
}

TEST(Precision, SumsStayInFloat32) {
  for (int seed = 0; seed < case_count(24) && !HasFailure(); ++seed) {
    Random random(seed);
    Case given = random_case(random);
    add_random_steps(random, given);
    expect_accurate(given);
  }
}

TEST(Precision, AnUnknownValueIsAnError) {
  // NOLINTNEXTLINE(*.EnumCastOutOfRange): that is what it tests.
  constexpr auto unknown = static_cast<Precision>(9);
  const Array x({1, 1, 1}, {1});
  for (const Case& given :
       {Case{Operator::conv1d, ConvOptions{.precision = unknown}, {x, x}},
        Case{Operator::conv_transpose1d, ConvTransposeOptions{.precision = unknown}, {x, x}},
        Case{Operator::matmul, MatmulOptions{.precision = unknown}, {x, x}}}) {
    EXPECT_TRUE(fails_with([&] { given.run(); }, {name(given.op), "precision is 9"}));
  }
}

}  // namespace
}  // namespace ranvier::test::precision_test
