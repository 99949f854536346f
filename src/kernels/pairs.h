#pragma once

// The copies that make operands for the tiles of bfloat16 pairs. A general copy takes several times
// as long over runs so short.

#include "core/integer.h"
#include "kernels/plane.h"
#include "ranvier/data_type.h"
#include "ranvier/isa.h"

namespace ranvier::kernels {

/// Copies a plane of pixels of 16-bit channels, `channel_stride` apart, and ends each pixel with a
/// zero, which completes its last pair.
using PadPixels = void (*)(const Plane& pixels, Index channel_stride);

/// For the channels of grey and colour images, 1 and 3. It is null for any other number.
PadPixels pad_pixels_kernel(Isa isa, Index channels);

/// Interleaves each two rows of a plane into one row of bfloat16 pairs, and an odd last row with
/// zeros. The source's columns are contiguous. The destination's row stride is that of its own
/// rows, which are written to the end of their last vector.
using PairRows = void (*)(const Plane& rows);

/// `source` is float32 or bfloat16.
PairRows pair_rows_kernel(Isa isa, DataType source);

}  // namespace ranvier::kernels
