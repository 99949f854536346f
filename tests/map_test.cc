#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <vector>

#include "core/steps.h"
#include "support/draw/draw.h"
#include "support/samples.h"

namespace ranvier::test::map_test {
namespace {

constexpr auto float32 = DataType::float32;
constexpr auto int64 = DataType::int64;
constexpr auto boolean = DataType::boolean;

void add_samples(Random& random, std::vector<Case>& cases) {
  const Dims image{2, 3, 150, 151};
  const auto pixels = [&] { return random.channels_last(image); };
  cases.push_back({Operator::mul,
                   MapOptions{.activation = Activation::tanh},
                   {pixels(), random.array(Dims{2, 3, 1, 1})}});
  cases.push_back({Operator::div, MapOptions{}, {random.array(image), pixels()}});
}

const MoreSamples more_samples(add_samples);

/// Expects the reference's values, to the last bit unless they are floats.
void expect_reference(const Case& given, double tolerance = 0) {
  const Array reference = given.run("reference");
  const std::vector<double> expected = reference.values();
  const DataType type = reference.desc().type();
  for_each_result(given, [&](const Array& result, std::string_view) {
    if (type == int64 || type == boolean) {
      EXPECT_TRUE(have_same_bits(result, reference));
      return;
    }
    EXPECT_TRUE(are_close(result.values(), expected, [&](std::size_t i) {
      return std::max(tolerance * std::abs(expected[i]), 2 * rounding_error(type, expected[i])) +
             tolerance;
    }));
  });
}

Array integers(const std::vector<Index>& values, const Dims& shape) {
  Array array(TensorDesc(int64, shape));
  std::memcpy(array.bytes().data(), values.data(), array.bytes().size());
  return array;
}

TEST(Map, RandomOperatorsTypesAndLayouts) {
  std::vector<Operator> all = operators(Operator::add, Operator::scaled_sum);
  all.insert(all.end(),
             {Operator::isnan, Operator::logical_not, Operator::add, Operator::scaled_sum});
  for_each_drawn(570, draw_map, all, [](const Case& given) {
    const bool sums = given.op == Operator::scaled_sum || Steps(given.options).size() > 0;
    expect_reference(given, given.op == Operator::pow ? 2e-5 : sums ? 1e-5 : 2e-7);
  });
}

TEST(Map, TheShortestCallZeroesTheOutputsPaddingToo) {
  const Array one({1}, {1});
  const Array output(TensorDesc::ordered(float32, {1}, {0}, {{0, 8}}));
  expect_values({Operator::add, MapOptions{}, {one, one}, output}, {2});
}

TEST(Map, ShortRowsOverManyBoxes) {
  Random random(1);
  for (const Index columns : {2, 3, 9, 15}) {
    const Dims shape{3, 1100, columns};
    for (const Dims& other : {Dims{columns}, Dims{3, 1, columns}, Dims{1100, 1}})
      expect_reference({Operator::sub, MapOptions{}, {random.array(shape), random.array(other)}});
  }
}

TEST(Map, EveryLengthAtAGuardPageAndInPlace) {
  Random random(2);
  for (const DataType type : {float32, int64, boolean}) {
    for (Index count = 1; count <= 140; count += count < 66 ? 1 : 37) {
      const TensorDesc desc(type, {count});
      const Case given{Operator::add, MapOptions{}, {random.array(desc), random.array(desc)}};
      const std::vector<double> expected = given.run("reference").values();
      for_each_isa([&] {
        const Array x(desc, count % 2 == 0 ? Array::Guard::after : Array::Guard::before);
        x.assign(given.inputs[0].values());
        run(Operator::add, MapOptions{}, {x, given.inputs[1]}, {x});
        EXPECT_TRUE(are_equal(x.values(), expected));
      });
    }
  }
}

TEST(Map, AnyTensorOfASumMayBeItsOutput) {
  Random random(3);
  const ScaledSumOptions options{.epilogue = {Step::mul()}};
  for (int place = 0; place < 10; ++place) {
    Case given{Operator::scaled_sum, options, std::vector<Array>(10)};
    for (Array& input : given.inputs) input = random.array(Dims{4000});
    const Array expected = run_once(given);
    run(given.op, options, given.views(), {given.inputs[place]});
    EXPECT_TRUE(have_same_bits(given.inputs[place], expected)) << place;
  }
}

TEST(Map, IntegersAreExactAndWrap) {
  using Limits = std::numeric_limits<Index>;
  const std::vector<Index> edges{
      Limits::min(),        Limits::min() + 1, -(Index{1} << 53) - 1, -7, -2, -1, 1, 3, 63,
      (Index{1} << 52) - 1, Limits::max()};
  const Array column = integers(edges, {std::ssize(edges), 1});
  const Array row = integers(edges, {std::ssize(edges)});
  for (const Operator op : operators(Operator::add, Operator::ge))
    expect_reference({op, MapOptions{}, {column, row}}, op == Operator::div ? 2e-7 : 0);
  for (const RoundingMode mode : {RoundingMode::trunc, RoundingMode::floor})
    expect_reference({Operator::div, MapOptions{.rounding_mode = mode}, {column, row}});
  expect_reference({Operator::sub, MapOptions{.alpha = -5}, {column, row}});

  using enum Activation;
  for (const ActivationFn& function :
       std::initializer_list<ActivationFn>{neg, abs, square, relu, {clip, -3, 1e30F}, floor, sin}) {
    expect_reference(
        {Operator::elementwise, ElementwiseOptions{{Step::apply(neg)}, function}, {column}}, 3e-7);
  }
  EXPECT_EQ(activate(row, {clip, 0, 6}).desc().type(), int64);
  EXPECT_EQ(activate(row, {clip, 0, 0.5F}).desc().type(), float32);
}

TEST(Map, IntegerDivisionByZeroWritesNothing) {
  const Array x = integers({4, 5, 6}, {3});
  const Array divisor = integers({1, 2, 0}, {3});
  for (const char* candidate : {"blocked", "reference"}) {
    const Plan plan({Operator::remainder, MapOptions{}, {x.desc(), x.desc()}}, candidate);
    EXPECT_TRUE(fails_with([&] { plan.run({x, divisor}, {x}); }, {"remainder", "other", "zero"}));
    EXPECT_TRUE(are_equal(x.values(), {4, 5, 6}));
  }
}

TEST(Map, AnyByteButZeroIsTrue) {
  const Array x(TensorDesc(boolean, {70}));
  const Array y(TensorDesc(boolean, {70}));
  std::ranges::fill(x.bytes(), std::byte{2});
  std::ranges::fill(y.bytes(), std::byte{0x80});
  for (const Operator op : operators(Operator::minimum, Operator::logical_xor))
    expect_reference({op, MapOptions{}, {x, y}});
  expect_reference({Operator::where, MapOptions{}, {y, x, y}});
}

TEST(Map, RowsFartherApartThan32BitsReach) {
  const Array x(TensorDesc(float32, {3, 20}, {(Index{1} << 31) + 8, 1}));
  x.assign(std::vector(60, 2.0));
  run(Operator::mul, MapOptions{}, {x, Array({3, 1}, {1, 2, 3})}, {x});
  EXPECT_EQ(x.get({2, 19}), 6);
}

}  // namespace
}  // namespace ranvier::test::map_test
