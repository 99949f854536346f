#pragma once

// A transposed convolution as ordinary ones, along one axis.
//
// Input i and tap k meet at i * stride + k * dilation of the full result. Cut that result into
// positions of `stride` outputs each. The outputs at one place within their positions, a phase,
// all use the same taps: they are a convolution of stride 1, with those taps reversed.

#include "loops/window.h"

namespace ranvier::ops::conv {

/// The taps of one phase. The defaults are those of an ordinary convolution's only phase.
struct PhaseTaps {
  loops::Window window;
  // Where they are within the window that all phases share, and within the weights.
  Index first_tap = 0;
  Index tap_step = 1;
  Index first_weight = 0;
  Index weight_step = 1;
};

struct TransposedAxis {
  Index input = 1;
  Index output = 1;
  Index kernel = 1;
  Index stride = 1;
  Index dilation = 1;
  Index before = 0;  ///< What is cut from the start of the full result.

  /// The phases that the first position has lost.
  Index lead() const { return before % stride; }
  /// Over the positions that have outputs. It holds every phase's taps; its pads may be negative.
  loops::Window window() const;
  /// Of the convolution that this one transposes, whose taps join the same elements.
  loops::Window forward_window() const { return {output, input, kernel, stride, dilation, before}; }
  PhaseTaps taps(Index phase) const;
  /// The outputs of a range of positions.
  loops::Range outputs(loops::Range positions) const;
};

/// Depth, height and width.
using TransposedAxes = std::array<TransposedAxis, 3>;

}  // namespace ranvier::ops::conv
