#pragma once

// The copies that make operands for the tile of bytes: what `pairs.h` has for bfloat16.

#include <cstddef>

#include "kernels/pairs.h"

namespace ranvier::kernels {

/// Flipping this bit turns an int8 into the uint8 that is 128 more, and back.
inline constexpr std::byte sign_bit{0x80};

/// Flips `sign_bit` in each of `count` bytes.
using FlipSigns = void (*)(std::byte* bytes, Index count);

FlipSigns flip_signs_kernel(Isa isa);

// These fill the rest of a step with what is zero after `FlipSigns`, if that is to follow.

/// Pads pixels of 1 or 3 bytes to 4. It is null for any other number.
PadPixels pad_quads_kernel(Isa isa, Index channels, bool before_flip);

/// Interleaves each four rows into one.
PairRows quad_rows_kernel(Isa isa, bool before_flip);

}  // namespace ranvier::kernels
