#pragma once

#include <optional>
#include <vector>

#include "kernels/permute.h"
#include "ops/movement/rearrangement.h"

namespace ranvier::ops {

/// A rearrangement's innermost axes as shuffles of vectors. Those axes form a row, and the pattern
/// repeats after a few rows: one period.
struct Permutation {
  int row_axis = 0;  ///< The axis that counts the rows.
  Index period_rows = 1;
  Index period_words = 0;
  std::vector<kernels::PermuteStep> steps;
  std::vector<std::int32_t> lanes;
};

/// Nothing if the types or the layouts do not allow one, or if its vectors would be mostly empty.
std::optional<Permutation> find_permutation(const std::vector<Axis>& axes, const Problem& problem,
                                            int lanes);

}  // namespace ranvier::ops
