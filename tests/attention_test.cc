#include <cmath>
#include <limits>

#include "support/draw/draw.h"
#include "support/samples.h"

namespace ranvier::test::attention_test {
namespace {

constexpr Operator attention = Operator::scaled_dot_product_attention;
constexpr double hidden = -std::numeric_limits<double>::infinity();

/// Within 1e-5 of the same average of the values' magnitudes.
void expect_near_reference(const Case& given) {
  Case wide = given;
  wide.output =
      Array(TensorDesc(DataType::float32, Plan(given.problem()).problem().outputs[0].shape()));
  const std::vector<double> expected = wide.run("reference").values();
  Array& value = wide.inputs[2];
  value = value.converted(value.desc(), [](double x) { return std::abs(x); });
  const std::vector<double> magnitudes = wide.run("reference").values();
  for_each_result(given, [&](const Array& result, std::string_view) {
    EXPECT_TRUE(are_close(result.values(), expected, [&](std::size_t i) {
      return 1e-5 * magnitudes[i] + rounding_error(result.desc().type(), expected[i]);
    }));
  });
}

void add_samples(Random& random, std::vector<Case>& cases) {
  cases.push_back(
      {attention,
       AttentionOptions{.is_causal = true, .enable_gqa = true},
       {random.array({2, 150, 20}), random.array({1, 150, 20}), random.array({1, 150, 20})}});
  cases.push_back({attention,
                   AttentionOptions{},
                   {random.array({2, 1, 24}), random.array({2, 2100, 24}),
                    random.array({2, 2100, 40}), random.array({2100})}});
}
const MoreSamples attention_samples(add_samples);

TEST(Attention, RandomShapesLayoutsAndMasks) {
  for_each_drawn(100, draw_attention, {attention}, expect_near_reference);
}

TEST(Attention, ManyKeysAreJoinedFromSpansAndParts) {
  Random random(1);
  for (const Index queries : {1, 50}) {
    expect_near_reference({attention,
                           AttentionOptions{.is_causal = true, .causal_offset = 4080},
                           {random.array({queries, 2}), random.array({4200, 2}),
                            random.array({4200, 2}), draw_mask(random, {4200})}});
  }
}

TEST(Attention, RowsFarApart) {
  Random random(2);
  const TensorDesc far(DataType::float32, {3, 20}, {(Index{1} << 31) + 5, 1});
  for (const Array& query : {random.array(far), random.array({40, 20})}) {
    const Case given{attention, AttentionOptions{}, {query, random.array(far), random.array(far)}};
    expect_values(given, given.run("reference").values(), 1e-5);
  }
}

TEST(Attention, AFullyMaskedRowIsZeros) {
  const Array additive({2, 2}, {hidden, hidden, 0, hidden});
  const Array boolean = Array({2, 2}, {0, 0, 1, 0}).converted({DataType::boolean, {2, 2}});
  for (const Array& mask : {additive, boolean}) {
    expect_values(
        {attention,
         AttentionOptions{},
         {Array({2, 1}, {1}), Array({2, 1}, {1, NAN}), Array({2, 2}, {3, 4, NAN, 5}), mask}},
        {0, 0, 3, 4});
  }
}

TEST(Attention, ScratchDoesNotGrowWithTheSequence) {
  const auto scratch_bytes = [](Index tokens) {
    const TensorDesc x(DataType::float32, {tokens, 64});
    return Plan({attention, AttentionOptions{}, {x, x, x}}).scratch_bytes(1);
  };
  EXPECT_EQ(scratch_bytes(1 << 14), scratch_bytes(1 << 20));
}

}  // namespace
}  // namespace ranvier::test::attention_test
