#pragma once

// Register tiles for products that are over before the common tile has read its arguments.
// Operands are plain strided matrices, and the depth is one chain.

#include <cstddef>
#include <cstdint>

#include "core/integer.h"
#include "kernels/finish.h"
#include "ranvier/isa.h"

namespace ranvier::kernels {

/// Strides count bytes. B and C have neighbouring columns side by side.
struct SmallShape {
  Index depth;  ///< At least 1.
  Index a_row;
  Index a_step;
  Index b_step;
  Index c_row;
  std::uint8_t columns;  ///< Of this tile. They reach into its last vector.
};

/// C = finish(A B). `finish` may be null.
using SmallTile = void (*)(const SmallShape& shape, const std::byte* a, const std::byte* b,
                           std::byte* c, const Finish* finish);

/// The tiles with one width of vector.
struct SmallTiles {
  int lanes;
  int max_vectors;
  /// Whether a tile may have fewer columns than `lanes`. Without masks, a short last vector
  /// overlaps the one before it.
  bool masks;
  int (*max_rows)(int vectors);
  SmallTile (*select)(int rows, int vectors);
};

/// The tiles that suit a product with this many columns.
SmallTiles small_tiles(Isa isa, Index columns);

}  // namespace ranvier::kernels
