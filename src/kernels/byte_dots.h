#pragma once

#include <cstdint>

#include "core/integer.h"
#include "ranvier/isa.h"

namespace ranvier::kernels {

/// What `dot.h` does for floats: sums[row][column] = a[row] · b[column], with nothing packed. After
/// their flips, a is uint8 and b is int8.
struct ByteDotArguments {
  const std::uint8_t* const* a_rows;
  Index rows;
  std::uint8_t a_flip;
  const std::uint8_t* b;
  Index b_stride;
  Index columns;
  std::uint8_t b_flip;
  Index depth;
  std::int32_t* sums;
  Index sums_stride;  ///< A multiple of four vectors, all of which may be written.
};

struct ByteDots {
  /// For a b that is contiguous along the depth.
  void (*dots)(const ByteDotArguments& arguments);
  /// For one that is contiguous along the columns, and `b_stride` steps along the depth.
  void (*scaled_rows)(const ByteDotArguments& arguments);
  int lanes;
  int parts;  ///< The multiplications for each vector of bytes.
};

ByteDots byte_dots_kernels(Isa isa);

}  // namespace ranvier::kernels
