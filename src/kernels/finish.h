#pragma once

#include <limits>

namespace ranvier::kernels {

/// What a kernel does to its sums while they are in registers: clamp(sum + bias + addend).
struct Finish {
  const float* bias = nullptr;    ///< One for each column.
  const float* addend = nullptr;  ///< Laid out as the destination is, and may be the destination.
  bool clamps = false;
  float lower = -std::numeric_limits<float>::infinity();
  float upper = std::numeric_limits<float>::infinity();
};

}  // namespace ranvier::kernels
