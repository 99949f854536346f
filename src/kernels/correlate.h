#pragma once

// The weights' gradient where each lane is a filter with inputs of its own.

#include "kernels/tile.h"

namespace ranvier::kernels {

inline constexpr int max_correlated_taps = 9;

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

}  // namespace ranvier::kernels
