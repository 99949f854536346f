#pragma once

#include <cstddef>
#include <limits>

namespace ranvier::kernels {

/// What a kernel does to its sums while they are in registers: clamp(sum + bias + addend).
struct Finish {
  const float* bias = nullptr;    ///< One for each column.
  const float* addend = nullptr;  ///< Laid out as the destination is, and may be the destination.
  bool clamps = false;
  float lower = -std::numeric_limits<float>::infinity();
  float upper = std::numeric_limits<float>::infinity();

  /// The same for the part of the destination that starts at this row's offset and this column.
  Finish moved(std::ptrdiff_t offset, std::ptrdiff_t column) const {
    Finish part = *this;
    if (bias != nullptr) part.bias += column;
    if (addend != nullptr) part.addend += offset + column;
    return part;
  }
};

}  // namespace ranvier::kernels
