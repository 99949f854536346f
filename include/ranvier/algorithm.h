#pragma once

#include <cstdint>
#include <string_view>

#include "ranvier/names.h"

namespace ranvier {

enum class Algorithm : std::uint8_t {
  automatic,
  direct,    ///< Each output is a plain sum of its own products.
  winograd,  ///< Winograd wherever it applies, direct elsewhere.
};

template <>
struct Names<Algorithm> {
  static constexpr std::string_view values[] = {"auto", "direct", "winograd"};
};

/// How much a product of float32 operands may round them, where the hardware is faster for it.
enum class Precision : std::uint8_t {
  full,
  tf32,      ///< To 11 significant bits.
  bfloat16,  ///< To 8. Sums are still in float32.
};

template <>
struct Names<Precision> {
  static constexpr std::string_view values[] = {"full", "tf32", "bfloat16"};
};

}  // namespace ranvier
