// The gradients of attention and of the recurrent layers. Python's tests compare them with
// PyTorch's.

#include <algorithm>
#include <cmath>

#include "support/draw/draw.h"
#include "support/pools.h"
#include "support/samples.h"

namespace ranvier::test::sequence_backward_test {
namespace {

constexpr Operator attention = Operator::scaled_dot_product_attention_backward;
constexpr DataType float32 = DataType::float32;

/// The outputs get random layouts.
void expect_reference(Case given) {
  Random random(given.inputs.back().desc().element_count());
  given.output = {};
  Problem problem = Plan(given.problem()).problem();
  for (TensorDesc& output : problem.outputs) output = random.layout(float32, output.shape());
  SCOPED_TRACE(to_string(problem));
  const std::vector<Array> expected = given.run_all(Plan(problem, "reference"));
  const bool has_no_features = problem.outputs[0].size(-1) == 0;
  for_each_isa([&] {
    const Plan plan(problem);
    EXPECT_TRUE(has_no_features || plan.candidate() != "reference");
    for (std::size_t i = 0; const Array& result : given.run_all(plan)) {
      const std::vector<double> wanted = expected[i++].values();
      double largest = 1;
      for (const double value : wanted) largest = std::max(largest, std::abs(value));
      EXPECT_TRUE(are_close(result.values(), wanted, [&](std::size_t) { return 1e-5 * largest; }));
      EXPECT_TRUE(result.gaps_are_intact());
    }
  });
}

void add_samples(Random& random, std::vector<Case>& cases) {
  // Two tasks have shares in the keys.
  cases.push_back({attention,
                   AttentionOptions{.is_causal = true, .enable_gqa = true},
                   {random.array({4, 130, 12}), random.array({4, 130, 20}),
                    random.array({1, 130, 20}), random.array({1, 130, 12})}});
  // Threads take units in the first, and directions and rows in the second.
  cases.push_back(network(random, Operator::lstm_backward, {}, {2, 5, 9, 150, 70}));
  cases.push_back(network(random, Operator::gru_backward, {.num_layers = 2, .bidirectional = true},
                          {5, 7, 9, 21}));
}
const MoreSamples sequence_backward_samples(add_samples);

TEST(SequenceBackward, EveryGradientHasTheSameBitsOnAnyThreads) {
  Random random(1);
  std::vector<Case> cases;
  add_samples(random, cases);
  HostPool one(1, in_order);
  HostPool many(5, in_reverse);
  for (const Case& given : cases) {
    const Plan plan(given.problem());
    const std::vector<Array> expected = given.run_all(plan, {.pool = &one});
    for (std::size_t i = 0; const Array& result : given.run_all(plan, {.pool = &many}))
      EXPECT_TRUE(have_same_bits(result, expected[i++]));
    EXPECT_GT(many.take_most_tasks(), 1);
  }
}

TEST(AttentionBackward, RandomShapesLayoutsAndMasks) {
  for_each_drawn(30, draw_attention, {attention}, expect_reference);
}

TEST(AttentionBackward, ScratchIsLinearInTheSequence) {
  const auto scratch_bytes = [](Index tokens) {
    const TensorDesc x(float32, {tokens, 64});
    return Plan({attention, AttentionOptions{}, {x, x, x, x}}).scratch_bytes(1);
  };
  EXPECT_LE(scratch_bytes(1 << 21), 2 * scratch_bytes(1 << 20));
}

TEST(RecurrentBackward, RandomNetworksInRandomLayouts) {
  for_each_drawn(24, draw_recurrent, operators(Operator::rnn_backward, Operator::lstm_backward),
                 expect_reference);
}

TEST(SequenceBackward, TheCallsGiveTheValuesOfTheFormulas) {
  const Array one({1, 1}, {1});
  const Array two({2, 1}, {1});
  // Two equal keys share the output's gradient.
  EXPECT_EQ(scaled_dot_product_attention_backward(one, one, two, two)[2].values()[1], 0.5);
  // With no weights every gate is a half, so two steps pass on a quarter.
  const Array three({3, 1}, {0});
  const Array four({4, 1}, {0});
  const RecurrentOptions plain{.has_biases = false};
  EXPECT_EQ(gru_backward({}, one, two, {}, {three, three}, plain)[1].values()[0], 0.25);
  EXPECT_EQ(lstm_backward({}, {}, one, two, {}, {}, {four, four}, plain)[2].values()[0], 0.25);
  const RecurrentOptions relu{.has_biases = false, .nonlinearity = Nonlinearity::relu};
  EXPECT_EQ(rnn_backward(two, {}, two, {}, {one, one}, relu)[0].values()[0], 2);
}

}  // namespace
}  // namespace ranvier::test::sequence_backward_test
