#pragma once

#include "kernels/tile.h"

namespace ranvier::kernels {

/// One row of a convolution's taps.
struct SlidingWindow {
  Index channels;
  Index taps;
  Index stride;
};

/// The common float32 tile, with the same bits, for at most one vector of filters. With so few it
/// would load an input for each product, so neighbouring windows share their loads. There is one
/// for AVX-512 and the usual first layers of a network.
std::optional<Tile> sliding_tile(Isa isa, const SlidingWindow& window);

}  // namespace ranvier::kernels
