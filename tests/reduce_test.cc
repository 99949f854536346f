#include <cmath>

#include "core/integer.h"
#include "support/draw/draw.h"
#include "support/quantized.h"
#include "support/samples.h"

namespace ranvier::test::reduce_test {
namespace {

constexpr DataType float32 = DataType::float32;

void add_samples(Random& random, std::vector<Case>& cases) {
  const Array planar = random.array({3, 37, 41, 43});
  cases.push_back({Operator::sum, ReduceOptions{}, {planar}});
  cases.push_back({Operator::argmax, ReduceOptions{.dim = 1}, {planar}});
  cases.push_back({Operator::vector_norm,
                   ReduceOptions{.dim = {0, 2, 3}, .ord = 1},
                   {random.channels_last(planar.shape())}});
  cases.push_back({Operator::cumsum, DimOptions{2}, {planar}});
}

const MoreSamples reductions(add_samples);

TEST(Reduce, RandomDimensionsTypesAndLayouts) {
  for_each_drawn(520, draw_reduction,
                 {Operator::sum, Operator::sum, Operator::amin, Operator::amax, Operator::argmin,
                  Operator::argmax, Operator::any, Operator::all, Operator::cumsum},
                 expect_exact);
}

TEST(Reduce, StaysInsideShortTensors) {
  for (Index count = 1; count <= 65; ++count) {
    for (const auto guard : {Array::Guard::after, Array::Guard::before}) {
      const Array x(TensorDesc(float32, {2, count}), guard);
      x.assign(std::vector(2 * count, -1.0));
      const auto length = static_cast<double>(count);
      expect_values({Operator::sum, ReduceOptions{.dim = 1}, {x}}, {-length, -length});
      expect_values({Operator::prod, ReduceOptions{.dim = 0}, {x}}, std::vector(count, 1.0));
      expect_values({Operator::argmax, ReduceOptions{.dim = 1}, {x}}, {0, 0});
    }
  }
}

TEST(Reduce, LongSumsDoNotDrift) {
  constexpr Index count = 1'000'000;
  const Array tenths({count}, {0.1});
  const auto* const data = reinterpret_cast<const float*>(tenths.bytes().data());
  for_each_isa([&] {
    for (const Index columns : {1, 2, 40, 250}) {
      const ConstView x{data, TensorDesc(float32, {count / columns, columns})};
      EXPECT_NEAR(mean(x, {.dim = 0}).values()[0], 0.1, 1e-6);
      const double sum = 0.1 * static_cast<double>(x.desc.size(0));
      EXPECT_NEAR(cumsum(x, {0}).values()[count - 1], sum, 1e-7 * sum);
    }
  });
}

TEST(Reduce, PartsAgreeOnTheFirstExtreme) {
  const Array x({2, 150'000}, {1});
  for (const double extreme : {2.0, double{NAN}}) {
    x.set({0, 149'000}, extreme);
    x.set({0, 90'000}, extreme);
    x.set({1, 7}, extreme);
    for_each_result({Operator::argmax, ReduceOptions{}, {x}},
                    [](const Array& index, auto) { EXPECT_EQ(index.get({}), 90'000); });
  }
}

TEST(Reduce, CountsPast32Bits) {
  const std::vector<float> row(1 << 12, 1);
  const Tensor total = sum({row.data(), TensorDesc(float32, {(1 << 19) + 1, 1 << 12}, {0, 1})});
  EXPECT_EQ(total.values()[0], 0x1p31 + 0x1p12);
}

TEST(Reduce, RowsFarApart) {
  const Array x(TensorDesc(float32, {3, 2}, {(Index{1} << 31) + 5, 1}));
  x.assign({1, 2, 3, 4, 6, 5});
  expect_values({Operator::sum, ReduceOptions{.dim = 0}, {x}}, {10, 11});
  expect_values({Operator::argmax, ReduceOptions{.dim = 1}, {x}}, {1, 1, 0});
  expect_values({Operator::cumsum, DimOptions{0}, {x}}, {1, 2, 4, 6, 10, 11});
}

TEST(Reduce, RefusesAnotherOperatorsOptions) {
  const Array x({3}, {1});
  EXPECT_TRUE(fails_with([&] { sum(x, {.ord = 1}); }, {"sum", "ord is 1"}));
  EXPECT_TRUE(fails_with([&] { argmax(x, {.return_indices = true}); }, {"return_indices"}));
}

}  // namespace
}  // namespace ranvier::test::reduce_test
