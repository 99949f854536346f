// Exact products of four uint8 by four int8 in each lane. Highway includes this once for each
// target.
//
// A policy splits each operand into `parts`, which a kernel keeps for as long as it reuses them,
// and `add`s the products of each part to a sum.

#if defined(RANVIER_KERNELS_BYTE_PRODUCTS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef RANVIER_KERNELS_BYTE_PRODUCTS_INL_H
#undef RANVIER_KERNELS_BYTE_PRODUCTS_INL_H
#else
#define RANVIER_KERNELS_BYTE_PRODUCTS_INL_H
#endif

#include "kernels/requantize-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ranvier::kernels::HWY_NAMESPACE {

/// An int32, or four bytes, in each lane.
using Quads = hn::Vec<Sums>;

/// x86's product of byte pairs saturates, so the even and the odd bytes are widened.
struct WidenedProducts {
  using Pairs = hn::Repartition<std::int16_t, Floats>;
  static constexpr int parts = 2;

  static HWY_INLINE Quads unsigned_part(Quads bytes, int part) {
    const hn::RebindToUnsigned<Pairs> d;
    const auto pairs = hn::BitCast(d, bytes);
    return hn::BitCast(Sums(),
                       part == 0 ? hn::And(pairs, hn::Set(d, 0xFF)) : hn::ShiftRight<8>(pairs));
  }
  static HWY_INLINE Quads signed_part(Quads bytes, int part) {
    const auto pairs = hn::BitCast(Pairs(), bytes);
    return hn::BitCast(Sums(), hn::ShiftRight<8>(part == 0 ? hn::ShiftLeft<8>(pairs) : pairs));
  }
  static HWY_INLINE Quads add(Quads sum, Quads unsigned_part, Quads signed_part) {
    return hn::Add(sum, hn::WidenMulPairwiseAdd(Sums(), hn::BitCast(Pairs(), unsigned_part),
                                                hn::BitCast(Pairs(), signed_part)));
  }
};

#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
/// Highway has no target for AVX-VNNI, and none for AVX-512 with only this more.
struct VnniProducts {
  static constexpr int parts = 1;

  static HWY_INLINE Quads unsigned_part(Quads bytes, int /*part*/) { return bytes; }
  static HWY_INLINE Quads signed_part(Quads bytes, int /*part*/) { return bytes; }
  static HWY_INLINE Quads add(Quads sum, Quads unsigned_part, Quads signed_part) {
#if HWY_TARGET == HWY_AVX2
    asm("%{vex%} vpdpbusd %2, %1, %0"
        : "+x"(sum.raw)
        : "x"(unsigned_part.raw), "x"(signed_part.raw));
#else
    asm("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(unsigned_part.raw), "v"(signed_part.raw));
#endif
    return sum;
  }
};
#endif

/// Calls `visit` with the best policy for `isa`.
template <class Visit>
auto with_byte_products([[maybe_unused]] Isa isa, const Visit& visit) {
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
  if (isa != Isa::avx2 && isa != Isa::avx512) return visit(VnniProducts());
#endif
  return visit(WidenedProducts());
}

}  // namespace ranvier::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
