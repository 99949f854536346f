#pragma once

#include "backends/cuda/fusion.h"

namespace ranvier::backends::cuda {

/// relu(convolution + scale residual + bias), as one graph of cuDNN's.
struct Convolution {
  /// Each has two or three spatial dimensions. All are dense, and all channels-first or all -last.
  Operand input;
  Operand weights;
  Operand output;
  Operand bias{};  ///< Dense, with their rank.
  Fusion fusion{};
  Dims padding;  ///< On both sides.
  Dims stride;
  Dims dilation;
  bool transposed = false;
  /// Whether float32 operands may be rounded to 11 bits.
  Precision precision = Precision::full;

  /// False, with nothing added, if cuDNN has no engine for it that keeps our contracts.
  bool add_to(Pipeline& pipeline) const;
};

}  // namespace ranvier::backends::cuda
