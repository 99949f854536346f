#pragma once

#include <cstdint>

#include "ranvier/data_type.h"

namespace ranvier {

/// For quantize and dequantize. The scale and the zero point have one element, or one for each
/// index of `dim`. The zero point has the integers' type, and is 0 if it is left out.
struct QuantizeOptions {
  std::int64_t dim = 1;
  DataType dtype = DataType::uint8;  ///< What quantize gives without a zero point.

  static void fields(auto& self, auto&& visit) {
    auto& [dim, dtype] = self;
    visit("dim", dim);
    visit("dtype", dtype);
  }
};

/// The scale and the zero point are chosen to cover the input's range, and zero. As uint8, that is
/// ONNX's DynamicQuantizeLinear. As int8, the zero point is 0 and the largest magnitude is 127.
struct DynamicQuantizeOptions {
  DataType dtype = DataType::uint8;
  bool per_row = false;  ///< They have the input's shape, with 1 in its last dimension.

  static void fields(auto& self, auto&& visit) {
    auto& [dtype, per_row] = self;
    visit("dtype", dtype);
    visit("per_row", per_row);
  }
};

}  // namespace ranvier
