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

}  // namespace ranvier
