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

template <class D>
HWY_NOINLINE hn::Vec<D> load_some_bytes(D d, const std::uint8_t* from, Index count) {
  return load_lanes(d, from, count);
}

/// Without masks, a short load takes too much code to repeat.
template <class D, class Count>
HWY_INLINE hn::Vec<D> load_bytes(D d, const std::uint8_t* from, Count count) {
  if constexpr (masks_bytes || std::is_same_v<Count, Whole>) {
    return load_lanes(d, from, count);
  } else {
    return load_some_bytes(d, from, count);
  }
}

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
    if (HWY_TARGET == HWY_AVX2 && part == 0) {
      // A product with (1, 0) takes one instruction, where shifts take two.
      const auto even = hn::BitCast(Bytes(), hn::Set(Pairs(), 1));
      return hn::BitCast(
          Sums(), hn::SatWidenMulPairwiseAdd(Pairs(), even,
                                             hn::BitCast(hn::RebindToSigned<Bytes>(), bytes)));
    }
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
        : "x"(unsigned_part.raw), "xm"(signed_part.raw));
#else
    asm("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(unsigned_part.raw), "vm"(signed_part.raw));
#endif
    return sum;
  }
};
#endif

template <class Products>
HWY_INLINE Quads add_products(Quads sum, Quads unsigned_bytes, Quads signed_bytes) {
  unrolled<Products::parts>([&](int part) HWY_ATTR {
    sum = Products::add(sum, Products::unsigned_part(unsigned_bytes, part),
                        Products::signed_part(signed_bytes, part));
  });
  return sum;
}

/// The second round of a transposition of four vectors, whose first round gave two pairs.
template <class D>
HWY_INLINE std::array<Quads, 4> zipped(D d, const std::array<hn::Vec<D>, 2>& near,
                                       const std::array<hn::Vec<D>, 2>& far) {
  return {hn::BitCast(Sums(), hn::InterleaveLower(d, near[0], far[0])),
          hn::BitCast(Sums(), hn::InterleaveUpper(d, near[0], far[0])),
          hn::BitCast(Sums(), hn::InterleaveLower(d, near[1], far[1])),
          hn::BitCast(Sums(), hn::InterleaveUpper(d, near[1], far[1]))};
}

/// Interleaving works within blocks of 128 bits: of each block's 16 columns, vector `i` gets the
/// four from `4 * i` on.
HWY_INLINE std::array<Quads, 4> interleaved_blocks(hn::Vec<Bytes> first, hn::Vec<Bytes> second,
                                                   hn::Vec<Bytes> third, hn::Vec<Bytes> fourth) {
  const hn::Repartition<std::uint16_t, Floats> d;
  const std::array near{hn::BitCast(d, hn::InterleaveLower(Bytes(), first, second)),
                        hn::BitCast(d, hn::InterleaveUpper(Bytes(), first, second))};
  const std::array far{hn::BitCast(d, hn::InterleaveLower(Bytes(), third, fourth)),
                       hn::BitCast(d, hn::InterleaveUpper(Bytes(), third, fourth))};
  return zipped(d, near, far);
}

/// The word that each lane must have, for interleaving to leave the columns in order.
HWY_INLINE Quads dealt_words() {
  const auto lane = hn::Iota(Sums(), 0);
  return hn::MulAdd(hn::And(lane, hn::Set(Sums(), 3)), hn::Set(Sums(), hn::MaxLanes(Sums()) / 4),
                    hn::ShiftRight<2>(lane));
}

/// A lane for each column of the four vectors of bytes that `row(i)` gives. Any past the first
/// `rows` are not asked for, and are left undefined.
template <class Row>
HWY_INLINE std::array<Quads, 4> interleaved_quads(const Row& row, Index rows = 4) {
  const auto order = hn::IndicesFromVec(Sums(), dealt_words());
  const auto dealt = [&](Index index) HWY_ATTR {
    const Quads words = hn::BitCast(Sums(), row(index));
    return hn::BitCast(Bytes(),
                       hn::MaxLanes(Sums()) > 4 ? hn::TableLookupLanes(words, order) : words);
  };
  const auto first = dealt(0);
  const auto second = rows > 1 ? dealt(1) : first;
  const auto third = rows > 2 ? dealt(2) : first;
  const auto fourth = rows > 3 ? dealt(3) : first;
  return interleaved_blocks(first, second, third, fourth);
}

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
