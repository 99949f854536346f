#pragma once

// The weights' gradient where each lane is a filter with inputs of its own.

#include "kernels/tile.h"

namespace ranvier::kernels {

inline constexpr int max_correlated_taps = 6;

/// For each tap, input of a group and filter: `sums += factor * pixel`, over some positions.
struct CorrelateArguments {
  const std::byte* image;
  const Index* image_offsets;  ///< In bytes, for each position.
  const float* factors;
  const Index* factor_offsets;  ///< In floats, for each position.
  Index positions;
  Index filters;
  LaneGroups groups;
  int taps;
  std::array<Index, max_correlated_taps> tap_offsets;  ///< In bytes.
  /// For each tap. Rows of filters, one for each input, are written to the end of their last
  /// vector.
  std::array<float*, max_correlated_taps> sums;
  Index input_stride;
  Lookahead* lookahead;  ///< May be null. It is asked once for each vector.
};

using Correlate = void (*)(const CorrelateArguments& arguments);

/// `groups` is as for `lanewise_tile`.
Correlate correlate_kernel(Isa isa);

/// The same for one row of positions of a depthwise 3x3 kernel, which loads each pixel once.
struct CorrelateRow {
  /// The first pixel that the windows read in each of their rows. Null for a row of padding.
  std::array<const float*, 3> rows;
  Index padding;  ///< The columns of the first window that come before those pixels.
  Index pixels;   ///< From them to the end of the image.
  Index pixel_stride;
  const float* factors;
  Index factor_stride;
  Index positions;
  Index filters;
  float* sums;  ///< Written to the end of the last vector.
  Index tap_stride;
};

using CorrelateSquare = void (*)(const CorrelateRow& row);

/// `stride` is 1 or 2.
CorrelateSquare correlate_square_kernel(Isa isa, Index stride);

}  // namespace ranvier::kernels
