// Activations, copies and binary operators, as programs for the map kernel.

#include "backends/cuda/builders.h"
#include "backends/cuda/map.h"
#include "ops/checks.h"
#include "ops/map/map.h"

namespace ranvier::backends::cuda {
namespace {

using kernels::MapFunction;

constexpr Refusal no_integers = "no result but an index may be an integer";

Action action_for(MapFunction function) {
  switch (function) {
    case MapFunction::mul: return Action::mul;
    case MapFunction::div: return Action::div;
    case MapFunction::div_trunc: return Action::div_trunc;
    case MapFunction::div_floor: return Action::div_floor;
    case MapFunction::remainder: return Action::remainder;
    case MapFunction::fmod: return Action::fmod;
    case MapFunction::pow: return Action::pow;
    case MapFunction::minimum: return Action::minimum;
    case MapFunction::maximum: return Action::maximum;
    case MapFunction::eq: return Action::eq;
    case MapFunction::ne: return Action::ne;
    case MapFunction::lt: return Action::lt;
    case MapFunction::le: return Action::le;
    default: return Action::prelu;
  }
}

Map scaled_sum_program(const Pipeline& pipeline) {
  const auto& scales = ops::options_of<ScaledSumOptions>(pipeline.problem()).scales;
  const auto scale = [&](int i) { return scales.empty() ? 1 : static_cast<float>(scales[i]); };
  Map map(pipeline.input(0), scale(0));
  for (int i = 1; i < ops::map::own_inputs(pipeline.problem()); ++i)
    map.add(pipeline.input(i), scale(i));
  return map;
}

Map binary_program(const Pipeline& pipeline) {
  const Problem& problem = pipeline.problem();
  if (problem.op == Operator::scaled_sum) return scaled_sum_program(pipeline);
  const ops::map::Meaning meaning = ops::map::meaning_of(problem);
  const std::vector<TensorDesc> descs = ops::map::aligned_inputs(problem);
  const auto input = [&](int i) { return Operand{pipeline.input(i).place, descs[i]}; };
  const auto rounding = [&](int i) {
    return i == meaning.narrowed ? meaning.narrowed_to : meaning.operands;
  };
  if (problem.op == Operator::where)
    return Map(input(1)).then(Action::mark, input(0)).then(Action::select, input(2));

  const int first = meaning.swaps ? 1 : 0;
  Map map(input(first), 1, rounding(first));
  const auto alpha = static_cast<float>(ops::options_of<MapOptions>(problem).alpha);
  switch (meaning.function) {
    case MapFunction::isnan: return map.then(Action::isnan);
    case MapFunction::isinf: return map.then(Action::isinf);
    case MapFunction::logical_not: return map.activate({Activation::linear, -1, 1});
    case MapFunction::add: return map.add(input(1), problem.op == Operator::sub ? -alpha : alpha);
    default: return map.then(action_for(meaning.function), input(1 - first), rounding(1 - first));
  }
}

}  // namespace

Refusal build_elementwise(Pipeline& pipeline) {
  if (is_integer(pipeline.output().type())) return no_integers;
  Map(pipeline.input(0)).apply_steps(pipeline).store(pipeline, pipeline.output());
  return {};
}

Refusal build_binary(Pipeline& pipeline) {
  if (is_integer(pipeline.output().type())) return no_integers;
  binary_program(pipeline).apply_steps(pipeline).store(pipeline, pipeline.output());
  return {};
}

}  // namespace ranvier::backends::cuda
