#pragma once

#include <concepts>
#include <string>
#include <string_view>

#include "ranvier/device.h"
#include "ranvier/error.h"
#include "ranvier/names.h"
#include "ranvier/tensor_desc.h"

namespace ranvier {

std::string shortest_text(float value);
std::string shortest_text(double value);

/// False for a number that was cast to the enum and is none of its enumerators.
template <NamedEnum Enum>
constexpr bool is_known(Enum value) {
  return static_cast<std::size_t>(value) < std::size(Names<Enum>::values);
}

template <class T>
void append(std::string& text, const T& value) {
  if constexpr (NamedEnum<T>) {
    text += name(value);
  } else if constexpr (std::same_as<T, bool>) {
    text += value ? "true" : "false";
  } else if constexpr (std::same_as<T, char> || std::convertible_to<T, std::string_view>) {
    text += value;
  } else if constexpr (std::integral<T>) {
    text += std::to_string(value);
  } else if constexpr (std::floating_point<T>) {
    text += shortest_text(value);
  } else {
    text += to_string(value);
  }
}

/// Joins text, numbers, enums, shapes and tensor descriptions.
template <class... Parts>
std::string concatenate(const Parts&... parts) {
  std::string text;
  (append(text, parts), ...);
  return text;
}

/// Throws `Error`. Name the argument and its value; the dispatcher adds the operator's name.
template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(const Parts&... parts) {
  throw Error(concatenate(parts...));
}

template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail_type(const Parts&... parts) {
  throw Error(concatenate(parts...), Error::Kind::type);
}

template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail_device(const Parts&... parts) {
  throw Error(concatenate(parts...), Error::Kind::device);
}

}  // namespace ranvier
