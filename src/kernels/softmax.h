#pragma once

#include <limits>

#include "core/integer.h"
#include "ranvier/isa.h"

namespace ranvier::kernels {

/// Where a search for the maximum starts. It is finite, so that -infinity less the maximum is
/// never NaN.
inline constexpr float least_maximum = std::numeric_limits<float>::lowest();

/// The lines that a softmax normalizes: the rows of a matrix, or its columns. The destination may
/// be the source.
struct SoftmaxLines {
  Index count;
  Index length;
  const float* source;
  Index source_stride;  ///< From one row of the matrix to the next.
  float* destination;
  Index destination_stride;
};

/// A line's bits do not depend on the lines beside it.
struct Softmax {
  static constexpr Index max_row_length = 65536;
  static constexpr Index max_column_length = 1024;
  /// The columns that are held in registers at once, at most.
  static constexpr Index column_group = 64;
  /// Rows are taken several at a time while they have no more elements than this.
  static constexpr Index row_group_elements = 2048;

  /// Normalizes lines up to those lengths. `buffer` holds one group of them, padded to vectors.
  void (*whole)(const SoftmaxLines& lines, float* buffer);

  /// Longer lines are cut into parts, of at least a vector. This gives each part's maximum, and its
  /// sum of exp(x - maximum).
  void (*measure)(const SoftmaxLines& parts, float* maxima, float* sums);
  /// Normalizes parts, given those two for their whole lines.
  void (*finish)(const SoftmaxLines& parts, const float* maxima, const float* sums);
};

Softmax softmax_kernel(Isa isa, bool logarithm, bool columns);

}  // namespace ranvier::kernels
