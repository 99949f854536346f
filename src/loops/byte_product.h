#pragma once

#include <cstdint>

#include "loops/product.h"

namespace ranvier::loops {

/// `multiply`, for a tile of bytes.
void multiply_bytes(const kernels::Tile& tile, const Depth& depth,
                    const kernels::TileArguments& whole);

/// The sum of each column of a dense panel of bytes over `steps` steps.
void sum_steps(const kernels::Tile& tile, const std::byte* b, Index b_stride, Index steps,
               std::int32_t* sums);

}  // namespace ranvier::loops
