#include <cmath>

#include "core/integer.h"
#include "support/draw/draw.h"
#include "support/gpu.h"
#include "support/norm_scales.h"
#include "support/pools.h"
#include "support/samples.h"

namespace ranvier::test::norm_backward_test {
namespace {

constexpr DataType float32 = DataType::float32;
constexpr Operator both_norms[] = {Operator::layer_norm_backward, Operator::rms_norm_backward};
enum Input : std::uint8_t { grad_output, input, weight, skip, grad_sum };

using Gradients = std::vector<Array>;

/// As `for_each_result`, which it is if there is only one output.
void for_each_gradients(const Case& given, const std::function<void(const Gradients&)>& check) {
  if (!std::get<NormBackwardOptions>(given.options).parameter_gradients) {
    for_each_result(given, [&](const Array& result, std::string_view) { check({result}); });
    return;
  }
  SCOPED_TRACE(to_string(given.problem()));
  const auto on_cpu = [&](const Plan& plan) { check(given.run_all(plan)); };
  if (tests_cpu()) for_each_isa([&] { for_each_plan(given, on_cpu); });
  for_each_gpu_plan(given.problem(), [&](const Plan& plan) { check(GpuCall(given, plan).run()); });
}

void expect_reference(const Case& given) {
  std::vector<std::vector<double>> expected;
  for (const Array& each : given.run_all(Plan(given.problem(), "reference")))
    expected.push_back(each.values());
  const auto scales = norm_gradient_scales(given);
  for_each_gradients(given, [&](const Gradients& results) {
    for (std::size_t which = 0; which < expected.size(); ++which) {
      // Both sides are rounded, and so may be neighbours.
      const DataType type = results[which].desc().type();
      const auto bound = [&](std::size_t i) {
        const double value = expected[which][i];
        return 1e-5 * scales[which][i] + 0x1p-22 * std::abs(value) +
               2 * rounding_error(type, value);
      };
      EXPECT_TRUE(are_close(results[which].values(), expected[which], bound)) << "output " << which;
      EXPECT_TRUE(results[which].gaps_are_intact());
    }
  });
}

TEST(NormBackward, AWorkedExample) {
  // z is (-1, -1, 1, 1), and the deviation is 2.
  const Case given{
      Operator::layer_norm_backward,
      NormBackwardOptions{.eps = 0},
      {Array({1, 4}, {1, 2, 3, 4}), Array({1, 4}, {3, 3, 7, 7}), Array({4}, {4, 1, 2, 1})}};
  expect_values(given, {0.5, -0.5, 0.5, -0.5}, 1e-6);
  for_each_gradients(given, [](const Gradients& results) {
    EXPECT_TRUE(are_close(results[1].values(), {-1, -2, 3, 4}, [](std::size_t) { return 1e-6; }));
    EXPECT_TRUE(are_equal(results[2].values(), {1, 2, 3, 4}));
  });
}

TEST(NormBackward, RandomLayoutsAndTypes) {
  for_each_drawn(120, draw_norm_backward, both_norms, expect_reference);
}

TEST(NormBackward, ManyRowsAndLongRows) {
  Draw draw(2);
  const std::vector<std::pair<Dims, int>> shapes{{{3, 701, 9}, 1},  {{35, 2, 520}, 1},
                                                 {{9, 1024}, 1},    {{5, 4099}, 1},
                                                 {{5, 3, 5501}, 2}, {{1, 70001}, 1}};
  for (const auto& [shape, normalized] : some_of(shapes)) {
    for (const Operator op : both_norms)
      expect_reference(
          norm_backward_case(draw, op, shape, {shape.end() - normalized, shape.end()}));
  }
}

TEST(NormBackward, OffsetHugeAndTinyValues) {
  Random random(3);
  for (const auto& [mean, deviation] :
       {std::pair(1e6, 1.0), std::pair(0.0, 1e30), std::pair(1e37, 1e36), std::pair(0.0, 1e-30)}) {
    const Array x = random.array({5, 147});
    const Array moved = x.converted(x.desc(), [&](double v) { return mean + v * deviation; });
    for (const Operator op : both_norms)
      expect_reference({op, NormBackwardOptions{.eps = 0}, {random.array({5, 147}), moved}});
  }
  // A lane past the end of this row would standardize to infinity.
  expect_reference({Operator::layer_norm_backward,
                    NormBackwardOptions{},
                    {random.array({2, 19}), Array({2, 19}, {1e37})}});
}

TEST(NormBackward, ANanReachesOnlyWhatDependsOnIt) {
  Random random(4);
  for (const Input spoiled : {grad_output, input, grad_sum}) {
    const Dims shape{6, 21};
    const Case given{Operator::layer_norm_backward,
                     NormBackwardOptions{},
                     {random.array(shape), random.array(shape), {}, {}, random.array(shape)}};
    given.inputs[spoiled].set({2, 17}, NAN);
    expect_reference(given);
  }
}

TEST(NormBackward, LongSumsDoNotDrift) {
  // z is -1 or 1, and each row adds the same, which is the worst case for rounding.
  constexpr Index rows = 500'000;
  const auto repeated = [](const std::vector<double>& row) {
    const Array array(TensorDesc(float32, {rows, 2}));
    const std::span values(reinterpret_cast<float*>(array.bytes().data()), 2 * rows);
    for (Index i = 0; i < 2 * rows; ++i) values[i] = static_cast<float>(row[i % 2]);
    return array;
  };
  const Case given{Operator::layer_norm_backward,
                   NormBackwardOptions{.eps = 0},
                   {repeated({0.1, 0.7}), repeated({-1, 1})}};
  for_each_gradients(given, [](const Gradients& results) {
    const auto bound = [](std::size_t i) { return 2e-6 * (i == 0 ? 0.1 : 0.7) * rows; };
    EXPECT_TRUE(are_close(results[1].values(), {-0.1 * rows, 0.7 * rows}, bound));
    EXPECT_TRUE(are_close(results[2].values(), {0.1 * rows, 0.7 * rows}, bound));
  });
}

TEST(NormBackward, NoRowsGiveZeroParameterGradients) {
  const Array empty(TensorDesc(float32, {0, 3}));
  const Case given{Operator::layer_norm_backward, NormBackwardOptions{}, {empty, empty}};
  const auto check = [](const Gradients& results) {
    for (const int which : {1, 2}) EXPECT_TRUE(are_equal(results[which].values(), {0, 0, 0}));
  };
  check(given.run_all(Plan(given.problem())));
  for_each_gradients(given, check);
}

/// Whole rows in several parts, and rows that are cut into slices.
std::vector<Case> threaded_cases(Random& random) {
  std::vector<Case> cases;
  for (const Dims& shape : {Dims{451, 277}, Dims{3, 70001}}) {
    cases.push_back({Operator::layer_norm_backward,
                     NormBackwardOptions{},
                     {random.array(shape), random.array(shape), random.array({shape[1]}),
                      random.array(shape), random.array(shape)}});
  }
  return cases;
}

TEST(NormBackward, NeitherThreadsNorWorkingInPlaceChangeABit) {
  Random random(5);
  for (const Case& given : threaded_cases(random)) {
    for_each_plan(given, [&](const Plan& plan) {
      HostPool alone(1, in_order);
      HostPool several(7, in_reverse);
      const Gradients expected = given.run_all(plan, {.pool = &alone});
      const auto expect_same_bits = [&](const Gradients& results) {
        for (const int which : {0, 1, 2})
          EXPECT_TRUE(have_same_bits(results[which], expected[which])) << "output " << which;
      };
      expect_same_bits(given.run_all(plan, {.pool = &several}));
      EXPECT_GT(several.take_most_tasks(), 1);

      for (const Input overwritten : {grad_output, input, skip, grad_sum}) {
        Case copy = given;
        copy.inputs[overwritten] = given.inputs[overwritten].clone();
        const Gradients results{copy.inputs[overwritten], Array(expected[1].desc()),
                                Array(expected[2].desc())};
        plan.run(copy.views(), {results[0], results[1], results[2]}, {.pool = &several});
        expect_same_bits(results);
      }
    });
  }
}

TEST(NormBackward, AGraphGivesAllThreeGradients) {
  const Graph graph([](GraphBuilder& builder, std::span<const Value> inputs) {
    // Negating twice puts grad_output in the graph's own memory.
    const Value negated = builder.call(
        Operator::elementwise, ElementwiseOptions{.activation = Activation::neg}, {inputs[0]});
    const Value restored = builder.call(
        Operator::elementwise, ElementwiseOptions{.activation = Activation::neg}, {negated});
    return builder.call_all(Operator::layer_norm_backward, NormBackwardOptions{},
                            {restored, inputs[1]});
  });
  Random random(6);
  for (const Dims& shape : {Dims{7, 33}, Dims{0, 33}}) {
    const Case given{Operator::layer_norm_backward,
                     NormBackwardOptions{},
                     {random.array(shape), random.array(shape)}};
    const Plan plan(given.problem());
    const Gradients expected = given.run_all(plan);
    const Gradients results(plan.problem().outputs.begin(), plan.problem().outputs.end());
    graph.run(given.views(), {results[0], results[1], results[2]});
    for (const int which : {0, 1, 2})
      EXPECT_TRUE(are_equal(results[which].values(), expected[which].values()));
  }
}

void add_samples(Random& random, std::vector<Case>& cases) {
  const Array rows = random.array({451, 277});
  cases.push_back({Operator::layer_norm_backward,
                   NormBackwardOptions{},
                   {random.array(rows.shape()), rows, random.array({277}), rows, rows}});
}

const MoreSamples norm_backward_samples(add_samples);

}  // namespace
}  // namespace ranvier::test::norm_backward_test
