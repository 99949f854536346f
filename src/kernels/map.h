#pragma once

// Leaves that compute each element from the elements at the same place in their operands.

#include <array>
#include <cstdint>
#include <limits>

#include "core/integer.h"
#include "ranvier/data_type.h"
#include "ranvier/isa.h"

namespace ranvier::kernels {

inline constexpr int max_map_operands = 4;

/// Integers wrap, and a zero divisor gives some value without a trap.
enum class MapFunction : std::uint8_t {
  add,  ///< a + b times the first scale or integer.
  mul,
  div,
  div_trunc,
  div_floor,
  remainder,
  fmod,
  pow,
  minimum,  ///< Of bools, "and".
  maximum,  ///< Of bools, "or".
  eq,
  ne,
  lt,
  le,
  prelu,
  where,  ///< The first operand is bool.
  isnan,
  isinf,
  logical_not,
  abs,
  clip,              ///< To the two integers.
  nearest_bfloat16,  ///< As a float32, like the next.
  nearest_float16,
  sum_of_1,  ///< Each operand times its scale, added in order.
  sum_of_2,
  sum_of_3,
  sum_of_4,
};

struct MapConstants {
  std::array<float, max_map_operands> scales{1, 1, 1, 1};
  std::array<Index, 2> integers{1, 1};
  /// Every float32 result is clamped to these.
  float lower = -std::numeric_limits<float>::infinity();
  float upper = std::numeric_limits<float>::infinity();
};

/// What stays the same from plane to plane. Strides count elements. The result's rows are
/// contiguous.
struct MapForm {
  std::array<Index, max_map_operands> row_strides{};
  /// Whether an operand's rows are contiguous. Otherwise each is one element.
  std::array<bool, max_map_operands> varies{};
  Index result_row_stride = 0;
  MapConstants constants{};
};

/// The result may be the very same elements as any operand. An element's bits do not depend on its
/// place.
using MapKernel = void (*)(const MapForm& form, const void* const* operands, void* result,
                           Index rows, Index columns);

/// For operands of float32, and of int64 or bool. Null for a function that the type does not have.
MapKernel float_map_kernel(Isa isa, MapFunction function);
MapKernel integer_map_kernel(Isa isa, MapFunction function, DataType type);

}  // namespace ranvier::kernels
