#pragma once

// The gradient of a maximum over small windows, with a channel in each lane.

#include <span>

#include "core/integer.h"
#include "ranvier/isa.h"

namespace ranvier::kernels {

/// Where a window's taps along one axis are in the plane.
struct UnpoolTaps {
  Index first;
  Index count;
  Index step;
};

/// One row of outputs. Channels lie side by side, and the strides lead to the next pixel.
struct UnpoolRow {
  const float* gradients;
  Index gradient_stride;
  const Index* indices;  ///< Positions in the plane, which are below 2^31.
  Index index_stride;
  Index channels;
  UnpoolTaps depth;
  UnpoolTaps height;
  std::span<const UnpoolTaps> width;  ///< One for each output.
  /// For `positions` of the plane, from `first_position` on.
  float* sums;
  Index sum_stride;
  Index first_position;
  Index positions;
};

/// Adds each gradient whose index is both a tap of its window and among the sums, and counts them.
using UnpoolKernel = Index (*)(const UnpoolRow& row);

UnpoolKernel unpool_kernel(Isa isa);

}  // namespace ranvier::kernels
