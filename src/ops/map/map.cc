#include "ops/map/map.h"

#include <algorithm>
#include <utility>

#include "ops/checks.h"
#include "ops/map/broadcast.h"
#include "ops/map/passes.h"

namespace ranvier::ops {
namespace map {
namespace {

using kernels::MapFunction;

constexpr std::string_view unary_names[] = {"input"};
constexpr std::string_view binary_names[] = {"input", "other"};
constexpr std::string_view prelu_names[] = {"input", "weight"};
constexpr std::string_view where_names[] = {"condition", "input", "other"};
constexpr std::string_view sum_names[] = {"tensors"};

template <const auto& InputNames>
std::vector<TensorDesc> infer_outputs(const Problem& problem) {
  const DataType type = meaning_of(problem).result;
  const std::vector<TensorDesc> inputs = aligned_inputs(problem);
  return {broadcast_output(type, std::span(inputs).first(own_inputs(problem)), [&](int i) {
    return problem.op == Operator::scaled_sum ? concatenate(InputNames[0], "[", i, "]")
                                              : std::string(InputNames[i]);
  })};
}

/// Each pass adds as many tensors as it can to the sum so far.
std::vector<Pass> sum_passes(const Problem& problem) {
  constexpr MapFunction sums[] = {MapFunction::sum_of_1, MapFunction::sum_of_2,
                                  MapFunction::sum_of_3, MapFunction::sum_of_4};
  const std::vector<double>& scales = options_of<ScaledSumOptions>(problem).scales;
  std::vector<Pass> passes(1);
  for (int input = 0, count = own_inputs(problem); input < count; ++input) {
    if (passes.back().operands.size() == kernels::max_map_operands)
      passes.push_back({.operands = {previous}});
    Pass& pass = passes.back();
    const int place = pass.operands.size();
    if (!scales.empty()) pass.constants.scales[place] = static_cast<float>(scales[input]);
    pass.function = sums[place];
    pass.operands.push_back(input);
  }
  return passes;
}

std::vector<Pass> passes_of(const Problem& problem, const Meaning& meaning) {
  if (problem.op == Operator::scaled_sum) return sum_passes(problem);
  std::vector<Pass> passes;
  Pass pass{.function = meaning.function, .type = meaning.operands};
  const MapFunction narrowing = meaning.narrowed_to == DataType::float16
                                    ? MapFunction::nearest_float16
                                    : MapFunction::nearest_bfloat16;
  for (int input = 0; input < own_inputs(problem); ++input) {
    const bool narrowed = input == meaning.narrowed;
    if (narrowed) passes.push_back({.function = narrowing, .operands = {input}});
    pass.operands.push_back(narrowed ? previous : input);
  }
  if (meaning.swaps) std::swap(pass.operands[0], pass.operands[1]);
  const double alpha =
      options_of<MapOptions>(problem).alpha * (problem.op == Operator::sub ? -1 : 1);
  if (meaning.operands == DataType::int64) {
    pass.constants.integers[0] = static_cast<Index>(alpha);
  } else {
    pass.constants.scales[0] = static_cast<float>(alpha);
  }
  passes.push_back(pass);
  return passes;
}

Offer plan_blocked(const Problem& problem, const runtime::Cpu& cpu) {
  const Meaning meaning = meaning_of(problem);
  std::vector<Pass> passes = passes_of(problem, meaning);
  add_steps(problem, passes);
  return offer_passes(problem, cpu, aligned_inputs(problem), passes,
                      divides_integers(meaning) ? check_divisor : nullptr);
}

constexpr Candidate candidates[] = {{"blocked", plan_blocked}};

template <const auto& InputNames>
constexpr Family family(bool variadic = false) {
  return {.input_names = InputNames,
          .required_inputs = std::size(InputNames),
          .variadic = variadic,
          .in_place = [](std::size_t, std::size_t) { return true; },
          .infer_outputs = infer_outputs<InputNames>,
          .candidates = candidates,
          .reference = plan_reference};
}

}  // namespace
}  // namespace map

constexpr Family unary_family = map::family<map::unary_names>();
constexpr Family binary_family = map::family<map::binary_names>();
constexpr Family prelu_family = map::family<map::prelu_names>();
constexpr Family where_family = map::family<map::where_names>();
constexpr Family scaled_sum_family = map::family<map::sum_names>(/*variadic=*/true);

}  // namespace ranvier::ops
