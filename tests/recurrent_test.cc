#include "ranvier/recurrent.h"

#include <algorithm>
#include <cmath>

#include "support/draw/draw.h"
#include "support/process.h"
#include "support/samples.h"

namespace ranvier::test::recurrent_test {
namespace {

constexpr auto float32 = DataType::float32;

void add_samples(Random& random, std::vector<Case>& cases) {
  // Threads take units in the first, and directions and rows in the second.
  cases.push_back(network(random, Operator::lstm, {}, {3, 5, 9, 150, 70}));
  cases.push_back(
      network(random, Operator::gru, {.num_layers = 2, .bidirectional = true}, {9, 7, 9, 21}));
}

const MoreSamples recurrent_samples(add_samples);

/// Runs `compute` into new outputs in random layouts, and gives all their values.
std::vector<double> results(Random& random, const Case& given,
                            const std::function<void(const Problem&, List<View>)>& compute) {
  Problem problem = given.problem();
  std::vector<Array> outputs;
  for (const TensorDesc& desc : infer_outputs(given.op, given.options, problem.inputs)) {
    problem.outputs.push_back(random.layout(float32, desc.shape()));
    outputs.emplace_back(problem.outputs.back());
  }
  compute(problem, std::vector<View>(outputs.begin(), outputs.end()));
  std::vector<double> values;
  for (const Array& output : outputs) {
    EXPECT_TRUE(output.gaps_are_intact());
    std::ranges::copy(output.values(), std::back_inserter(values));
  }
  return values;
}

void expect_like_reference(Random& random, const Case& given) {
  SCOPED_TRACE(to_string(given.problem()));
  const std::vector<ConstView> views = given.views();
  const auto by = [&](std::string_view candidate) {
    return results(random, given, [&](const Problem& problem, List<View> outputs) {
      const Plan plan(problem, candidate);
      const Array scratch = scratch_memory(plan.scratch_bytes());
      plan.run(views, outputs, {.scratch = scratch.bytes()});
    });
  };
  const std::vector<double> expected = by("reference");
  const auto bound = [&](std::size_t i) { return 1e-5 * std::max(std::abs(expected[i]), 1.0); };
  for_each_isa([&] {
    for_each_plan(given, [&](const Plan& plan) {
      EXPECT_TRUE(are_close(by(plan.candidate()), expected, bound));
    });
    const RecurrentLayer layer(given.op, std::span(views).subspan(3),
                               std::get<RecurrentOptions>(given.options));
    const auto by_layer = [&](const Problem&, List<View> outputs) {
      layer.run(views[0], views[1], views[2], outputs);
    };
    EXPECT_TRUE(are_close(results(random, given, by_layer), expected, bound));
  });
}

TEST(Recurrent, RandomNetworksInRandomLayouts) {
  const SavedSettings saved;
  Random random(1);
  for_each_drawn(40, draw_recurrent, operators(Operator::rnn, Operator::lstm), [&](Case given) {
    set_num_threads(static_cast<int>(random.between(1, 5)));
    given.output = {};
    expect_like_reference(random, given);
  });
}

TEST(Recurrent, SeveralChunksSlicesAndLargeWeights) {
  Random random(2);
  const RecurrentOptions deep{.num_layers = 3, .bidirectional = true};
  expect_like_reference(random, network(random, Operator::lstm, deep, {401, 1, 3, 5, 2}));
  expect_like_reference(random, network(random, Operator::gru, deep, {3, 201, 3, 5}));
  expect_like_reference(random, network(random, Operator::gru, {.num_layers = 2}, {70, 6, 3, 5}));
  for (const NetworkSizes& sizes :
       {NetworkSizes{1, 9, 7, 290}, NetworkSizes{4, 1, 7, 290}, NetworkSizes{3, 9, 7, 290}})
    expect_like_reference(random, network(random, Operator::gru, {}, sizes));
}

TEST(Recurrent, TheCallsGiveTheValuesOfTheFormulas) {
  // With no weights every gate is a half, and what it lets in is zero.
  const Array x({2, 1}, {1});
  const Array state({1, 1}, {4});
  const Array three({3, 1}, {0});
  const Array four({4, 1}, {0});
  EXPECT_EQ(gru(x, state, {three, three}, {.has_biases = false}).h_n.values()[0], 1);
  const RecurrentResult result = Lstm({four, four}, {.has_biases = false})(x, {}, state);
  EXPECT_EQ(result.c_n.values()[0], 1);
  EXPECT_FLOAT_EQ(result.output.values()[0], std::tanh(2.0F) / 2);
  EXPECT_EQ(lstm(x, {}, state, {four, four}, {.has_biases = false}).c_n.values()[0], 1);
  const RecurrentOptions relu{.has_biases = false, .nonlinearity = Nonlinearity::relu};
  EXPECT_EQ(rnn(x, state, {state, state}, relu).h_n.values()[0], 4 + 4 * (4 + 4 * 4));
}

TEST(Recurrent, StepsFarApart) {
  Random random(3);
  Case given = network(random, Operator::lstm, {}, {2, 2, 3, 4});
  const Array expected = given.run();
  given.inputs[0] = given.inputs[0].converted({float32, {2, 2, 3}, {(Index{1} << 31) + 5, 3, 1}});
  EXPECT_TRUE(have_same_bits(given.run(), expected));
}

TEST(Recurrent, ScratchDoesNotGrowWithTheStepsOrTheBatch) {
  Random random(4);
  Problem problem = network(random, Operator::lstm, {.num_layers = 2}, {1, 1, 8, 32}).problem();
  problem.inputs[0] = {float32, {1 << 20, 1 << 20, 8}};
  problem.inputs[1] = problem.inputs[2] = {};
  EXPECT_LT(Plan(problem).scratch_bytes(1), 1 << 20);
}

TEST(Recurrent, OnlyAnLstmHasACellStateAndOnlyAnRnnANonlinearity) {
  const Array x({2, 1}, {1});
  const Array state({1, 1}, {0});
  const Array three({3, 1}, {0});
  const Gru layer({three, three}, {.has_biases = false});
  EXPECT_TRUE(fails_with([&] { layer(x, state, state); }, {"gru: cx", "only lstm"}));
  EXPECT_TRUE(fails_with([&] { gru(x, {}, {three}, {.nonlinearity = Nonlinearity::relu}); },
                         {"gru: nonlinearity is relu"}));
  EXPECT_TRUE(fails_with([&] { RecurrentLayer(Operator::linear, {three}); }, {"not recurrent"}));
}

}  // namespace
}  // namespace ranvier::test::recurrent_test
