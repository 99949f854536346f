#pragma once

#include <algorithm>
#include <array>

#include "kernels/tile.h"

namespace ranvier::loops {

// (128 + 36 + 3 for a quad and the bias) * 2^-24 is just under 1e-5: see `multiply`.
inline constexpr Index max_chain_steps = 128;
inline constexpr Index max_float_chains = 36;

/// The depth of a product: runs of consecutive steps, at each point of up to three nested loops.
/// For a convolution the loops are over the taps, and a run is one tap's channels.
struct Depth {
  struct Loop {
    Index count = 1;
    Index a_bytes = 0;
    Index b_bytes = 0;
  };

  Index run_steps = 0;
  std::array<Loop, 3> loops{};  ///< Outermost first.

  Index steps() const { return run_steps * loops[0].count * loops[1].count * loops[2].count; }
};

/// C = finish(A B) over the whole depth. `arguments` has everything but the segments; its
/// `next_b` is for the product after this one.
///
/// A chain of n float32 additions can be off by n * 2^-24 of the sum of the magnitudes. So the
/// depth is cut into short chains, and many chains are added up in float64, which keeps every
/// element within 1e-5 of that sum. The cuts depend on the depth alone.
void multiply(const kernels::Tile& tile, Depth depth, kernels::TileArguments& arguments);

/// Spreads `lookahead` over the tiles of `products` such products. Null if it has nothing to fetch.
inline kernels::Lookahead* paced(kernels::Lookahead& lookahead, const kernels::Tile& tile,
                                 Index rows, Index steps, Index products = 1) {
  if (lookahead.empty()) return nullptr;
  lookahead.pace(products * std::max<Index>(rows / tile.max_rows, 1) *
                 std::max<Index>(steps / max_chain_steps, 1));
  return &lookahead;
}

/// The expected cycles of `multiply`, with its operands in the core's own caches.
double multiply_cycles(const kernels::Tile& tile, double rows, Index columns, double steps);

}  // namespace ranvier::loops
