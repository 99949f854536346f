#include <cmath>

#include "core/integer.h"
#include "support/draw/draw.h"

namespace ranvier::test::matmul_test {
namespace {

constexpr auto float32 = DataType::float32;
constexpr auto bfloat16 = DataType::bfloat16;

TEST(Matmul, RandomProducts) {
  for_each_drawn(400, draw_matmul, {Operator::matmul, Operator::linear}, expect_accurate);
}

TEST(Matmul, NarrowWeightsMeetFewRowsAndMany) {
  Random random(2);
  for (const DataType type : {bfloat16, DataType::float16}) {
    for (const Index rows : {1, 13, 250}) {
      for (const Index columns : {35, 80}) {
        expect_accurate({Operator::matmul,
                         MatmulOptions{},
                         {random.array({type, {rows, 9}}), random.array({type, {9, columns}})}});
      }
    }
  }
}

TEST(Matmul, BatchesOfSmallNarrowMatrices) {
  Random random(3);
  for (const DataType type : {bfloat16, DataType::float16}) {
    Case given{Operator::matmul,
               MatmulOptions{},
               {random.array({type, {2, 47, 5, 7}}), random.array({type, {47, 7, 9}})}};
    add_random_steps(random, given);
    EXPECT_EQ(Plan(given.problem()).candidate(), "small");
    expect_accurate(given);
  }
}

TEST(Matmul, EveryTileShape) {
  Random random(1);
  for (Index rows = 1; rows <= 17; ++rows) {
    for (const Index columns : {1, 7, 8, 16, 17, 32, 40, 48, 63, 64, 65}) {
      expect_accurate({Operator::matmul,
                       MatmulOptions{},
                       {random.array({rows, 3}), random.array({3, columns})}});
    }
  }
}

/// Row-major operands with gaps, under the steps that a tile can do in registers.
Case random_small_product(Random& random) {
  const Index rows = random.between(1, 36);
  const Index depth = random.between(1, 20);
  const Index columns = random.chance(0.5) ? random.between(1, 17) : random.between(1, 130);
  const Index outer = random.pick({1, 1, 2});
  const Index inner = random.pick({1, 1, 3});
  const auto matrices = [&](Index count, Index height, Index width) {
    const Index row = width + random.pick({0, 0, 3});
    return random.array(TensorDesc(float32, {outer, count, height, width},
                                   {count * height * row + 1, height * row, row, 1}));
  };
  MatmulOptions options{.transpose_a = random.chance(0.3)};
  Case result{Operator::matmul,
              {},
              {options.transpose_a ? matrices(inner, depth, rows) : matrices(inner, rows, depth),
               matrices(random.pick({Index{1}, inner}), depth, columns),
               random.chance(0.4) ? random.array({columns}) : Array()},
              matrices(inner, rows, columns)};
  if (random.chance(0.4)) options.epilogue = {random.pick({Step::accumulate(), Step::add()})};
  if (!options.epilogue.empty() && options.epilogue[0].takes_operand())
    result.inputs.push_back(random.array(result.output.desc()));
  if (random.chance(0.3)) options.activation = Activation::relu;
  result.options = options;
  return result;
}

TEST(Matmul, RandomSmallProducts) {
  int taken = 0;
  const int count = case_count(150);
  for (int seed = 0; seed < count && !HasFailure(); ++seed) {
    Random random(seed);
    const Case given = random_small_product(random);
    expect_accurate(given);
    for_each_plan(given, [&](const Plan& plan) { taken += plan.candidate() == "small" ? 1 : 0; });
  }
  EXPECT_GT(taken, count);  // Of twice as many plans.
}

TEST(Matmul, ManyBoxesAndManyMatrices) {
  Random random(2);
  expect_accurate({Operator::linear,
                   MatmulOptions{},
                   {random.array({3, 450, 9}), random.array({20, 9}), random.array({20})}});
  expect_accurate(
      {Operator::matmul, MatmulOptions{}, {random.array({700, 5, 4}), random.array({700, 4, 6})}});
}

TEST(Matmul, FewRowsTimesALargeRowMajorMatrix) {
  Random random(4);
  for (const Index depth : {1001, 4000}) {
    const MatmulOptions options{.epilogue = {Step::accumulate()}, .activation = Activation::relu};
    expect_accurate({Operator::matmul,
                     options,
                     {random.array({3, depth}), random.array({depth, 270}), random.array({270})},
                     random.array({3, 270})});
  }
}

TEST(Matmul, AVectorTimesARowMajorMatrix) {
  Random random(5);
  for (const auto& [depth, columns] : {std::pair(1029, 83), std::pair(11, 4133)}) {
    const Case given{
        Operator::matmul,
        MatmulOptions{.activation = Activation::relu},
        {random.array({depth}), random.array({depth, columns}), random.array({columns})}};
    expect_accurate(given);
    int taken = 0;
    for_each_plan(given, [&](const Plan& plan) { taken += plan.candidate() == "scaled_rows"; });
    EXPECT_GT(taken, 0);
  }
  expect_accurate(
      {Operator::matmul, MatmulOptions{}, {Array({16384}, {0.1}), Array({16384, 20}, {1})}});
}

TEST(Matmul, LongSumsDoNotDrift) {
  for (const Index depth : {4096, 1'000'000}) {
    expect_accurate(
        {Operator::matmul, MatmulOptions{}, {Array({depth}, {0.1}), Array({depth}, {1})}});
  }
  expect_accurate(
      {Operator::matmul, MatmulOptions{}, {Array({2, 30'000}, {0.1}), Array({30'000, 5}, {1})}});
}

TEST(Matmul, SmallTermsAfterALargeOneAreNotLost) {
  for (const Index depth : {128, 256, 4608, 9000}) {
    // Each term is just under half a unit in the last place of the first.
    const Array row({2, depth}, {0x1.fp-25});
    row.set({0, 0}, 1);
    expect_accurate({Operator::matmul, MatmulOptions{}, {row, Array({depth, 3}, {1})}});
  }
}

TEST(Matmul, BFloat16SumsInFloat32) {
  const Array ones = Array({4096}, {1}).converted({bfloat16, {4096}});
  expect_values({Operator::matmul, MatmulOptions{}, {ones, ones}}, {4096});
}

TEST(Matmul, BFloat16ResultsMayBeSubnormal) {
  const auto narrow = [](const Dims& shape, double value) {
    return Array(shape, {value}).converted({bfloat16, shape});
  };
  const std::vector factors{narrow({3, 2}, 0x1p-63), narrow({2, 20}, 0x1p-63)};  // 2^-125
  const std::vector<double> expected(60, 0x1p-130);
  const double cancels = 0x1p-130 - 0x1p-125;
  expect_values(
      {Operator::matmul, MatmulOptions{}, {factors[0], factors[1], Array({20}, {cancels})}},
      expected);
  expect_values({Operator::matmul,
                 MatmulOptions{.epilogue = {Step::add()}},
                 {factors[0], factors[1], {}, narrow({3, 20}, cancels)}},
                expected);
  expect_values(
      {Operator::matmul, MatmulOptions{.activation = {Activation::clip, 0, 0x1p-130F}}, factors},
      expected);
}

TEST(Matmul, EmptyTensors) {
  EXPECT_EQ(linear(Array({1, 0, 1030}, {0}), Array({7, 1030}, {1})).shape(), (Dims{1, 0, 7}));
  const Array a({16, 0}, {0});
  const Array b({0, 16}, {0});
  const Array nans({16, 16}, {NAN});
  expect_values({Operator::matmul, MatmulOptions{}, {a, b}, nans}, std::vector(256, 0.0));
  expect_values({Operator::matmul,
                 MatmulOptions{.activation = Activation::square},
                 {a, b, Array({16}, {-3})},
                 nans},
                std::vector(256, 9.0));
}

TEST(Matmul, RowsFarApart) {
  Random random(3);
  constexpr Index far = (Index{1} << 31) + 5;
  const Array a = random.array({float32, {3, 20}, {far, 1}});
  const Array b = random.array({float32, {20, 3}, {1, far}});
  const Array output(TensorDesc(float32, {3, 3}, {far, 1}));
  const Case given{Operator::matmul, MatmulOptions{}, {a, b}};
  const std::vector<double> expected = given.run("reference").values();
  expect_values(given, expected, 1e-4);
  run(given.op, given.options, given.views(), {output});
  EXPECT_TRUE(are_close(output.values(), expected, [](std::size_t) { return 1e-4; }));
}

TEST(Matmul, ErrorsNameTheArgumentAndItsValue) {
  const Array a({2, 3, 4}, {0});
  EXPECT_TRUE(fails_with([&] { matmul(a, Array({5, 6}, {0})); },
                         {"matmul", "(2, 3, 4)", "(5, 6)", "summed"}));
  EXPECT_TRUE(fails_with([&] { matmul(a, Array({3, 4, 6}, {0})); }, {"batch", "(3, 4, 6)"}));
  EXPECT_TRUE(fails_with([&] { matmul(a, Array(Dims{}, {0})); }, {"at least one dimension"}));
  EXPECT_TRUE(fails_with([&] { linear(a, a); }, {"linear", "weight", "(2, 3, 4)"}));
  EXPECT_TRUE(fails_with([&] { linear(a, Array({5, 4}, {0}), Array({4}, {0})); }, {"bias", "(4)"}));
  EXPECT_TRUE(fails_with([&] { const Linear layer(Array({5, 4}, {0}), Array({4}, {0})); },
                         {"bias", "(4)"}));
  EXPECT_TRUE(
      fails_with([&] { matmul(a, Array(TensorDesc(bfloat16, {4, 2}))); }, {"float32", "bfloat16"}));
}

}  // namespace
}  // namespace ranvier::test::matmul_test
