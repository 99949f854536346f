// The gradients of attention and of the recurrent layers. Python's tests compare them with
// PyTorch's.

#include <algorithm>
#include <cmath>

#include "support/pools.h"
#include "support/samples.h"

namespace ranvier::test::sequence_backward_test {
namespace {

constexpr Operator attention = Operator::scaled_dot_product_attention_backward;
constexpr DataType float32 = DataType::float32;

std::vector<Array> gradients(const Case& given, const Plan& plan, ThreadPool* pool = nullptr) {
  const std::vector<Array> results(plan.problem().outputs.begin(), plan.problem().outputs.end());
  const Array scratch = scratch_memory(plan.scratch_bytes(pool == nullptr ? 0 : pool->size()));
  plan.run(given.views(), std::vector<View>(results.begin(), results.end()),
           {.scratch = scratch.bytes(), .pool = pool});
  return results;
}

/// The outputs get random layouts.
void expect_reference(Random& random, const Case& given) {
  Problem problem = Plan(given.problem()).problem();
  for (TensorDesc& output : problem.outputs) output = random.layout(float32, output.shape());
  SCOPED_TRACE(to_string(problem));
  const std::vector<Array> expected = gradients(given, Plan(problem, "reference"));
  for_each_isa([&] {
    const Plan plan(problem);
    EXPECT_NE(plan.candidate(), "reference");
    for (std::size_t i = 0; const Array& result : gradients(given, plan)) {
      const std::vector<double> wanted = expected[i++].values();
      double largest = 1;
      for (const double value : wanted) largest = std::max(largest, std::abs(value));
      EXPECT_TRUE(are_close(result.values(), wanted, [&](std::size_t) { return 1e-5 * largest; }));
      EXPECT_TRUE(result.gaps_are_intact());
    }
  });
}

struct Sizes {
  Index steps;
  Index batch;
  Index input;
  Index hidden;
  Index projected = 0;
};

Case network(Random& random, Operator op, const RecurrentOptions& options, const Sizes& sizes,
             bool any_layout = false) {
  const auto array = [&](const Dims& shape, double scale = 1) {
    const TensorDesc desc = any_layout ? random.layout(float32, shape) : TensorDesc(float32, shape);
    return random.array(desc).converted(desc, [&](double value) { return value * scale; });
  };
  const bool lstm = op == Operator::lstm_backward;
  const Index gates = 1 + (op == Operator::gru_backward ? 2 : 0) + (lstm ? 3 : 0);
  const auto matrix = [&](Index count, Index units, Index depth) {
    const bool apart = any_layout && random.chance(0.3);
    return array(apart ? Dims{count, units, depth} : Dims{count * units, depth},
                 0.5 / std::sqrt(depth));
  };
  const Index directions = options.bidirectional ? 2 : 1;
  const Index cells = options.num_layers * directions;
  const Index state = sizes.projected > 0 ? sizes.projected : sizes.hidden;
  Case made{op, options};
  for (const Index features : {directions * state, sizes.input}) {
    made.inputs.push_back(array({sizes.steps, sizes.batch, features}));
    made.inputs.push_back(array({cells, sizes.batch, state}));
    made.inputs.push_back(lstm ? array({cells, sizes.batch, sizes.hidden}) : Array());
  }
  for (Index cell = 0; cell < cells; ++cell) {
    made.inputs.push_back(
        matrix(gates, sizes.hidden, cell < directions ? sizes.input : directions * state));
    made.inputs.push_back(matrix(gates, sizes.hidden, state));
    for (int i = 0; i < (options.has_biases ? 2 : 0); ++i)
      made.inputs.push_back(array({gates * sizes.hidden}));
    if (sizes.projected > 0) made.inputs.push_back(matrix(1, state, sizes.hidden));
  }
  return made;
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
    const std::vector<Array> expected = gradients(given, plan, &one);
    for (std::size_t i = 0; const Array& result : gradients(given, plan, &many))
      EXPECT_TRUE(have_same_bits(result, expected[i++]));
    EXPECT_GT(many.take_most_tasks(), 1);
  }
}

TEST(AttentionBackward, RandomShapesLayoutsAndMasks) {
  for (int seed = 0; seed < case_count(30) && !HasFailure(); ++seed) {
    Random random(seed);
    const auto array = [&](const Dims& shape) {
      return random.array(random.layout(float32, shape));
    };
    const Index keys = random.between(1, random.pick({20, 70}));
    const Index queries = random.between(1, keys > 20 ? 6 : 40);
    const Index size = random.between(1, 20);
    const Index value_size = random.between(1, 20);
    Case given{attention,
               AttentionOptions{.is_causal = random.chance(0.5), .enable_gqa = true},
               {array({2, 2, queries, value_size}), array({random.between(1, 2), 2, queries, size}),
                array({random.between(1, 2), keys, size}),
                array({2, random.between(1, 2), keys, value_size})}};
    if (random.chance(0.6)) {
      const Dims shape{random.pick({Index{1}, queries}), keys};
      given.inputs.push_back(random.array(shape).converted(
          random.layout(random.pick({DataType::boolean, float32}), shape),
          [](double x) { return x > 0 ? 1.0 : 0.0; }));
    }
    expect_reference(random, given);
  }
}

TEST(AttentionBackward, ScratchIsLinearInTheSequence) {
  const auto scratch_bytes = [](Index tokens) {
    const TensorDesc x(float32, {tokens, 64});
    return Plan({attention, AttentionOptions{}, {x, x, x, x}}).scratch_bytes(1);
  };
  EXPECT_LE(scratch_bytes(1 << 21), 2 * scratch_bytes(1 << 20));
}

TEST(RecurrentBackward, RandomNetworksInRandomLayouts) {
  for (int seed = 0; seed < case_count(24) && !HasFailure(); ++seed) {
    Random random(seed);
    const Operator op =
        random.pick({Operator::rnn_backward, Operator::gru_backward, Operator::lstm_backward});
    const RecurrentOptions options{random.chance(0.7), random.between(1, 2), random.chance(0.5)};
    const Sizes sizes{random.between(1, 4), random.pick({1, 2, 7}), random.between(1, 20),
                      random.pick({1, 5, 33}),
                      op == Operator::lstm_backward ? random.pick({0, 3, 67}) : 0};
    Case given = network(random, op, options, sizes, true);
    for (const int optional : {0, 1, 2, 4, 5}) {
      if (random.chance(0.2)) given.inputs[optional] = {};
    }
    expect_reference(random, given);
  }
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
