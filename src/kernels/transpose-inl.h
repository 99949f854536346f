// Transposing a square of floats in registers, for targets with a fixed vector length. Highway
// includes this once for each target.

#if defined(RANVIER_KERNELS_TRANSPOSE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef RANVIER_KERNELS_TRANSPOSE_INL_H
#undef RANVIER_KERNELS_TRANSPOSE_INL_H
#else
#define RANVIER_KERNELS_TRANSPOSE_INL_H
#endif

#include "kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ranvier::kernels::HWY_NAMESPACE {

inline constexpr int fixed_lanes = hn::MaxLanes(Floats());

using Square = Vector[fixed_lanes];

/// Each round is a perfect shuffle. Two within 128-bit blocks transpose the 4x4 pieces, and the
/// rest move whole blocks. Shuffles within a block are the cheaper kind on every CPU.
HWY_INLINE void transpose(Square& rows) {
  const Floats d;
  Square mixed;
  const auto round_within_blocks = [&](const Square& from, Square& to) HWY_ATTR {
    unrolled<fixed_lanes / 2>([&](int i) HWY_ATTR {
      const int first = i / 2 * 4 + i % 2;
      to[2 * i] = hn::InterleaveLower(d, from[first], from[first + 2]);
      to[2 * i + 1] = hn::InterleaveUpper(d, from[first], from[first + 2]);
    });
  };
  round_within_blocks(rows, mixed);
  round_within_blocks(mixed, rows);
#if HWY_MAX_BYTES == 32
  unrolled<4>([&](int i) HWY_ATTR {
    const Vector lower = hn::ConcatLowerLower(d, rows[i + 4], rows[i]);
    rows[i + 4] = hn::ConcatUpperUpper(d, rows[i + 4], rows[i]);
    rows[i] = lower;
  });
#elif HWY_MAX_BYTES == 64
  const auto round_of_blocks = [&](const Square& from, Square& to) HWY_ATTR {
    unrolled<8>([&](int i) HWY_ATTR {
      const int first = i / 4 * 8 + i % 4;
      to[i] =
          Vector{_mm512_maskz_shuffle_f32x4(0xFFFF, from[first].raw, from[first + 4].raw, 0x88)};
      to[i + 8] =
          Vector{_mm512_maskz_shuffle_f32x4(0xFFFF, from[first].raw, from[first + 4].raw, 0xDD)};
    });
  };
  round_of_blocks(rows, mixed);
  round_of_blocks(mixed, rows);
#endif
}

}  // namespace ranvier::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
