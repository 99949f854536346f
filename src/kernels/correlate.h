#pragma once

// The weights' gradient where each lane is a filter with inputs of its own.

#include "kernels/tile.h"

namespace ranvier::kernels {

inline constexpr int max_correlated_taps = 5;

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

/// For square groups, if they are wide enough: the same with a lane for each input and a row of
/// sums for each filter of a group. Its shuffles then serve all the taps. Otherwise null.
Correlate correlate_groups_kernel(Isa isa, LaneGroups groups);

/// The same for a band of positions of a depthwise 3x3 kernel, which loads each pixel once. Offsets
/// and strides count floats.
struct CorrelateBand {
  struct Axis {
    Index positions;
    Index factor_stride;
    Index pixel_stride;
    Index first_inside;  ///< The pixels inside the image, counted from the first tap.
    Index end_inside;
  };

  const float* image;
  Index first_tap;  ///< From `image`. It may be padding.
  const float* factors;
  /// Several rows must have the stride of the columns and no dilation, and only the first and the
  /// last row of their pixels can be padding.
  Axis down;
  Axis across;
  Index filters;
  float* sums;  ///< Each gets one addition. They are written to the end of the last vector.
  Index tap_stride;
  /// From each pixel and each factor to one that is fetched.
  Index pixels_ahead;
  Index factors_ahead;
};

struct CorrelateSquare {
  void (*run)(const CorrelateBand& band);
  Index max_rows;
};

/// `stride` is 1 or 2.
CorrelateSquare correlate_square_kernel(Isa isa, Index stride);

}  // namespace ranvier::kernels
