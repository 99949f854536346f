#pragma once

#include <cstddef>
#include <iterator>
#include <span>
#include <string_view>

#include "ranvier/export.h"

namespace ranvier {

namespace detail {
RANVIER_API std::size_t index_of_name(std::span<const std::string_view> names,
                                      std::string_view text, std::string_view argument);
}  // namespace detail

/// Each public enum specializes this with `values`: its enumerators' names, in order.
template <class Enum>
struct Names;

template <class Enum>
concept NamedEnum = requires { Names<Enum>::values; };

template <NamedEnum Enum>
constexpr std::string_view name(Enum value) {
  const auto index = static_cast<std::size_t>(value);
  return index < std::size(Names<Enum>::values) ? Names<Enum>::values[index] : "unknown";
}

/// The enumerator called `text`. Any other text is an `Error` that names `argument` and lists
/// the known values.
template <NamedEnum Enum>
Enum parse(std::string_view text, std::string_view argument) {
  return static_cast<Enum>(detail::index_of_name(Names<Enum>::values, text, argument));
}

}  // namespace ranvier
