#pragma once

#include <algorithm>

#include "core/layout.h"
#include "ops/operator.h"

namespace ranvier::ops::attention {

enum Input : std::uint8_t { query_input, key_input, value_input, mask_input };

/// A checked problem's sizes.
struct Geometry {
  /// The output's dimensions before its last two, and at least one. The last is the heads.
  Dims batch;
  Index queries = 0;
  Index keys = 0;
  Index head_size = 0;
  Index value_size = 0;
  /// How many neighbouring heads of the output share one of the key, and one of the value.
  Index heads_per_key = 1;
  Index heads_per_value = 1;
  double scale = 1;
  /// Query i sees the keys before i + `first_key_end`.
  Index first_key_end = 0;

  /// Throws `Error` for shapes and options that do not fit together.
  explicit Geometry(const Problem& problem);

  int rank() const { return batch.size() + 2; }
  Index key_end(Index query) const { return std::clamp<Index>(query + first_key_end, 0, keys); }
};

/// The index within `shape` that comes at `position` in row-major order.
inline Dims index_at(Dims shape, Index position) {
  for (int dim = shape.size() - 1; dim >= 0; --dim) {
    const Index size = shape[dim];
    shape[dim] = position % size;
    position /= size;
  }
  return shape;
}

/// The backward operator's inputs are the output's gradient, and then the forward one's.
inline constexpr int grad_output_input = 0;
constexpr int backward_place(Input input) { return input + 1; }
Problem forward_of(const Problem& backward);

Planner plan_fused;
Planner plan_reference;
Planner plan_fused_backward;
Planner plan_backward_reference;

}  // namespace ranvier::ops::attention
