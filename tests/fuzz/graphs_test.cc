// Draws a whole model, and compares its graph with the same calls made one by one.

#include <algorithm>
#include <array>
#include <cmath>

#include "core/message.h"
#include "fuzz/bounds.h"
#include "fuzz/model.h"
#include "fuzz/seeds.h"
#include "ops/checks.h"
#include "support/pools.h"

namespace ranvier::test::fuzz::graphs_test {
namespace {

constexpr DataType float32 = DataType::float32;

/// How far a graph may be from each value of a script. Fusing changes roundings, and how those grow
/// depends on the model. So it runs twice more in float32, with noise in place of each rounding.
class Tolerances {
 public:
  Tolerances(Draw& draw, const Script& script) : draw_(draw), script_(script) {
    for (const Script::Node& node : script.nodes()) add(node);
  }

  double of(int value) const { return 10 * errors_[value]; }

 private:
  void add(const Script::Node& node) {
    const std::vector<double> values = script_.values(static_cast<int>(errors_.size()));
    const DataType type = node.value.desc().type();
    const bool is_float = ops::is_floating(type);
    largest_.push_back(is_float ? largest_finite(values) : 0);
    double error = 0;
    double noise = 0;
    if (node.compute && is_float) {
      // A sum that cancels keeps the error of its terms.
      noise = 1e-6 * std::max(largest_.back(), largest_[node.inputs[0]]);
      error = noise + rounding_error(type, largest_.back());
      if (ops::is_floating(script_.type(node.inputs[0])))
        error = std::max(error, errors_[node.inputs[0]]);
    }
    for (std::size_t run = 0; run < runs_.size(); ++run) {
      Tensor result = node.compute ? recomputed(node, run)
                                   : row_major_copy(node.value, is_float ? float32 : type);
      if (node.compute && is_float) disturb(result, type, noise);
      const Tensor floats = row_major_copy(result, float32);
      for (const double* value = values.data(); const float other : floats.values()) {
        const double difference = std::abs(other - *value++);
        if (std::isfinite(difference) && difference > error) error = difference;
      }
      runs_[run].push_back(std::move(result));
    }
    errors_.push_back(error);
  }

  Tensor recomputed(const Script::Node& node, std::size_t run) const {
    std::vector<ConstView> operands(node.inputs.size());
    for (std::size_t i = 0; i < operands.size(); ++i) {
      if (node.inputs[i] != Script::absent) operands[i] = runs_[run][node.inputs[i]];
    }
    if (!node.quantizes) return node.compute(operands, true);
    // What is all but a tie may round either way, so each run pushes it to one side.
    Tensor pushed = row_major_copy(script_.nodes()[node.inputs[0]].value, float32);
    const auto shift = static_cast<float>(run == 0 ? of(node.inputs[0]) : -of(node.inputs[0]));
    for (float& value : pushed.values()) value += shift;
    operands[0] = pushed;
    return node.compute(operands, true);
  }

  void disturb(Tensor& values, DataType type, double noise) {
    for (float& value : values.values()) {
      if (!std::isfinite(value)) continue;
      const auto share = static_cast<double>(draw_.between(-1000, 1000)) / 1000;
      value += static_cast<float>(share * (noise + rounding_error(type, value)));
    }
  }

  Draw& draw_;
  const Script& script_;
  std::array<std::vector<Tensor>, 2> runs_;
  std::vector<double> largest_;
  std::vector<double> errors_;
};

/// Runs on a copy of the first input if `updated` is the place of an output that replaces it.
std::vector<Array> results_of(const Graph& graph, const Script& script,
                              const std::vector<TensorDesc>& layouts, int updated,
                              ThreadPool& pool) {
  const std::vector<Array> results(layouts.begin(), layouts.end());
  std::vector<ConstView> inputs(script.inputs().begin(), script.inputs().end());
  if (updated != Script::absent) {
    reorder(inputs[0], results[updated]);
    inputs[0] = results[updated];
  }
  const std::vector<View> outputs(results.begin(), results.end());
  const Array scratch = scratch_memory(graph.scratch_bytes(inputs, outputs, {.pool = &pool}));
  graph.run(inputs, outputs, {.scratch = scratch.bytes(), .pool = &pool});
  return results;
}

bool check(Draw& draw) {
  Script script;
  std::vector<int> ends;
  try {
    ends = draw_model(draw, script);
  } catch (const Error&) {
    if (draw.drew_zero()) return false;
    throw;
  }
  // Any value may be an output too, which must then stay out of the fusions around it.
  std::vector picked{ends.back()};
  if (draw.chance(0.5)) picked.push_back(ends[draw.between(0, std::ssize(ends) - 1)]);
  if (draw.chance(0.5)) picked.push_back(static_cast<int>(draw.between(0, script.last())));
  std::vector<TensorDesc> layouts;
  int updated = Script::absent;
  for (const int value : picked) {
    const TensorDesc& input = script.inputs()[0].desc();
    const bool updates = updated == Script::absent && script.type(value) == input.type() &&
                         script.shape(value) == input.shape() && draw.chance(0.4);
    if (updates) updated = static_cast<int>(layouts.size());
    layouts.push_back(updates ? input : draw.layout(script.type(value), script.shape(value)));
    note(concatenate("Output: value ", value, " as ", layouts.back(),
                     updates ? ", over input 0" : ""));
  }

  const Graph graph = script.graph(picked);
  HostPool alone(1, in_order);
  HostPool several(static_cast<int>(draw.between(2, 7)), in_reverse);
  const std::vector<Array> results = results_of(graph, script, layouts, updated, alone);
  const std::vector<Array> again = results_of(graph, script, layouts, updated, several);
  const Tolerances tolerances(draw, script);
  for (std::size_t i = 0; i < picked.size(); ++i) {
    SCOPED_TRACE(i);
    EXPECT_TRUE(are_close(results[i].values(), script.values(picked[i]),
                          [&](std::size_t) { return tolerances.of(picked[i]); }));
    EXPECT_TRUE(results[i].gaps_are_intact());
    EXPECT_TRUE(differ_only_in_nans(again[i], results[i]));
  }
  return true;
}

TEST(Fuzz, GraphsMatchTheirCallsOneByOne) { for_each_seed(Fuzzer::graphs, check); }

}  // namespace
}  // namespace ranvier::test::fuzz::graphs_test
