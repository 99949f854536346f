#pragma once

#include "kernels/tile.h"

namespace ranvier::kernels {

/// The tile of bytes for AArch64. It takes an A of `a_type` if the CPU can multiply that by int8,
/// and otherwise asks for int8. All have the same panels.
Tile neon_byte_tile(Isa isa, DataType a_type);

}  // namespace ranvier::kernels
