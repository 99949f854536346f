#pragma once

#include <cstdint>

namespace ranvier::kernels {

/// What an elementwise leaf works on: `rows` by `columns` elements of a source and of a
/// destination. Strides count elements.
struct Plane {
  std::int64_t rows;
  std::int64_t columns;
  const void* source;
  std::int64_t source_row_stride;
  std::int64_t source_column_stride;
  void* destination;
  std::int64_t destination_row_stride;
  std::int64_t destination_column_stride;
};

/// Planes of one shape, evenly spaced, for leaves whose planes can be too small to repay a call.
struct Stack {
  Plane first;
  std::int64_t planes = 1;
  std::int64_t source_plane_stride = 0;
  std::int64_t destination_plane_stride = 0;
};

}  // namespace ranvier::kernels
