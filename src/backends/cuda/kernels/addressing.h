#pragma once

// How a kernel finds an element of a strided tensor from its position in a flat count. What is
// `constexpr` here runs on the GPU too.

#include <array>
#include <bit>
#include <cstdint>

#include "core/integer.h"
#include "ranvier/data_type.h"

namespace ranvier::backends::cuda {

inline constexpr int warp_size = 32;
/// What one load or store instruction moves at best.
inline constexpr int vector_bytes = 16;

inline bool is_aligned(const void* data, Index bytes = vector_bytes) {
  return reinterpret_cast<std::uintptr_t>(data) % static_cast<std::uintptr_t>(bytes) == 0;
}

/// Division by multiplication, exact for every dividend from 0 to 2^63.
class Divisor {
 public:
  Divisor() = default;
  explicit Divisor(Index value)
      : shift_(64 - std::countl_zero(static_cast<std::uint64_t>(value - 1))),
        magic_(
            static_cast<std::uint64_t>(((__uint128_t{1} << (63 + shift_)) + value - 1) / value)) {}

  constexpr Index divide(Index dividend) const {
    const std::uint64_t twice = static_cast<std::uint64_t>(dividend) << 1;
    return static_cast<Index>(static_cast<std::uint64_t>((__uint128_t{twice} * magic_) >> 64) >>
                              shift_);
  }

 private:
  int shift_ = 0;
  std::uint64_t magic_ = std::uint64_t{1} << 63;
};

/// How the elements lie in a pack: a few positions in a row, from a multiple of their number.
enum class Access : std::uint8_t {
  vector,   ///< Side by side, and aligned.
  uniform,  ///< They are all one element.
  scattered,
};

/// The offset of position p is `step p` plus, for each outer dimension, `jump (p / period)`. No
/// remainder is needed, and no division waits for another.
struct Addressing {
  struct Carry {
    Divisor period;
    Index jump = 0;
  };

  Index step = 0;
  int carry_count = 0;
  Access access = Access::uniform;
  std::array<Carry, max_rank - 1> carries{};

  Addressing() = default;
  /// `order` lists the dimensions that are counted through, outermost first. Each of the others
  /// adds a multiple of its stride, which matters for alignment.
  Addressing(const Dims& shape, const Dims& strides, const Dims& order, int pack = 1);

  /// Whether one stride, `step`, describes it.
  constexpr bool is_linear() const { return carry_count == 0; }

  constexpr Index offset(Index position) const {
    Index result = wrapping(position, step, 0);
    for (int i = 0; i < carry_count; ++i)
      result = wrapping(carries[i].period.divide(position), carries[i].jump, result);
    return result;
  }

  /// a b + c. The terms of an offset may overflow, though their sum does not.
  static constexpr Index wrapping(Index a, Index b, Index c) {
    return static_cast<Index>(static_cast<std::uint64_t>(a) * static_cast<std::uint64_t>(b) +
                              static_cast<std::uint64_t>(c));
  }
};

/// A tensor as a kernel sees it.
struct Strided {
  void* data = nullptr;
  DataType type = DataType::none;
  Addressing at;

  /// A pointer that is not aligned changes how packs are moved, and never what is computed.
  void point_at(void* memory) {
    data = memory;
    if (at.access == Access::vector && !is_aligned(memory)) at.access = Access::scattered;
  }
};

}  // namespace ranvier::backends::cuda
