#pragma once

#include <cstddef>

namespace ranvier {

/// A `Buffer` of this size or more asks for huge pages.
inline constexpr std::size_t huge_page_bytes = std::size_t{2} << 20;

}  // namespace ranvier
