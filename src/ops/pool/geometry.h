#pragma once

#include <algorithm>
#include <array>

#include "kernels/pool.h"
#include "ops/pool/window.h"
#include "ranvier/problem.h"

namespace ranvier::ops::pool {

/// A pooling problem with its options checked and resolved.
struct Geometry {
  explicit Geometry(const Problem& problem);

  kernels::PoolReduction reduction;
  int rank;  ///< The number of spatial axes.
  int channel_dim;
  std::array<PoolWindow, 3> axes;  ///< Depth, height and width. Those beyond the rank are trivial.
  bool counts_padding = false;
  Index divisor = 0;  ///< Zero means the window's size.

  /// The tensors' dimension for `axis`, which must not be one of the trivial ones.
  int dim(int axis) const { return channel_dim + rank + axis - 2; }
  int first_axis() const { return 3 - rank; }
  /// About how many taps a window has inside the input.
  double window_size() const;
  bool may_hold_only_padding() const {
    return std::ranges::any_of(
        axes, [](const PoolWindow& axis) { return axis.kernel > 1 && axis.dilation > axis.input; });
  }
};

}  // namespace ranvier::ops::pool
