#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <vector>

#include "core/integer.h"
#include "support/samples.h"

namespace ranvier::test::map_test {
namespace {

constexpr auto float32 = DataType::float32;
constexpr auto bfloat16 = DataType::bfloat16;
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

Dims random_shape(Random& random) {
  Dims shape;
  for (Index rank = random.between(0, 4), room = 3000; rank > 0; --rank) {
    shape.push_back(std::min(random.pick({1, 2, 3, 7, 16, 17, 49, 150}) + Index{0}, room));
    room /= shape.back();
  }
  return shape;
}

/// A tensor that broadcasts to `shape`.
Array random_operand(Random& random, DataType type, const Dims& shape) {
  Dims own = shape;
  if (random.chance(0.6)) {
    own = {shape.begin() + random.between(0, std::min(shape.size(), 1)), shape.end()};
    for (Index& size : own) size = random.chance(0.4) ? 1 : size;
  }
  return random.array(random.layout(type, own));
}

Array integers(const std::vector<Index>& values, const Dims& shape) {
  Array array(TensorDesc(int64, shape));
  std::memcpy(array.bytes().data(), values.data(), array.bytes().size());
  return array;
}

std::vector<Operator> operators(Operator first, Operator last) {
  std::vector<Operator> all;
  for (auto op = static_cast<int>(first); op <= static_cast<int>(last); ++op)
    all.push_back(static_cast<Operator>(op));
  return all;
}

TEST(Map, RandomOperatorsTypesAndLayouts) {
  std::vector<Operator> all = operators(Operator::add, Operator::logical_xor);
  all.insert(all.end(), {Operator::where, Operator::isnan, Operator::logical_not});
  for (int seed = 0; seed < case_count(420) && !HasFailure(); ++seed) {
    Random random(seed);
    Case given{all[seed % all.size()], MapOptions{}};
    const Dims shape = random_shape(random);
    const bool takes_bools = given.op >= Operator::minimum || given.op == Operator::mul;
    const auto type = [&] {
      return random.pick(
          {float32, float32, bfloat16, DataType::float16, int64, takes_bools ? boolean : int64});
    };
    const DataType usual = type();
    for (const std::string_view input : signature(given.op).inputs) {
      const DataType own = random.chance(0.7) ? usual : type();
      const Array x = random_operand(random, input == "condition" ? boolean : own, shape);
      const bool divides = given.op >= Operator::div && given.op <= Operator::fmod;
      given.inputs.push_back(
          divides ? x.converted(x.desc(), [](double v) { return v == 0 ? 1 : v; }) : x);
    }
    const TensorDesc inferred = Plan(given.problem()).problem().outputs[0];
    if (random.chance(0.5)) given.output = Array(random.layout(inferred.type(), inferred.shape()));
    expect_reference(given, given.op == Operator::pow ? 2e-5 : 2e-7);
  }
}

TEST(Map, RandomStepsAndSums) {
  for (int seed = 0; seed < case_count(150) && !HasFailure(); ++seed) {
    Random random(seed);
    const Dims shape = random_shape(random);
    Case given{random.pick({Operator::add, Operator::mul, Operator::prelu}), MapOptions{}};
    given.inputs = {random.array(random.layout(float32, shape)),
                    given.op == Operator::prelu
                        ? random.array(Dims{shape.size() > 1 ? shape[1] : 1})
                        : random_operand(random, float32, shape)};
    if (seed % 3 == 0) {
      ScaledSumOptions options;
      given.inputs.resize(random.between(1, 12));
      for (Array& input : given.inputs) {
        input = random_operand(random, float32, shape);
        options.scales.push_back(static_cast<double>(random.between(-9, 9)) / 10);
      }
      given = {Operator::scaled_sum, options, given.inputs};
    }
    add_random_steps(random, given);
    expect_reference(given, 1e-5);
  }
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
