#pragma once

#include <cstddef>
#include <cstdint>

#include "core/message.h"
#include "ranvier/inline_vector.h"

namespace ranvier {

/// Every size, stride and offset.
using Index = std::int64_t;

/// No size may pass this. The headroom lets checked sizes be added, and scaled to bytes, unchecked.
inline constexpr Index max_size = Index{1} << 56;

/// For `value >= 0` and `divisor > 0`.
constexpr Index ceil_div(Index value, Index divisor) { return (value + divisor - 1) / divisor; }
constexpr Index round_up(Index value, Index multiple) {
  return ceil_div(value, multiple) * multiple;
}

/// A whole, odd number of cache lines, in 4-byte words. As a stride it uses every set of a cache.
constexpr Index odd_lines(Index words) { return (ceil_div(words, 16) | 1) * 16; }

inline Index checked_product(Index a, Index b) {
  Index result = 0;
  if (__builtin_mul_overflow(a, b, &result) || result > max_size || result < -max_size) {
    fail("the size ", a, " x ", b, " is past the limit of 2^56");
  }
  return result;
}

inline Index product(const Dims& dims) {
  Index result = 1;
  for (const Index size : dims) result *= size;
  return result;
}

/// The offset of `index`, which may leave out the last dimensions.
inline Index dot(const Dims& index, const Dims& strides) {
  Index result = 0;
  for (int dim = 0; dim < index.size(); ++dim) result += index[dim] * strides[dim];
  return result;
}

/// Calls `visit(index)` for each index within `shape`, in row-major order.
template <class Visit>
void for_each_index(const Dims& shape, const Visit& visit) {
  Dims index = Dims::filled(shape.size(), 0);
  for (Index left = product(shape); left > 0; --left) {
    visit(index);
    for (int dim = shape.size() - 1; dim >= 0 && ++index[dim] == shape[dim]; --dim) index[dim] = 0;
  }
}

}  // namespace ranvier
