#include "ops/elementwise/integers.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <optional>

#include "core/steps.h"
#include "ops/map/passes.h"

namespace ranvier::ops {
namespace {

using kernels::MapFunction;
using Limits = std::numeric_limits<Index>;

/// Clip's bound as an integer. A float past their range stands for its end.
Index bound(float value) {
  return value >= 0x1p63F ? Limits::max() : static_cast<Index>(std::max(value, -0x1p63F));
}

/// The pass that takes `step` on `operand`, if its results are integers.
std::optional<map::Pass> pass_for(const Step& step, int operand) {
  if (step.kind != StepKind::activation) return std::nullopt;
  const auto pass = [&](MapFunction function, int uses, Index first = 0, Index second = 0) {
    return map::Pass{.function = function,
                     .type = DataType::int64,
                     .operands = decltype(map::Pass::operands)::filled(uses, operand),
                     .constants = {.integers = {first, second}}};
  };
  const auto [kind, alpha, beta] = step.activation;
  switch (kind) {
    case Activation::neg: return pass(MapFunction::add, 2, -2);  // x - 2 x, which wraps as -x does.
    case Activation::abs: return pass(MapFunction::abs, 1);
    case Activation::square: return pass(MapFunction::mul, 2);
    case Activation::relu: return pass(MapFunction::clip, 1, 0, Limits::max());
    case Activation::clip:
      if (alpha != std::trunc(alpha) || beta != std::trunc(beta)) return std::nullopt;
      return pass(MapFunction::clip, 1, bound(alpha), bound(beta));
    case Activation::none:
    case Activation::floor:
    case Activation::ceil:
    case Activation::round: return pass(MapFunction::clip, 1, Limits::min(), Limits::max());
    default: return std::nullopt;
  }
}

Index activated(const ActivationFn& function, Index x) {
  const auto bits = static_cast<std::uint64_t>(x);  // Unsigned arithmetic wraps.
  switch (function.kind) {
    case Activation::neg: return static_cast<Index>(-bits);
    case Activation::abs: return static_cast<Index>(x < 0 ? -bits : bits);
    case Activation::square: return static_cast<Index>(bits * bits);
    case Activation::relu: return std::max<Index>(x, 0);
    case Activation::clip:
      return std::min(std::max(x, bound(function.alpha)), bound(function.beta));
    default: return x;
  }
}

class IntegerReference final : public Computation {
 public:
  explicit IntegerReference(const Problem& problem) : problem_(problem) {}

  void run(const Call& call) const override {
    const Steps steps(problem_.options);
    for_each_index(problem_.outputs[0].shape(), [&](const Dims& index) {
      Index value = call.input<Index>(0)[problem_.inputs[0].offset(index)];
      steps.for_each(1, [&](const Step& step, int) { value = activated(step.activation, value); });
      call.output<Index>()[problem_.outputs[0].offset(index)] = value;
    });
  }

 private:
  const Problem& problem_;
};

/// None if a step leaves the integers.
std::vector<map::Pass> passes_for(const Options& options) {
  std::vector<map::Pass> passes;
  bool closed = true;
  const auto add = [&](const Step& step, int /*input*/) {
    const auto pass = pass_for(step, passes.empty() ? 0 : map::previous);
    if (pass) passes.push_back(*pass);
    closed &= pass.has_value();
  };
  const Steps steps(options);
  steps.for_each(1, add);
  if (steps.size() == 0) add(Step{}, 0);
  if (!closed) passes.clear();
  return passes;
}

}  // namespace

bool keeps_integers(const Options& options) { return !passes_for(options).empty(); }

Offer plan_integer_steps(const Problem& problem, const runtime::Cpu& cpu) {
  return map::offer_passes(problem, cpu, problem.inputs, passes_for(problem.options));
}

Offer plan_integer_reference(const Problem& problem, const runtime::Cpu& /*cpu*/) {
  return offer<IntegerReference>(problem);
}

}  // namespace ranvier::ops
