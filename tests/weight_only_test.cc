#include <cmath>

#include "core/steps.h"
#include "dispatch/catalog.h"
#include "support/draw/draw.h"
#include "support/quantized.h"
#include "support/samples.h"

namespace ranvier::test::weight_only_test {
namespace {

using enum DataType;

void add_samples(Random& random, std::vector<Case>& cases) {
  cases.push_back(weight_only_case(random, {{1, 1100}, 701, 4, 32}));
  cases.push_back(weight_only_case(random, {{2, 21, 300}, 99, 8, 64, ZeroPoints::integers}));
}
const MoreSamples weight_only_samples(add_samples);

/// Within 1e-5 of each element's sum of absolute products.
void expect_within_contract(const Case& given) {
  const std::vector<double> weights = dequantized_weights(given);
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

TEST(WeightOnly, RandomSizesTypesLayoutsAndSteps) {
  for_each_drawn(180, draw_weight_only, {Operator::weight_only_linear}, [](const Case& given) {
    if (Steps(given.options).size() == 0) {
      expect_within_contract(given);
      return;
    }
    const std::vector<double> expected = given.run("reference").values();
    for_each_result(given, [&](const Array& result, std::string_view) {
      EXPECT_TRUE(are_close(result.values(), expected, [&](std::size_t i) {
        return 1e-4 + 2 * rounding_error(result.desc().type(), expected[i]);
      }));
    });
  });
}

TEST(WeightOnly, EveryLengthOfTheLastChunk) {
  Random random(7);
  for (Index depth = 1; depth <= case_count(129); ++depth)
    expect_within_contract(weight_only_case(random, {{depth}, 2, 4, 16}));
}

TEST(WeightOnly, ManyBlocksAndBands) {
  Random random(1);
  expect_within_contract(weight_only_case(random, {{2, 70}, 1100, 4, 16, ZeroPoints::integers}));
  expect_within_contract(weight_only_case(random, {{530, 20}, 50, 8, 16, ZeroPoints::floats}));
}

TEST(WeightOnly, LongSumsOfOneSign) {
  Random random(2);
  const Case given = weight_only_case(random, {{70'001}, 2, 4, 0});
  given.inputs[0].assign(std::vector(70'001, 0.1));
  std::ranges::fill(given.inputs[1].bytes(), std::byte{0xFF});
  expect_within_contract(given);
}

TEST(WeightOnly, WeightsAtTheirZeroPointGiveExactlyZero) {
  Random random(3);
  Case given = weight_only_case(random, {{3, 200}, 5, 4, 32, ZeroPoints::integers});
  for (const int input : {1, 4}) std::ranges::fill(given.inputs[input].bytes(), std::byte{0xBB});
  given.inputs[2] = {};
  expect_values(given, std::vector<double>(15));
}

TEST(WeightOnly, NaNStaysInItsRowAndColumn) {
  Random random(4);
  const Case given = weight_only_case(random, {{6, 40}, 30, 4, 16, ZeroPoints::floats});
  given.inputs[0].set({2, 39}, NAN);
  given.inputs[3].set({1, 0}, NAN);
  given.inputs[4].set({29, 0}, NAN);
  expect_within_contract(given);
}

TEST(WeightOnly, AnEmptyDepthGivesTheBias) {
  Random random(5);
  Case given = weight_only_case(random, {{2, 0}, 2, 4, 32});
  given.inputs[2] = Array({2}, {1, 2});
  expect_values(given, {1, 2, 1, 2});
}

TEST(WeightOnly, ALayerKeepsItsOwnCopy) {
  Random random(6);
  const Case given = weight_only_case(random, {{3, 64}, 20, 4, 32, ZeroPoints::integers});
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
