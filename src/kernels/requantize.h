#pragma once

// What becomes of the int32 sums of a product of bytes: the zero points' terms are taken off, and
// the rest is stored as it is, as float32, or as bytes again.

#include <cstddef>
#include <cstdint>

#include "kernels/tile.h"

namespace ranvier::kernels {

/// From a value in units of its first quantization to a byte. All bounds are relative to the zero
/// point, so that a tie is rounded before that is added.
struct ByteSteps {
  float lower = 0;
  float upper = 0;

  /// If set, `value * rescale + addend * addend_scale + shift` follows, within its own bounds.
  bool continues = false;
  bool rounds_first = false;
  float rescale = 1;
  float addend_scale = 0;
  float shift = 0;
  std::uint8_t addend_flip = 0;  ///< 0x80 makes an int8 addend unsigned, which `shift` allows for.
  float second_lower = 0;
  float second_upper = 0;

  std::uint8_t zero_point = 0;  ///< The output's, as its bits.
};

/// Ends the sums of the rows of `arguments`, which are `stride` apart.
using Requantize = void (*)(const std::int32_t* sums, Index stride, const TileArguments& arguments);

/// For one panel. Arrays with a value for each column can be read to the end of their last vector.
struct IntegerEnding {
  // An exact sum is the tile's, plus `offsets[column] - row_zeros[row] * column_sums[column] -
  // row_sums[row] * weight_zeros[column]`. Either pair may be null.
  const std::int32_t* offsets = nullptr;
  const std::int32_t* row_zeros = nullptr;
  const std::int32_t* column_sums = nullptr;
  const std::int32_t* row_sums = nullptr;
  const std::int32_t* weight_zeros = nullptr;

  /// The value is `sum * multipliers[column] * row_scales[row] + biases[column]`. Without
  /// multipliers, C gets the sums' bits.
  const float* multipliers = nullptr;
  const float* row_scales = nullptr;
  const float* biases = nullptr;

  /// If set, values go through `steps` to here, at the offsets of C's rows. Otherwise they go
  /// through `TileArguments::finish` into C.
  std::uint8_t* bytes = nullptr;
  const std::uint8_t* addend = nullptr;  ///< Laid out as `bytes` is, and may be the same.
  ByteSteps steps{};

  Requantize requantize = nullptr;
  /// Where a tile leaves its sums, in rows of whole vectors. If it `continues`, it adds what is
  /// there. A tile that `rounds_to` bytes may get null, and then stores `bytes` itself; there are
  /// no terms for rows then, and the steps do not continue.
  std::int32_t* sums = nullptr;
  bool continues = false;

  // What `loops::multiply` derives `offsets` and `column_sums` from.
  std::int32_t input_zero = 0;
  Index tap_depth = 0;                     ///< The elements of one run, without its padding.
  const std::byte* panel = nullptr;        ///< B at its first tap.
  const std::int32_t* tap_sums = nullptr;  ///< Each tap's sums of B. Null if no term needs them.

  /// The same, for the rows at `offset` further into the output.
  IntegerEnding moved(Index offset) const {
    IntegerEnding part = *this;
    if (bytes != nullptr) part.bytes += offset;
    if (addend != nullptr) part.addend += offset;
    return part;
  }
};

/// It takes as many columns as four vectors of floats have.
Requantize requantize_kernel(Isa isa);

}  // namespace ranvier::kernels
