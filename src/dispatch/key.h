#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <type_traits>
#include <variant>

#include "core/integer.h"
#include "ranvier/options.h"
#include "ranvier/tensor_desc.h"

namespace ranvier::dispatch {

/// Every value that a plan depends on, as bytes. Lists carry their lengths, so no two problems
/// give the same key.
class Key {  // NOLINT(*-member-init): clearing the bytes would cost more than a lookup.
 public:
  template <class... Values>
  void add(const Values&... values) {
    (add_one(values), ...);
  }

  /// False if it ran out of room, which takes dozens of operands of high rank.
  bool whole() const { return size_ <= room; }
  std::string_view bytes() const { return {bytes_.data(), size_}; }

 private:
  static constexpr std::size_t room = 4096;
  static constexpr std::size_t max_number_bytes = 10;

  /// Seven bits to a byte: most values are small, and a short key is quick to hash.
  static char* write(std::uint64_t number, char* end) {
    for (; number >= 0x80; number >>= 7U) *end++ = static_cast<char>(number | 0x80U);
    *end = static_cast<char>(number);
    return end + 1;
  }

  /// Takes a whole list, so that the place to write stays in a register.
  void add_numbers(std::uint64_t first, std::span<const Index> others = {}) {
    if (!whole()) return;
    char* end = write(first, bytes_.data() + size_);
    for (const Index number : others) end = write(static_cast<std::uint64_t>(number), end);
    size_ = static_cast<std::size_t>(end - bytes_.data());
  }

  template <class T>
  void add_one(const T& value) {
    if constexpr (std::is_same_v<T, float>) {
      add_numbers(std::bit_cast<std::uint32_t>(value));
    } else if constexpr (std::is_same_v<T, double>) {
      add_numbers(std::bit_cast<std::uint64_t>(value));
    } else if constexpr (std::is_same_v<T, std::optional<double>>) {
      add(value.has_value(), value.value_or(0));
    } else if constexpr (std::is_scalar_v<T>) {
      add_numbers(static_cast<std::uint64_t>(value));
    } else if constexpr (std::is_same_v<T, Dims>) {
      add_numbers(value.size(), value);
    } else if constexpr (std::is_same_v<T, Block>) {
      add(value.dim, value.size);
    } else if constexpr (std::is_same_v<T, PerAxis>) {
      add(value.values);
    } else if constexpr (std::is_same_v<T, Options>) {
      std::visit([&](const auto& options) { this->add(value.index(), options); }, value);
    } else if constexpr (std::is_same_v<T, TensorDesc>) {
      add(value.type(), value.shape(), value.strides(), value.blocks());
    } else if constexpr (requires { value.desc; }) {
      add(value.desc);
    } else if constexpr (requires { value.begin(); }) {
      add(value.size());
      for (const auto& item : value) add(item);
    } else {
      T::fields(value, [&](std::string_view, const auto& field) { this->add(field); });
    }
  }

  std::array<char, room + (1 + max_rank) * max_number_bytes> bytes_;
  std::size_t size_ = 0;
};

}  // namespace ranvier::dispatch
