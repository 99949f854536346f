#pragma once

#include <bit>
#include <cstdint>
#include <string_view>
#include <type_traits>

#include "ranvier/names.h"

namespace ranvier {

enum class DataType : std::uint8_t {
  none,  ///< An optional tensor that is left out.
  float32,
  bfloat16,
  int64,
  boolean,  ///< One byte. Any value but 0 is true, and results are 0 or 1.
};

template <>
struct Names<DataType> {
  static constexpr std::string_view values[] = {"none", "float32", "bfloat16", "int64", "bool"};
};

/// The bytes in one element.
constexpr std::int64_t size_of(DataType type) {
  constexpr std::int64_t sizes[] = {0, 4, 2, 8, 1};
  return sizes[static_cast<int>(type)];
}

/// The upper half of a float32.
struct BFloat16 {
  std::uint16_t bits;

  /// Rounds to nearest, ties to even. NaN stays NaN.
  static constexpr BFloat16 from_float(float value) {
    const auto wide = std::bit_cast<std::uint32_t>(value);
    const bool is_nan = (wide & 0x7FFF'FFFFU) > 0x7F80'0000U;
    const std::uint32_t rounded = is_nan ? wide | 0x40'0000U : wide + 0x7FFFU + ((wide >> 16) & 1U);
    return {static_cast<std::uint16_t>(rounded >> 16)};
  }

  constexpr float to_float() const { return std::bit_cast<float>(std::uint32_t{bits} << 16); }
};

template <class T>
inline constexpr DataType data_type_of = std::is_same_v<T, float>          ? DataType::float32
                                         : std::is_same_v<T, BFloat16>     ? DataType::bfloat16
                                         : std::is_same_v<T, std::int64_t> ? DataType::int64
                                         : std::is_same_v<T, bool>         ? DataType::boolean
                                                                           : DataType::none;

/// A C++ type that a tensor can hold.
template <class T>
concept Element = data_type_of<std::remove_const_t<T>> != DataType::none;

}  // namespace ranvier
