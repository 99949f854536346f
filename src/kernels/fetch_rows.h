#pragma once

#include "kernels/fetch.h"

namespace ranvier::kernels {

/// For a loop that takes `Rows` rows from `first` on together, and is at column `at`. The CPU sees
/// no stream in its order, so this fetches as much further on, in the order of memory. It helps
/// only where the rows have no gaps.
template <int Rows, class T>
[[gnu::always_inline]] inline void fetch_later_rows(const T* data, Index stride, Index first,
                                                    Index at, Index lanes) {
  constexpr Index cache_line = 64 / sizeof(T);
  constexpr Index ahead = 2048 / sizeof(T);
  const Index start = (first + Rows) * stride + ahead + at * Rows;
#pragma GCC unroll 8
  for (Index i = 0; i < Rows * lanes; i += cache_line) fetch<Cache::first>(data, start + i);
}

}  // namespace ranvier::kernels
