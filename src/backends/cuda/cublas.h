#pragma once

#include "backends/cuda/fusion.h"

namespace ranvier::backends::cuda {

/// relu(a b + bias + scale residual), on cuBLASLt.
struct BatchedProduct {
  /// Each is (batch, rows, columns), and `is_matrix`. The output's columns are neighbours.
  Operand a;
  Operand b;
  Operand output;
  Operand bias{};  ///< One dense row, of the output's type.
  Fusion fusion{};
  Precision precision = Precision::full;

  /// Whether cuBLASLt can describe these strides.
  static bool is_matrix(const TensorDesc& desc, bool may_transpose);

  /// False, with nothing added, if cuBLASLt has no kernel for it.
  bool add_to(Pipeline& pipeline) const;
};

}  // namespace ranvier::backends::cuda
