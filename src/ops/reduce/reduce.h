#pragma once

#include "core/layout.h"
#include "ops/operator.h"

namespace ranvier::ops {

/// What a valid reduction's options mean for its input.
struct Reduction {
  explicit Reduction(const Problem& problem);

  /// The layout of an output in the input's dimensions.
  Layout spread(const TensorDesc& output) const;

  const ReduceOptions& options;
  Dims reduces;  ///< For each of the input's dimensions, 1 if it is reduced and else 0.
  /// What each dimension adds to an index, which counts the reduced elements in row-major order.
  Dims positions;
  Index count = 1;  ///< Of the elements behind each output.
  /// Which outputs hold the values and the indices, or -1.
  int values_output = 0;
  int indices_output = -1;
};

Planner plan_folded_reduction;
Planner plan_reduction_reference;

}  // namespace ranvier::ops
