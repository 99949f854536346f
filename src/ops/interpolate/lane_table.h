#pragma once

#include <cstdint>
#include <vector>

#include "kernels/resample.h"
#include "ops/interpolate/taps.h"

namespace ranvier::ops {

/// The taps of the innermost axis, laid out for `kernels::LanesKernel`. A row may interleave a few
/// channels, which then share its vectors.
class LaneTable {
 public:
  /// Whether the inputs of any vector are near enough to each other for 32-bit picks.
  static bool reaches(const Taps& taps, Index channels, Index lanes);

  LaneTable() = default;
  LaneTable(const Taps& taps, Index channels, Index lanes);

  /// For outputs from `output`, a multiple of the lanes, and source rows that start at `input`.
  kernels::LaneTaps from(Index output, Index input) const;
  Index heap_bytes() const;

 private:
  Index channels_ = 1;
  Index lanes_ = 1;
  Index count_ = 0;
  Index length_ = 0;
  int vectors_ = 0;
  std::vector<Index> windows_;
  std::vector<std::int32_t> picks_;
  std::vector<float> weights_;
};

}  // namespace ranvier::ops
