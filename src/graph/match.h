#pragma once

// What the fusing passes ask about a node.

#include <optional>
#include <utility>

#include "graph/model.h"
#include "ops/quantized.h"

namespace ranvier::graph {

/// The operator on floats that a quantized product computes. Any other is its own.
constexpr Operator float_operator(Operator op) {
  return ops::is_quantized_product(op)
             ? static_cast<Operator>(static_cast<int>(op) -
                                     static_cast<int>(Operator::quantized_conv1d) +
                                     static_cast<int>(Operator::conv1d))
             : op;
}

/// A call of `op` with no fused steps, whose other options are the defaults if it is a binary one.
bool is_plain(const Model& model, Id id, Operator op);

/// The value of a scalar, seen through any views.
std::optional<double> scalar_of(const Model& model, Id id);

/// What `id` is a cast of, from one float type to another, or else `absent`.
Id cast_source(const Model& model, Id id);

/// The function of a floating-point node that is one activation of its input.
std::optional<ActivationFn> activation_of(const Model& model, Id id);
bool is_activation(const Model& model, Id id, Activation kind);

/// A floating-point node that is `scale * input + shift`, for scalars.
struct Affine {
  Id input;
  double scale = 1;
  double shift = 0;
  DataType scalar_type = DataType::float32;
};
std::optional<Affine> affine_of(const Model& model, Id id);

/// The first result of `match(a, b)` that is true, with a binary node's inputs in either order.
template <class Match>
auto either_way(const Node& node, const Match& match) {
  auto found = match(node.inputs[0], node.inputs[1]);
  return found ? found : match(node.inputs[1], node.inputs[0]);
}

}  // namespace ranvier::graph
