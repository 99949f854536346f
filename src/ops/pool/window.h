#pragma once

#include <algorithm>

#include "loops/window.h"

namespace ranvier::ops::pool {

/// The windows along one axis. Adaptive ones have only an input and an output size. The GPU's
/// kernels call these too, which is why they are `constexpr`.
struct PoolWindow : loops::Window {
  /// The inputs of one output: `count` of them, a dilation apart.
  struct Reach {
    Index first;
    Index count;
    Index counted;  ///< This axis's factor in an average's divisor.
  };

  bool adaptive = false;

  constexpr loops::Range adaptive_inputs(Index index) const {
    const auto in = [&](auto scaled) {
      const auto first = static_cast<Index>(scaled / output);
      const auto last = static_cast<Index>((scaled + input - 1) / output);
      return loops::Range{first, last - first + 1};
    };
    return (index | input) >> 31 == 0 ? in(index * input) : in(__int128_t{index} * input);
  }

  constexpr Reach reach(Index index, bool counts_padding) const {
    if (adaptive) {
      const auto [first, count] = adaptive_inputs(index);
      return {first, count, count};
    }
    const auto [skipped, count] = taps(index);
    const Index first = start(index) + skipped * dilation;
    if (!counts_padding || count == kernel) return {first, count, count};
    // Ceil mode may put taps beyond the padding, and those count for nothing.
    return {first, count, std::min(kernel, ceil_div(input + after - start(index), dilation))};
  }
};

}  // namespace ranvier::ops::pool
