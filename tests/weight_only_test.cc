#include <cmath>

#include "core/integer.h"
#include "dispatch/catalog.h"
#include "support/samples.h"

namespace ranvier::test::weight_only_test {
namespace {

using enum DataType;

enum class ZeroPoints : std::uint8_t { none, integers, floats };

struct Sizes {
  Dims input;
  Index columns;
  Index bits;
  Index group_size;
  ZeroPoints zero_points = ZeroPoints::none;
};

/// The sums have a variance near 1. With `odd_layouts`, each tensor may have any type and layout.
Case random_case(Random& random, const Sizes& sizes, bool odd_layouts = false) {
  const Index depth = sizes.input.back();
  const Index groups = sizes.group_size == 0 ? 1 : ceil_div(depth, sizes.group_size);
  const auto array = [&](DataType type, const Dims& shape) {
    const bool odd = odd_layouts && random.chance(0.3);
    return random.array(odd ? random.layout(type, shape) : TensorDesc(type, shape));
  };
  const auto floats = [&](const Dims& shape, double scale) {
    const Array values = array(random.float_type(odd_layouts ? 0.3 : 0), shape);
    return values.converted(values.desc(), [&](double value) { return value * scale; });
  };
  const DataType type = sizes.bits == 8 && random.chance(0.5) ? int8 : uint8;
  const auto integers = [&](Index count) {
    return array(type, {sizes.columns, ceil_div(count * sizes.bits, 8)});
  };
  const bool padded = sizes.group_size > 0 && random.chance(0.5);
  const double range = 1 << sizes.bits;
  return {
      Operator::weight_only_linear,
      WeightOnlyOptions{.bits = sizes.bits, .group_size = sizes.group_size},
      {floats(sizes.input, 1), integers(padded ? groups * sizes.group_size : depth),
       random.chance(0.5) ? floats({sizes.columns}, 1) : Array(),
       floats({sizes.columns, groups}, 2 / range / std::sqrt(static_cast<double>(depth + 1))),
       sizes.zero_points == ZeroPoints::none       ? Array()
       : sizes.zero_points == ZeroPoints::integers ? integers(groups)
                                                   : floats({sizes.columns, groups}, range / 4)}};
}

void add_samples(Random& random, std::vector<Case>& cases) {
  cases.push_back(random_case(random, {{1, 1100}, 701, 4, 32}));
  cases.push_back(random_case(random, {{2, 21, 300}, 99, 8, 64, ZeroPoints::integers}));
}
const MoreSamples weight_only_samples(add_samples);

/// The weights as real numbers, in row-major order.
std::vector<double> dequantized(const Case& given) {
  const auto& options = std::get<WeightOnlyOptions>(given.options);
  const auto number = [&](const Array& array, Index row, Index at) {
    if (options.bits == 8 || array.desc().type() != uint8) return array.get({row, at});
    const double pair = array.get({row, at / 2});
    return at % 2 == 0 ? std::fmod(pair, 16) : std::floor(pair / 16);
  };
  const Array& weight = given.inputs[1];
  const Array& zero_points = given.inputs[4];
  const double middle = weight.desc().type() == int8 ? 0 : options.bits == 4 ? 8 : 128;
  std::vector<double> values;
  for (Index row = 0; row < weight.shape()[0]; ++row) {
    for (Index k = 0; k < given.inputs[0].shape().back(); ++k) {
      const Index group = options.group_size == 0 ? 0 : k / options.group_size;
      const double zero = zero_points.desc().present() ? number(zero_points, row, group) : middle;
      values.push_back((number(weight, row, k) - zero) * given.inputs[3].get({row, group}));
    }
  }
  return values;
}

/// Within 1e-5 of each element's sum of absolute products.
void expect_within_contract(const Case& given) {
  const std::vector<double> weights = dequantized(given);
  const std::vector<double> input = given.inputs[0].values();
  const Index depth = given.inputs[0].shape().back();
  std::vector<double> expected;
  std::vector<double> magnitudes;
  for (Index row = 0; row < std::ssize(input) / depth; ++row) {
    for (Index column = 0; column < given.inputs[1].shape()[0]; ++column) {
      expected.push_back(given.inputs[2].desc().present() ? given.inputs[2].get({column}) : 0);
      magnitudes.push_back(std::abs(expected.back()));
      for (Index k = 0; k < depth; ++k) {
        const double term = input[row * depth + k] * weights[column * depth + k];
        expected.back() += term;
        magnitudes.back() += std::abs(term);
      }
    }
  }
  const auto check = [&](const Array& result, std::string_view) {
    EXPECT_TRUE(are_close(result.values(), expected, [&](std::size_t i) {
      return 1e-5 * magnitudes[i] + rounding_error(result.desc().type(), expected[i]);
    }));
  };
  check(given.run("reference"), "reference");
  for_each_result(given, check);
}

Sizes random_sizes(Random& random) {
  Dims input;
  for (Index rank = random.pick({0, 1, 1, 2}); rank > 0; --rank)
    input.push_back(random.between(1, input.empty() && random.chance(0.2) ? 70 : 6));
  input.push_back(random.chance(0.3) ? 32 * random.between(1, 9) : random.between(1, 290));
  return {input, random.between(1, random.chance(0.2) ? 70 : 9), random.pick({4, 8}),
          random.pick({0, 16, 32, 64, 128, 256}),
          random.pick({ZeroPoints::none, ZeroPoints::integers, ZeroPoints::floats})};
}

TEST(WeightOnly, RandomSizesTypesAndLayouts) {
  for (int seed = 0; seed < case_count(150) && !HasFailure(); ++seed) {
    Random random(seed);
    expect_within_contract(random_case(random, random_sizes(random), true));
  }
}

TEST(WeightOnly, EveryLengthOfTheLastChunk) {
  Random random(7);
  for (Index depth = 1; depth <= case_count(129); ++depth)
    expect_within_contract(random_case(random, {{depth}, 2, 4, 16}));
}

TEST(WeightOnly, FusedSteps) {
  for (int seed = 0; seed < case_count(30) && !HasFailure(); ++seed) {
    Random random(seed);
    Case given = random_case(random, random_sizes(random));
    add_random_steps(random, given);
    const std::vector<double> expected = given.run("reference").values();
    for_each_result(given, [&](const Array& result, std::string_view) {
      EXPECT_TRUE(are_close(result.values(), expected, [&](std::size_t i) {
        return 1e-4 + 2 * rounding_error(result.desc().type(), expected[i]);
      }));
    });
  }
}

TEST(WeightOnly, ManyBlocksAndBands) {
  Random random(1);
  expect_within_contract(random_case(random, {{2, 70}, 1100, 4, 16, ZeroPoints::integers}));
  expect_within_contract(random_case(random, {{530, 20}, 50, 8, 16, ZeroPoints::floats}));
}

TEST(WeightOnly, LongSumsOfOneSign) {
  Random random(2);
  const Case given = random_case(random, {{70'001}, 2, 4, 0});
  given.inputs[0].assign(std::vector(70'001, 0.1));
  std::ranges::fill(given.inputs[1].bytes(), std::byte{0xFF});
  expect_within_contract(given);
}

TEST(WeightOnly, WeightsAtTheirZeroPointGiveExactlyZero) {
  Random random(3);
  Case given = random_case(random, {{3, 200}, 5, 4, 32, ZeroPoints::integers});
  for (const int input : {1, 4}) std::ranges::fill(given.inputs[input].bytes(), std::byte{0xBB});
  given.inputs[2] = {};
  expect_values(given, std::vector<double>(15));
}

TEST(WeightOnly, NaNStaysInItsRowAndColumn) {
  Random random(4);
  const Case given = random_case(random, {{6, 40}, 30, 4, 16, ZeroPoints::floats});
  given.inputs[0].set({2, 39}, NAN);
  given.inputs[3].set({1, 0}, NAN);
  given.inputs[4].set({29, 0}, NAN);
  expect_within_contract(given);
}

TEST(WeightOnly, AnEmptyDepthGivesTheBias) {
  Random random(5);
  Case given = random_case(random, {{2, 0}, 2, 4, 32});
  given.inputs[2] = Array({2}, {1, 2});
  expect_values(given, {1, 2, 1, 2});
}

TEST(WeightOnly, ALayerKeepsItsOwnCopy) {
  Random random(6);
  const Case given = random_case(random, {{3, 64}, 20, 4, 32, ZeroPoints::integers});
  const auto& options = std::get<WeightOnlyOptions>(given.options);
  const std::vector<Array>& in = given.inputs;
  const Tensor expected = weight_only_linear(in[0], in[1], in[3], in[4], {}, options);
  const WeightOnlyLinear layer(in[1], in[3], in[4], {}, options);
  for (const int input : {1, 3, 4}) std::ranges::fill(in[input].bytes(), std::byte{0});
  const Tensor actual = layer(in[0]);
  EXPECT_TRUE(std::ranges::equal(actual.values(), expected.values()));
  EXPECT_EQ(layer.bytes(), 20 * (32 + 2 * 4 + 1));
}

TEST(EightBitTypes, OperatorsWithoutKernelsForThemRefuse) {
  for (std::size_t each = 0; each < std::size(Names<Operator>::values); ++each) {
    const auto op = static_cast<Operator>(each);
    // The others have their own tests.
    if (dispatch::family_of(op).takes_8_bits && op != Operator::weight_only_linear) continue;
    const Signature form = signature(op);
    for (std::size_t position = 0; position < form.inputs.size(); ++position) {
      if (op == Operator::weight_only_linear && position > 0) break;
      for (const DataType type : {int8, uint8}) {
        std::vector inputs(form.inputs.size(), TensorDesc(float32, {2, 2}));
        inputs[position] = {type, {2, 2}};
        EXPECT_TRUE(fails_with([&] { infer_outputs(op, form.defaults, inputs); },
                               {name(op), form.inputs[position], "has the type", name(type)}));
      }
    }
  }
  const Array floats({2, 2}, {1});
  const Array bytes(TensorDesc(uint8, {2, 2}));
  EXPECT_TRUE(fails_with([&] { run(Operator::add, MapOptions{}, {floats, floats}, {bytes}); },
                         {"output has the type uint8"}));
  EXPECT_TRUE(fails_with([&] { const Linear layer(bytes); }, {"weight has the type uint8"}));
}

}  // namespace
}  // namespace ranvier::test::weight_only_test
