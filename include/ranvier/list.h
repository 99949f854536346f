#pragma once

#include <concepts>
#include <initializer_list>
#include <span>

namespace ranvier {

/// A parameter that takes a braced list, an array or a vector, and copies nothing. Like
/// `std::string_view`, it must not outlive what it was made from.
template <class T>
class List : public std::span<const T> {
 public:
  List() = default;
  List(std::initializer_list<T> items) : std::span<const T>(items.begin(), items.size()) {}
  template <class Range>
    requires std::constructible_from<std::span<const T>, const Range&>
  List(const Range& items) : std::span<const T>(items) {}
};

}  // namespace ranvier
