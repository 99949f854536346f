#pragma once

// Products of floats with rows of 4-bit or 8-bit integers.
//
// A vector of 32-bit words holds a chunk of a row. Field f of every word is unpacked at once, with
// no shuffle, so the weights come out in another order: weight `word * fields + field` of a chunk
// is at `field * words + word`. The floats that they meet are stored in that order too.

#include <cstdint>

#include "core/integer.h"
#include "ranvier/isa.h"

namespace ranvier::kernels {

/// Rows that will be needed soon. A kernel fetches one of them for each row that it reads.
struct Upcoming {
  std::uintptr_t address = 0;
  Index row_bytes = 0;
};

/// One float for each group of each row. A whole vector can be read from any of them.
struct GroupValues {
  const float* data = nullptr;
  Index stride = 0;
  Upcoming upcoming{};
};

/// Rows of `(integer - zero point) * scale`.
struct QuantizedRows {
  const std::uint8_t* data;
  Index stride;
  Upcoming upcoming;
  Index count;
  Index depth;
  int group_shift;  ///< A group is 2 to this power long, and at least a word.
  bool is_signed;   ///< For 8 bits.
  GroupValues scales;
  GroupValues zero_points;  ///< Without them, zero is the middle of the range.
};

/// Rows of floats, `stride` apart.
template <class Float>
struct FloatRows {
  Float* data;
  Index stride;
};

struct WeightOnly {
  /// c[row][column] = a[row] · b[column]. Each row of a is padded with zeros to whole chunks.
  /// Sums are within 1e-5 of the sum of magnitudes at any depth.
  void (*dots)(FloatRows<const float> a, Index rows, const QuantizedRows& b, FloatRows<float> c);
  /// Writes some chunks of each row as floats. A short last chunk has only as many words as it
  /// needs, but there must be room for a whole one.
  void (*dequantize)(const QuantizedRows& from, Index first_chunk, Index chunks,
                     FloatRows<float> to);
  /// Writes two floats for each byte, its low half first.
  void (*widen_nibbles)(const std::uint8_t* from, Index bytes, float* to);
  int words;     ///< In a whole chunk.
  int max_rows;  ///< Of a, that share one unpacking of b.
};

/// Integers save a subtraction.
enum class ZeroPoints : std::uint8_t { none, integers, any };

WeightOnly weight_only_kernel(Isa isa, int bits, ZeroPoints zero_points);

}  // namespace ranvier::kernels
