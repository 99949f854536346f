#pragma once

// Leaves that resample along an axis: each output is a weighted sum of a fixed number of taps.
// Their `Finish` has no bias.

#include <cstdint>

#include "core/integer.h"
#include "kernels/finish.h"
#include "kernels/plane.h"
#include "ranvier/isa.h"

namespace ranvier::kernels {

/// Taps are summed in chains of 64, and this many chains stay within 1e-5 of their magnitudes.
inline constexpr Index max_taps = Index{64} * 100;

/// Some outputs along an axis that is not the innermost. The default is one unchanged position.
struct RunTaps {
  static constexpr Index first_index = 0;
  static constexpr float unit_weight = 1;

  Index outputs = 1;
  Index count = 1;  ///< Of taps for each output.
  const Index* indices = &first_index;
  const float* weights = &unit_weight;
  Index origin = 0;  ///< The index at which the source starts.
  Index source_stride = 0;
  Index destination_stride = 0;
};

/// Blends whole runs, which are the plane's rows, along one axis or two. The column strides are 1.
using RunsKernel = void (*)(const Plane& plane, const RunTaps& outer, const RunTaps& inner,
                            const Finish& finish);

/// The outer axis has one tap, or both have two.
RunsKernel runs_kernel(Isa isa, Index outer_taps, Index inner_taps);

/// A vector's lanes pick each tap from a window of neighbouring vectors, if this many reach them
/// all. Gathering them costs more than that.
inline constexpr int max_window_vectors = 12;

/// Outputs along the innermost axis. Each vector of them has a record for each tap.
struct LaneTaps {
  Index count;                ///< Of taps for each output.
  const Index* windows;       ///< Where each record's window starts in a row.
  const std::int32_t* picks;  ///< For each record and lane, a lane of the window.
  const float* weights;       ///< For each record and lane.
  /// The size of a window: 1 or an even number. 0 means that the picks are gathered.
  int vectors;
  /// Of a whole row. A window's vector that would end past it starts early enough not to.
  Index length;
  Index origin;  ///< The index at which the source's rows start. Windows may start before it.
};

/// Resamples each row of the source into `plane.columns` outputs. The column strides are 1.
using LanesKernel = void (*)(const Plane& plane, const LaneTaps& taps, const Finish& finish);

/// For taps with these `vectors` and this `length`, and as many lanes as `copy_lanes` gives.
LanesKernel lanes_kernel(Isa isa, int vectors, Index length);

}  // namespace ranvier::kernels
