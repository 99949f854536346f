#pragma once

#include <cstddef>

#include "core/integer.h"
#include "ranvier/data_type.h"
#include "ranvier/isa.h"

namespace ranvier::kernels {

/// c[row][column] = a[row] · b[column], where both are contiguous along the depth. Neither needs
/// packing, so this serves matrix-vector products and a few rows times (out, in) weights.
struct DotArguments {
  const void* a;
  const Index* a_rows;  ///< Offsets and strides count elements.
  Index rows;
  const void* b;
  Index b_stride;
  Index columns;
  Index depth;
  float* c;
  const Index* c_rows;
};

struct Dot {
  void (*run)(const DotArguments& arguments);
  int lanes;
  int max_rows;  ///< The rows and columns that it holds in registers.
  int max_columns;
};

/// For operands of any float type. Sums are within 1e-5 of the sum of magnitudes at any depth.
Dot dot_kernel(Isa isa, DataType type);

/// The same, where b is contiguous along the columns and `b_stride` steps along the depth.
/// It adds up scaled rows of b, and so reads them in the order that they are stored.
Dot scaled_rows_kernel(Isa isa, DataType type);
/// Beyond this, its sums would be too long for that bound.
inline constexpr Index max_scaled_rows_depth = 16384;

}  // namespace ranvier::kernels
