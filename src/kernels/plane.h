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

}  // namespace ranvier::kernels
