#pragma once

#include <array>

#include "loops/grid.h"
#include "ranvier/options.h"

namespace ranvier::loops {

/// A sliding window along one axis. Output `o` reads the inputs `start(o) + tap * dilation`.
struct Window {
  Index input = 1;
  Index output = 1;
  Index kernel = 1;
  Index stride = 1;
  Index dilation = 1;
  Index before = 0;  ///< Padding.
  Index after = 0;

  /// The inputs from the first tap to the last.
  constexpr Index span() const { return (kernel - 1) * dilation + 1; }
  constexpr Index start(Index position) const { return position * stride - before; }

  /// The taps of an output that are not in the padding.
  constexpr Range taps(Index position) const {
    const Index at = start(position);
    if (at >= 0 && at + span() <= input) return {0, kernel};
    const Index first = at < 0 ? ceil_div(-at, dilation) : 0;
    const Index end = at < input ? std::min(kernel, ceil_div(input - at, dilation)) : 0;
    return first < end ? Range{first, end - first} : Range{0, 0};
  }

  /// The outputs that have a tap in the padding.
  Index border_outputs() const {
    const Index overhang = std::max<Index>(start(output - 1) + span() - input, 0);
    return std::min(ceil_div(before, stride) + ceil_div(overhang, stride), output);
  }
  /// Roughly the mean of `taps(position).count`.
  double mean_taps() const;
  /// How many inputs a tap is multiplied with, for the tap that is most often in the padding.
  Index fewest_inputs_of_a_tap() const;

  /// The end of the run of outputs from `position` that all have its taps, at most `limit`.
  Index end_of_same_taps(Index position, Index limit) const;
};

/// Depth, height and width. Operators with fewer axes have a window of one in the first ones.
using Windows = std::array<Window, 3>;

/// The window on `axis`, with "same" padding resolved and the output's size rounded down. Fails if
/// it does not fit the padded input.
Window make_window(int axis, Index input, Index kernel, Index stride, Index dilation,
                   const Padding& padding);

/// (N, C, D, H, W) as a choice among the dimensions of an image: see `Layout::select`.
Dims image_dims(int rank, int spatial_rank);

}  // namespace ranvier::loops
