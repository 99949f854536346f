#pragma once

// Rearranges rows that are too short for copies, a vector at a time, as a table directs.

#include <cstddef>
#include <cstdint>
#include <span>

#include "ranvier/isa.h"

namespace ranvier::kernels {

inline constexpr int max_permute_sources = 17;

/// Loads one vector, and moves some of its lanes into the vector being built. Offsets count 32-bit
/// words from the start of a period.
struct PermuteStep {
  std::int64_t offset;
  std::int32_t source;
  std::int32_t store_at;  ///< Negative unless this step completes the vector.
};

struct PermuteSource {
  const std::byte* data;
  std::int64_t row_bytes;
};

struct PermuteJob {
  /// They write `period_rows` rows.
  std::span<const PermuteStep> steps;
  /// For each step and each lane, the loaded lane that it takes, or -1 to keep what it has.
  const std::int32_t* lanes;
  std::int64_t period_rows;
  std::int64_t rows;  ///< At least one period.
  const PermuteSource* sources;
  std::byte* destination;
  std::int64_t destination_row_bytes;
};

struct PermuteKernel {
  void (*run)(const PermuteJob& job);
  int lanes;  ///< Zero if the instruction set has no such kernel.
};

PermuteKernel permute_kernel(Isa isa);

}  // namespace ranvier::kernels
