#include "ops/interpolate/lane_table.h"

#include <algorithm>
#include <limits>
#include <span>

namespace ranvier::ops {

bool LaneTable::reaches(const Taps& taps, Index channels, Index lanes) {
  constexpr Index farthest = std::numeric_limits<std::int32_t>::max();
  return taps.inputs * channels <= farthest ||
         taps.longest_span(std::min(lanes, taps.outputs)) * channels <= farthest;
}

LaneTable::LaneTable(const Taps& taps, Index channels, Index lanes)
    : channels_(channels),
      lanes_(lanes),
      count_(taps.count),
      length_(taps.inputs * channels),
      windows_(ceil_div(taps.outputs * channels, lanes) * count_),
      picks_(windows_.size() * lanes),
      weights_(picks_.size()) {
  // First each window starts at its earliest pixel. Lanes past the last output repeat it.
  Index reach = 0;
  for (Index record = 0; record < std::ssize(windows_); ++record) {
    const Index column = record / count_ * lanes;
    Index tap = column / channels * count_ + record % count_;
    Index channel = column % channels;
    windows_[record] = taps.indices[tap] * channels;
    for (Index lane = record * lanes; lane < (record + 1) * lanes; ++lane) {
      const Index pick = taps.indices[tap] * channels + channel - windows_[record];
      picks_[lane] = static_cast<std::int32_t>(pick);
      weights_[lane] = static_cast<float>(taps.weights[tap]);
      reach = std::max(reach, pick + 1);
      if (channel + 1 < channels) {
        ++channel;
      } else if (tap + count_ < std::ssize(taps.indices)) {
        channel = 0;
        tap += count_;
      }
    }
  }
  if (reach > kernels::max_window_vectors * lanes) return;

  // Then it moves back to stay inside the row, and so do its vectors if the row is shorter than it.
  vectors_ = static_cast<int>(reach <= lanes ? 1 : 2 * ceil_div(reach, 2 * lanes));
  const Index last_window = std::max<Index>(length_ - vectors_ * lanes, 0);
  const Index whole = length_ < lanes ? lanes : length_ / lanes * lanes;
  for (Index record = 0; record < std::ssize(windows_); ++record) {
    const Index moved = std::max<Index>(windows_[record] - last_window, 0);
    windows_[record] -= moved;
    for (std::int32_t& pick : std::span(picks_).subspan(record * lanes, lanes)) {
      const Index place = pick + moved;
      pick = static_cast<std::int32_t>(place < whole ? place : place + whole + lanes - length_);
    }
  }
}

kernels::LaneTaps LaneTable::from(Index output, Index input) const {
  const Index record = output * channels_ / lanes_ * count_;
  return {.count = count_,
          .windows = windows_.data() + record,
          .picks = picks_.data() + record * lanes_,
          .weights = weights_.data() + record * lanes_,
          .vectors = vectors_,
          .length = length_,
          .origin = input * channels_};
}

Index LaneTable::heap_bytes() const {
  return static_cast<Index>(windows_.size() * sizeof(Index) + 2 * weights_.size() * sizeof(float));
}

}  // namespace ranvier::ops
