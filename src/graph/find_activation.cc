// GELU and its kin are spelled in dozens of orders. So a candidate is evaluated, and not matched:
// two short formulas of continuous parts that agree from 0 to far out in both tails are the same
// function.

#include <algorithm>
#include <cmath>

#include "graph/match.h"
#include "graph/passes.h"
#include "ops/activation_reference.h"
#include "ops/checks.h"

namespace ranvier::graph {
namespace {

constexpr Activation known[] = {Activation::gelu, Activation::gelu_tanh, Activation::silu,
                                Activation::mish, Activation::hardswish};
constexpr Activation continuous[] = {Activation::erf,    Activation::tanh, Activation::sigmoid,
                                     Activation::square, Activation::pow,  Activation::softplus,
                                     Activation::linear, Activation::clip, Activation::hardsigmoid};
constexpr double probes[] = {0.7, -1.3, 0,  0.01, -0.2, 1.9,  -2.4, 3.1, -4.5,
                             7,   -11,  40, -90,  1e4,  -1e4, 1e9,  -1e9};
constexpr int max_depth = 9;

/// Constants that were rounded to `type` move a result by less than this share of its argument.
constexpr double tolerance_of(DataType type) {
  if (type == DataType::bfloat16) return 0x1p-9;
  return type == DataType::float16 ? 0x1p-12 : 3e-7;
}

bool is_continuous(const Model& model, Id id) {
  if (model[id].kind != Kind::call || !ops::is_floating(model[id].type)) return false;
  if (const auto function = activation_of(model, id))
    return std::ranges::count(continuous, function->kind) > 0;
  return affine_of(model, id) || is_plain(model, id, Operator::add) ||
         is_plain(model, id, Operator::mul);
}

/// A node as a function of `argument`.
struct Formula {
  const Model& model;
  Id argument;
  double tolerance = tolerance_of(DataType::float32);  ///< For the constants that were met.

  /// NaN if `id` is not a continuous function of the argument alone.
  double evaluate(Id id, double x, int depth = 0) {
    if (id == argument) return x;
    if (depth == max_depth || !is_continuous(model, id)) return NAN;
    const auto of = [&](Id input) { return evaluate(input, x, depth + 1); };
    if (const auto affine = affine_of(model, id)) {
      tolerance = std::max(tolerance, tolerance_of(affine->scalar_type));
      return affine->scale * of(affine->input) + affine->shift;
    }
    const Node& node = model[id];
    const double first = of(node.inputs[0]);
    if (std::isnan(first)) return first;
    if (const auto function = activation_of(model, id))
      return ops::reference_activation(*function, first);
    return node.op == Operator::add ? first + of(node.inputs[1]) : first * of(node.inputs[1]);
  }
};

/// The nearest, since the two forms of GELU differ by less than 16-bit constants may move them.
std::optional<Activation> identify(const Model& model, Id id, Id argument) {
  Formula formula{model, argument};
  const double first = formula.evaluate(id, probes[0]);
  std::optional<Activation> nearest;
  double bound = formula.tolerance;
  for (const Activation kind : known) {
    double worst = 0;
    const auto agrees = [&](double x, double value) {
      const double error = std::abs(value - ops::reference_activation(kind, x));
      if (x != 0) worst = std::max(worst, error / std::abs(x));
      return error <= bound * std::abs(x);
    };
    const auto agrees_at = [&](double x) { return agrees(x, formula.evaluate(id, x)); };
    if (!agrees(probes[0], first) || !std::ranges::all_of(probes, agrees_at)) continue;
    nearest = kind;
    bound = worst;
  }
  return nearest;
}

/// Each of these is its argument times a gate, so the argument is a factor that is read again.
bool try_factors(Model& model, Id id, Id factor, int depth) {
  const Node& node = model[factor];
  if (depth > 0 && node.uses > 1 && node.type == model[id].type && node.shape == model[id].shape) {
    if (const auto kind = identify(model, id, factor)) {
      model.replace(
          id, model.call(Operator::elementwise, ElementwiseOptions{.activation = *kind}, {factor}));
      return true;
    }
  }
  if (depth == 2 ||
      (!is_plain(model, factor, Operator::mul) && !is_plain(model, factor, Operator::div)))
    return false;
  return either_way(node, [&](Id input, Id) { return try_factors(model, id, input, depth + 1); });
}

}  // namespace

void find_activation(Model& model, Id id) { try_factors(model, id, id, 0); }

}  // namespace ranvier::graph
