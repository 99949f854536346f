#pragma once

// Conversions between float32 and the 8-bit integers that stand for it. To quantize is to divide by
// the scale, round ties to even, add the zero point and saturate. NaN gives the lowest value.

#include <algorithm>
#include <bit>
#include <cstdint>
#include <limits>

#include "kernels/plane.h"
#include "ranvier/data_type.h"
#include "ranvier/epilogue.h"
#include "ranvier/isa.h"

namespace ranvier::kernels {

/// The scale and the zero point of each element of a plane.
struct Scaling {
  DataType type;  ///< Of the integers.
  const float* scales;
  const float* zero_points;
  std::int64_t row_stride = 0;
  std::int64_t column_stride = 0;  ///< 0 or 1.
};

/// The range of some floats and zero. It is kept as bits, which order NaN beyond the infinities:
/// signed, they order the positive floats, and unsigned the negative ones.
struct FloatRange {
  std::int32_t high_bits = 0;
  std::uint32_t low_bits = 0x8000'0000;

  float high() const { return std::bit_cast<float>(high_bits); }
  float low() const { return std::bit_cast<float>(low_bits); }
  void include(const FloatRange& other) {
    high_bits = std::max(high_bits, other.high_bits);
    low_bits = std::max(low_bits, other.low_bits);
  }
};

/// Bytes to bytes: the source plus or times an operand, clamped. No value may overflow a float.
struct ByteArithmetic {
  Quantization source;
  Quantization operand;
  Quantization destination;
  bool multiplies = false;
  float lower = -std::numeric_limits<float>::infinity();
  float upper = std::numeric_limits<float>::infinity();
};

/// An operand of a plane.
struct ByteOperand {
  const void* data;
  std::int64_t row_stride;
  std::int64_t column_stride;  ///< 0 or 1.
};

/// All of these need column strides of 1. Planes of one type may be the same memory.
struct QuantizeKernels {
  using Convert = void (*)(const Plane& plane, const Scaling& scaling);
  using Combine = void (*)(const Plane& plane, const Quantization& of_source);

  Convert quantize;
  Convert dequantize;
  /// From floats that hold the integers.
  Convert dequantize_floats;
  /// From floats to floats: quantizes by `to`, and dequantizes by `back`.
  void (*round)(const Plane& plane, const Quantization& to, const Quantization& back);
  /// A destination of floats plus, or times, a source of bytes.
  Combine add;
  Combine multiply;
  void (*arithmetic)(const Plane& plane, const ByteOperand& operand, const ByteArithmetic& how);
  /// Of a source of floats. The plane needs no destination.
  FloatRange (*range)(const Plane& plane);
};

const QuantizeKernels& quantize_kernels(Isa isa);

}  // namespace ranvier::kernels
