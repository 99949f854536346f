#pragma once

#include <cstdint>

#include "kernels/plane.h"
#include "ranvier/data_type.h"
#include "ranvier/isa.h"

namespace ranvier::kernels {

/// What is done to the element of a table that an index picks.
enum class Access : std::uint8_t { read, write, add };

/// An index for each element of a plane. Strides count elements.
struct Indices {
  const std::int64_t* data;
  std::int64_t row_stride;
  std::int64_t column_stride;
  std::int64_t step;  ///< How far one more in an index moves within the table.
  std::int64_t wrap;  ///< What a negative index has added. Zero if none is negative.
};

/// Copies or adds the plane, in row-major order. The table is its source for `Access::read`, and
/// otherwise its destination.
using IndexedKernel = void (*)(Plane plane, Indices indices);

/// There is none that adds 16-bit floats.
IndexedKernel indexed_kernel(Isa isa, Access access, DataType type);

/// Whether each int64 of the plane's source is at least `lowest` and below `end`.
using RangeKernel = bool (*)(const Plane& plane, std::int64_t lowest, std::int64_t end);

RangeKernel range_kernel(Isa isa);

}  // namespace ranvier::kernels
