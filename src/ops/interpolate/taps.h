#pragma once

// Which inputs each output is made of, along one axis. Every coordinate rule ends here.

#include <vector>

#include "loops/grid.h"
#include "ops/interpolate/blend.h"
#include "ranvier/problem.h"

namespace ranvier::ops {

/// The same number of taps for each output. Their indices lie inside the input. They never fall,
/// within an output or from one output's first or last tap to the next one's.
///
/// A tap of weight 0 is kept wherever PyTorch has one, so that NaN spreads as it does there.
struct Taps {
  Taps() = default;
  /// For spatial axis `axis` of a valid problem whose taps `fit`.
  Taps(const Problem& problem, int axis);

  /// Whether every axis is within `max_table_taps`.
  static bool fit(const Problem& problem);

  /// Whether each output is the input at its own place.
  bool is_identity() const;
  /// Whether each input is copied to the same number of outputs.
  bool only_repeats() const;
  /// The inputs that some outputs are made of.
  loops::Range span(loops::Range some) const;
  /// The largest span of so many neighbouring outputs.
  Index longest_span(Index neighbours) const;

  Index inputs = 0;
  Index outputs = 0;
  Index count = 1;
  std::vector<Index> indices;
  std::vector<double> weights;
  /// The outputs that are zero, whatever their taps find. Only a gradient has any.
  std::vector<Index> unreached;
};

/// The rule for each spatial axis of a valid resampling. They refer to `options`.
Blends resampling_blends(const InterpolateOptions& options, const Dims& input, const Dims& output);

/// The factor that was given for a spatial axis.
double scale_factor_of(const InterpolateOptions& options, int axis);

}  // namespace ranvier::ops
