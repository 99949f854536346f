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
  float16,
  int64,
  boolean,  ///< One byte. Any value but 0 is true, and results are 0 or 1.
  int8,
  uint8,
  int32,  ///< The sums and biases of 8-bit products.
};

template <>
struct Names<DataType> {
  static constexpr std::string_view values[] = {"none", "float32", "bfloat16", "float16", "int64",
                                                "bool", "int8",    "uint8",    "int32"};
};

/// The bytes in one element.
constexpr std::int64_t size_of(DataType type) {
  constexpr std::int64_t sizes[] = {0, 4, 2, 2, 8, 1, 1, 1, 4};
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

/// IEEE 754's binary16. Neither conversion depends on the floating-point mode.
struct Float16 {
  std::uint16_t bits;

  /// Rounds to nearest, ties to even, so 65520 and above become infinity. NaN stays NaN.
  static constexpr Float16 from_float(float value) {
    const auto wide = std::bit_cast<std::uint32_t>(value);
    const std::uint32_t size = wide & 0x7FFF'FFFFU;
    const std::uint32_t exponent = size >> 23;
    const auto rounded = [](std::uint32_t number, std::uint32_t shift) {
      return (number + (1U << (shift - 1)) - 1 + ((number >> shift) & 1U)) >> shift;
    };
    std::uint32_t result = 0;
    if (size > 0x7F80'0000U) {
      result = 0x7E00U | ((size >> 13) & 0x3FFU);
    } else if (exponent > 142) {
      result = 0x7C00U;
    } else if (exponent > 112) {
      result = rounded(size - (112U << 23), 13);
    } else if (exponent > 101) {
      result = rounded((size & 0x7F'FFFFU) | 0x80'0000U, 126 - exponent);
    }
    return {static_cast<std::uint16_t>(result | ((wide >> 16) & 0x8000U))};
  }

  constexpr float to_float() const {
    const std::uint32_t size = bits & 0x7FFFU;
    const std::uint32_t rebias = size < 0x7C00U ? 112U : 224U;
    const std::uint32_t wide =
        size < 0x400U ? std::bit_cast<std::uint32_t>(static_cast<float>(size) * 0x1p-24F)
                      : (size << 13) + (rebias << 23);
    return std::bit_cast<float>(wide | ((bits & 0x8000U) << 16));
  }
};

template <class T>
inline constexpr DataType data_type_of = std::is_same_v<T, float>          ? DataType::float32
                                         : std::is_same_v<T, BFloat16>     ? DataType::bfloat16
                                         : std::is_same_v<T, Float16>      ? DataType::float16
                                         : std::is_same_v<T, std::int64_t> ? DataType::int64
                                         : std::is_same_v<T, bool>         ? DataType::boolean
                                         : std::is_same_v<T, std::int8_t>  ? DataType::int8
                                         : std::is_same_v<T, std::uint8_t> ? DataType::uint8
                                         : std::is_same_v<T, std::int32_t> ? DataType::int32
                                                                           : DataType::none;

/// A C++ type that a tensor can hold.
template <class T>
concept Element = data_type_of<std::remove_const_t<T>> != DataType::none;

}  // namespace ranvier
