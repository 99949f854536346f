#pragma once

#include "ops/conv/geometry.h"
#include "ops/operator.h"

namespace ranvier::ops::conv_backward {

/// The weights' gradient as a sum over positions: of `factors` there, times the window of `image`.
/// For a convolution those are the output's gradient and the input. A transposed one swaps them.
struct Correlation {
  /// This checks the problem.
  explicit Correlation(const Problem& problem);

  Index positions() const { return product(geometry.pixel_shape()); }

  int image_input;
  int factors_input;
  conv::Geometry geometry;  ///< Of the convolution from `image` to `factors`.
  Layout factors;
};

/// Checks the options that both gradients share. `sizes` gives the number of spatial axes.
void check_options(const ConvBackwardOptions& options, std::string_view argument,
                   const PerAxis& sizes);

/// The window from an image of this size to so many positions. It fails if the forward operator
/// could not relate the two.
loops::Window window_between(const ConvBackwardOptions& options, int axis, Index image,
                             Index positions, Index kernel);

/// The operator that has `rank` spatial axes, among the three from `first` on.
inline Operator of_rank(Operator first, int rank) {
  // NOLINTNEXTLINE(clang-analyzer-optin.core.EnumCastOutOfRange): the rank has been checked.
  return static_cast<Operator>(static_cast<int>(first) + rank - 1);
}

/// A product whose rows are filters and whose columns are their weights, or the other way round.
Planner plan_direct;
Planner plan_direct_swapped;
/// Each lane is a filter: for depthwise convolution and narrow groups.
Planner plan_lanewise;
Planner plan_winograd;

}  // namespace ranvier::ops::conv_backward
