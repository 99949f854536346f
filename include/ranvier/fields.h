#pragma once

// For bindings: an option, found by its name.

#include <charconv>
#include <cstddef>
#include <memory>
#include <string_view>
#include <type_traits>
#include <variant>

#include "ranvier/options.h"

namespace ranvier {

/// An options struct, or a part of one that has parts of its own.
template <class T>
concept HasFields = requires(T value) { T::fields(value, [](std::string_view, auto&) {}); };

/// Calls `use(field)` on what `path` leads to within `parent`: "stride", "activation.alpha", or for
/// a step that exists "epilogue.0.scale". Returns whether there is such a field.
template <class Parent>
bool visit_field(Parent& parent, std::string_view path, const auto& use) {
  const std::size_t dot = path.find('.');
  const std::string_view first = path.substr(0, dot);
  const auto enter = [&](auto& field) {
    if (dot != std::string_view::npos) return visit_field(field, path.substr(dot + 1), use);
    use(field);
    return true;
  };
  if constexpr (std::is_same_v<Parent, Options>) {
    return std::visit([&](auto& typed) { return visit_field(typed, path, use); }, parent);
  } else if constexpr (std::is_same_v<Parent, Epilogue>) {
    std::size_t index = parent.size();
    const char* const end = std::to_address(first.end());
    return std::from_chars(std::to_address(first.begin()), end, index).ptr == end &&
           index < parent.size() && enter(parent[index]);
  } else if constexpr (HasFields<Parent>) {
    bool found = false;
    Parent::fields(parent, [&](std::string_view name, auto& field) {
      if (name == first) found = enter(field);
    });
    return found;
  } else {
    return false;
  }
}

}  // namespace ranvier
