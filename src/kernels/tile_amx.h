#pragma once

#include "kernels/tile.h"

namespace ranvier::kernels {

/// The rows of an AMX register, and the 32-bit words in each.
inline constexpr Index amx_side = 16;

/// No vector tile is as tall.
inline bool runs_on_amx(const Tile& tile) { return tile.max_rows == amx_side; }

/// AMX's tile for the operands of `vectors`, which multiplies bfloat16 or bytes, and with the same
/// panels. It is `vectors` itself if `isa` or Linux allows no AMX.
Tile on_amx(Isa isa, const Tile& vectors);

struct AmxKernels {
  void (*pairs)(const TileArguments& arguments);
  void (*bytes)(const TileArguments& arguments);
};

/// For tests: plans for `avx512_bf16` and above take these as AMX's, until it is called with null.
void substitute_amx(const AmxKernels* kernels);

}  // namespace ranvier::kernels
