#pragma once

#include <optional>

#include "loops/finisher.h"
#include "loops/panels.h"
#include "loops/window.h"
#include "ops/conv/transposed_axis.h"
#include "ranvier/problem.h"

namespace ranvier::ops::conv {

/// The dimensions of images, (N, C, D, H, W), and of weights, (O, I, D, H, W).
inline constexpr int batch_dim = 0;
inline constexpr int channel_dim = 1;
inline constexpr int filter_dim = 0;
inline constexpr int first_axis_dim = 2;
inline constexpr int row_dim = 3;
inline constexpr int column_dim = 4;

/// A convolution of any rank, batched or not, as a batched one in three dimensions.
///
/// For a transposed one, `output_shape` and `windows` count positions, each of which has an output
/// for every phase: see `TransposedAxis`.
struct Geometry {
  Dims image_dims;  ///< (N, C, D, H, W) among the input's or output's: see `Layout::select`.
  Dims output_shape;
  Dims weights_shape;
  Index groups;
  loops::Windows windows;
  Layout input;
  Layout weights;
  Layout bias;
  bool transposed = false;
  TransposedAxes axes;  ///< If it is transposed.

  /// The options and the weights have been checked. This checks the input against them.
  explicit Geometry(const Problem& problem);
  /// For a valid transposed convolution, whose weights do not have both groups and blocks.
  Geometry(const Problem& problem, const TransposedAxes& each_axis, Index group_count);

  Index group_inputs() const { return weights_shape[channel_dim]; }
  Index group_outputs() const { return weights_shape[filter_dim] / groups; }
  /// The output's shape with one channel.
  Dims pixel_shape() const;
  Index taps() const { return windows[0].kernel * windows[1].kernel * windows[2].kernel; }
  /// Winograd rounds as if each weight met all of a tile's inputs, and only the products in the
  /// outputs' sums excuse that. A large weight that meets few inputs may meet only small ones.
  bool is_too_small_for_winograd() const;
  loops::Finisher::Frame frame() const { return {image_dims, channel_dim, bias}; }

  Index phases(int axis) const { return axes[axis].stride; }
  /// At a position with the most outputs.
  double phase_count() const { return static_cast<double>(product(most_outputs({1, 1, 1, 1, 1}))); }
  Index phase_index(const std::array<Index, 3>& residues) const {
    return (residues[0] * phases(1) + residues[1]) * phases(2) + residues[2];
  }
  PhaseTaps phase_taps(int axis, Index phase) const {
    return transposed ? axes[axis].taps(phase) : PhaseTaps{windows[axis]};
  }
  /// The outputs at a box of positions, and the most that a box of this extent has.
  loops::Box outputs_at(loops::Box positions) const;
  Dims most_outputs(Dims extent) const;

  /// The input channels that a range of filters reads.
  loops::Range inputs_of(loops::Range filters) const {
    if (groups == 1) return {0, group_inputs()};
    return {filters.first / group_outputs() * group_inputs(),
            ceil_div(filters.count, group_outputs()) * group_inputs()};
  }
  /// The weights as the B operand of `tile`.
  loops::Panels::Operand weights_for(const kernels::Tile& tile, bool constant,
                                     bool summed = false) const {
    return {weights,  weights_shape, filter_dim, channel_dim, tile.lanewise ? 1 : groups,
            constant, summed};
  }
  kernels::LaneGroups lanes() const {
    return {static_cast<int>(group_inputs()), static_cast<int>(group_outputs())};
  }

  /// Adds these channels of what a box of outputs reads, unless the windows leave gaps in it.
  /// `only_new_rows` leaves out what the row of outputs before the box reads too.
  void foresee_inputs(kernels::Lookahead& lookahead, const void* data, const loops::Box& outputs,
                      loops::Range channels, bool only_new_rows = false) const;

  /// The steps of `tile` in one tap. An odd channel takes a whole pair.
  Index tap_steps(const kernels::Tile& tile) const {
    return ceil_div(group_inputs(), tile.step_elements());
  }

  bool channels_last() const {
    return !input.blocked() && (input.strides[channel_dim] == 1 || groups * group_inputs() <= 1);
  }
};

/// The groups as lanes, if they are narrow enough for a lanewise tile to beat the common one.
std::optional<kernels::LaneGroups> lane_groups(Index groups, Index inputs, Index outputs, Isa isa);

/// The lanewise tile, if the groups are narrow enough for one.
std::optional<kernels::Tile> narrow_groups_tile(const Geometry& geometry, Isa isa);

}  // namespace ranvier::ops::conv
