#pragma once

#include "ops/operator.h"

namespace ranvier::ops::weight_only {

inline constexpr int bias_input = 2;
inline constexpr int scales_input = 3;
inline constexpr int zero_points_input = 4;

/// How the weights of a valid problem are stored.
struct Format {
  int bits;
  Index columns;  ///< The rows of the weights, which are the columns of the output.
  Index depth;
  Index group_size;  ///< A power of two, which may be larger than the depth.
  Index groups;
  bool packs_zero_points;  ///< Two to a byte.
  int middle;              ///< The zero point, where none is given.

  explicit Format(const Problem& problem);

  Index row_bytes() const { return ceil_div(depth * bits, 8); }
};

Planner plan_dots;
Planner plan_tiled;

}  // namespace ranvier::ops::weight_only
