#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "ranvier/data_type.h"
#include "ranvier/isa.h"

namespace ranvier::kernels {

/// The taps of one output along one axis that lie inside the source. There is at least one.
struct ByteWindow {
  std::int64_t offset;  ///< Of the first, in the source.
  std::int64_t count;
  double weight;  ///< An average's divisor is the product of its axes' weights.
};

/// A box of outputs, with channels side by side in both tensors. Strides count elements.
struct BytePool {
  struct Axis {
    std::span<const ByteWindow> windows;  ///< One for each output.
    std::int64_t tap_stride;
    std::int64_t destination_stride;
  };

  const void* source;
  void* destination;
  std::int64_t channels;
  std::array<Axis, 3> axes;
};

/// A window's sum must fit an int32.
inline constexpr std::int64_t max_byte_taps = std::int64_t{1} << 23;

using BytePoolKernel = void (*)(const BytePool& pool);

/// For int8 or uint8. The destination has the source's type, or for an average may be float32. An
/// 8-bit average is rounded to nearest even, and saturates.
BytePoolKernel byte_pool_kernel(Isa isa, bool averages, DataType source, DataType destination);

}  // namespace ranvier::kernels
