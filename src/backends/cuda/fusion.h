#pragma once

#include <optional>

#include "backends/cuda/pipeline.h"

namespace ranvier::backends::cuda {

/// The steps that cuBLASLt and cuDNN can apply as they store: relu(product + bias + scale
/// residual).
struct Fusion {
  Operand residual;  ///< Arranged as the output is. It may be the output.
  float scale = 1;
  bool relu = false;

  /// None if the problem has any other step.
  static std::optional<Fusion> of(const Pipeline& pipeline);
};

/// A pass of its own adds no error, since relu and rounding commute.
void add_relu_in_place(Pipeline& pipeline, const Operand& output);

}  // namespace ranvier::backends::cuda
