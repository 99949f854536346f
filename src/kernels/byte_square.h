#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/requantize.h"

namespace ranvier::kernels {

/// One panel of channels over a rectangle of outputs, for an 8-bit depthwise convolution with a
/// square kernel and no dilation. The weights are those of `spread.h`, and have no zero point.
struct ByteRectangle {
  struct Axis {
    Index outputs;
    Index stride;
    Index first;   ///< The first output's first tap.
    Index inside;  ///< Inputs outside `[0, inside)` are padding.
    Index input_step;
    Index output_step;
  };

  const std::uint8_t* input;
  Index offset;       ///< To the first output's first tap, which may be padding.
  std::uint8_t flip;  ///< 0x80 makes int8 inputs unsigned.
  Axis down;
  Axis across;
  const std::int32_t* weights;
  Index channels;
  const IntegerEnding* ending;  ///< It has bytes, and steps that do not continue.
};

using ByteSquare = void (*)(const ByteRectangle& rectangle);

/// Slides along each row with its window in registers. It is null unless the side is 3, or 5 with
/// registers to hold that, and the stride along the row is 1 or 2.
ByteSquare byte_square_kernel(Isa isa, Index side, Index stride);

}  // namespace ranvier::kernels
