#pragma once

#include <cstdint>

#include "core/integer.h"

namespace ranvier::kernels {

/// The levels, as `__builtin_prefetch` numbers them.
enum class Cache : std::uint8_t { first = 3, second = 2 };

/// Prefetches `base[offset]`, which may lie outside the array, where no pointer can.
template <Cache Level, class T>
[[gnu::always_inline]] inline void fetch(const T* base, Index offset) {
  const std::uintptr_t address = reinterpret_cast<std::uintptr_t>(base) + offset * sizeof(T);
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, static_cast<int>(Level));
}

}  // namespace ranvier::kernels
