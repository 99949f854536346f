#pragma once

#include "core/function_ref.h"
#include "kernels/normalize.h"

namespace ranvier::kernels {

/// A layer norm or an RMS norm of whole rows.
struct RowNorm {
  /// The rows of sums that are kept between being measured and being normalized.
  static constexpr Index kept_rows = 8;

  Matrix input;
  Matrix skip{};  ///< Its data may be null.
  /// Where input + skip goes. If `keeps_sum` is false, it is room for `kept_rows` rows.
  float* sum = nullptr;
  Index sum_stride = 0;
  bool keeps_sum = false;
  float* output = nullptr;
  Index output_stride = 0;
  Affine affine{};
  MomentsRule rule{};
  double eps = 0;
};

/// Unless rows are long, it sums one in the loop that writes an earlier one, so that memory is read
/// and written at once, as in a copy. `careful` finds the coefficients of a row whose plain sums
/// are not accurate.
using RowNormKernel = void (*)(const RowNorm& norm,
                               FunctionRef<void(const float* row, Coefficients)> careful);

RowNormKernel row_norm_kernel(Isa isa, bool centered, bool has_skip);

}  // namespace ranvier::kernels
