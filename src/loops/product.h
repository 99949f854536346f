#pragma once

#include <algorithm>
#include <array>
#include <optional>

#include "core/function_ref.h"
#include "kernels/tile.h"
#include "loops/grid.h"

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
/// element within 1e-5 of that sum. The cuts depend on the depth alone. A tile of bytes sums
/// exactly, and ends as `arguments.integers` says.
void multiply(const kernels::Tile& tile, Depth depth, kernels::TileArguments& arguments);

/// The boxes of a product's rows. Those for a generated tile cannot be refined, so that it gets the
/// calls that were rehearsed, and gives the same bits, on any number of threads.
Grid row_grid(const kernels::Tile& tile, const Dims& shape, const Dims& block);

/// Visits enough boxes of such a grid, whose largest is `block`, to rehearse them all. Neighbours
/// of one size along a dimension make the same calls if `kind(dim, range)` gives both the same
/// value.
void for_each_kind_of_box(const Dims& shape, const Dims& block,
                          FunctionRef<std::optional<Index>(int, Range)> kind,
                          FunctionRef<void(const Box&)> visit);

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
