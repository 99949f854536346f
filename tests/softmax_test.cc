#include <cmath>

#include "support/draw/draw.h"
#include "support/samples.h"

namespace ranvier::test::softmax_test {
namespace {

constexpr double inf = INFINITY;

/// The documented bounds, where no element is far below its line's maximum.
void expect_near_reference(const Case& given) {
  Case wide = given;
  wide.output = Array(TensorDesc(DataType::float32, given.inputs[0].shape()));
  const std::vector<double> expected = wide.run("reference").values();
  const double floor = given.op == Operator::log_softmax ? 1 : 0;
  for_each_result(given, [&](const Array& result, std::string_view) {
    EXPECT_TRUE(are_close(result.values(), expected, [&](std::size_t i) {
      return 5e-6 * std::max(std::abs(expected[i]), floor) +
             rounding_error(result.desc().type(), expected[i]);
    }));
  });
}

void add_samples(Random& random, std::vector<Case>& cases) {
  cases.push_back({Operator::softmax, SoftmaxOptions{}, {random.array({21001, 5})}});
  cases.push_back({Operator::log_softmax, SoftmaxOptions{}, {random.array({1, 110001})}});
  cases.push_back({Operator::softmax, SoftmaxOptions{1}, {random.array({1, 21, 71, 71})}});
  cases.push_back({Operator::softmax, SoftmaxOptions{1}, {random.array({3, 1100, 33})}});
}
const MoreSamples softmax_samples(add_samples);

TEST(Softmax, RandomAxesAndLayouts) {
  for_each_drawn(250, draw_softmax, {Operator::softmax, Operator::log_softmax},
                 expect_near_reference);
}

TEST(Softmax, LongLinesInEveryOrientation) {
  Random random(1);
  for (const Operator op : {Operator::softmax, Operator::log_softmax}) {
    for (const Dims& shape : {Dims{2, 66001, 1}, Dims{1, 66001, 2}, Dims{1, 1030, 67},
                              Dims{2, 1030, 9}, Dims{5, 1030, 3}}) {
      expect_near_reference({op, SoftmaxOptions{1}, {random.array(shape)}});
    }
  }
}

TEST(Softmax, InPlaceBesideGuardPages) {
  Random random(2);
  for (Index size = 1; size <= 65; ++size) {
    for (const Index dim : {0, 1}) {
      const Case given{Operator::softmax, SoftmaxOptions{dim}, {random.array({37, size})}};
      const Array x(given.inputs[0].desc(),
                    random.pick({Array::Guard::after, Array::Guard::before}));
      const std::vector<double> expected = given.run("reference").values();
      for_each_isa([&] {
        x.assign(given.inputs[0].values());
        run(given.op, given.options, {x}, {x});
        EXPECT_TRUE(are_close(x.values(), expected, [&](auto i) { return 5e-6 * expected[i]; }));
      });
    }
  }
}

TEST(Softmax, RowsFarApart) {
  Random random(3);
  for (const Index dim : {0, 1}) {
    const Array x = random.array({DataType::float32, {3, 20}, {(Index{1} << 31) + 5, 1}});
    const std::vector<double> expected =
        Case{Operator::softmax, SoftmaxOptions{dim}, {x}}.run("reference").values();
    run(Operator::softmax, SoftmaxOptions{dim}, {x}, {x});
    EXPECT_TRUE(are_close(x.values(), expected, [](std::size_t) { return 1e-6; }));
  }
}

TEST(Softmax, SpecialValues) {
  expect_values({Operator::softmax, SoftmaxOptions{}, {Array({2}, {-1e30})}}, {0.5, 0.5});
  std::vector<double> scores(65, -inf);
  std::vector<double> expected(65, 0);
  scores.back() = 0;
  expected.back() = 1;
  expect_values({Operator::softmax, SoftmaxOptions{}, {Array({65}, scores)}}, expected);
  expect_values({Operator::log_softmax, SoftmaxOptions{}, {Array({65}, scores)}}, scores);
  expect_values(
      {Operator::softmax, SoftmaxOptions{}, {Array({4, 2}, {-inf, -inf, 1, 1, inf, 0, 0, NAN})}},
      {NAN, NAN, 0.5, 0.5, NAN, NAN, NAN, NAN});
}

TEST(Softmax, BFloat16SumsInFloat32) {
  const Array x = Array({512}, {3}).converted({DataType::bfloat16, {512}});
  expect_values({Operator::softmax, SoftmaxOptions{}, {x}}, std::vector(512, 1.0 / 512));
}

}  // namespace
}  // namespace ranvier::test::softmax_test
