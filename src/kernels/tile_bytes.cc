// The tile for 8-bit integers: four bytes of A, broadcast, times four of each column of B.

#define RANVIER_SKIPPED_TARGETS HWY_SVE  // Its ending keeps arrays of vectors.
#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/tile_bytes.cc"
#include <hwy/foreach_target.h>

#include "kernels/tile_bytes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ranvier::kernels::HWY_NAMESPACE {
namespace {

/// For CPUs with no dot product of bytes. x86's product of byte pairs saturates, so the even and
/// the odd bytes are widened, and multiplied as 16-bit pairs. Both halves of B stay in registers.
struct WidenedBytes : ByteShape {
  static constexpr int max_rows(int vectors) { return vectors == 1 ? 6 : 4; }

  static HWY_INLINE Vector apply(const StepPlace& place, LaneGroups /*groups*/, int vector,
                                 Whole /*count*/, Vector sum) {
    const hn::Repartition<std::int16_t, Floats> d;
    const hn::RebindToUnsigned<decltype(d)> halves;
    const auto a = hn::BitCast(halves, broadcast_word(place.a + place.at));
    const auto b = hn::BitCast(d, load_b(place, vector));
    const auto even =
        hn::WidenMulPairwiseAdd(Sums(), hn::BitCast(d, hn::And(a, hn::Set(halves, 0xFF))),
                                hn::ShiftRight<8>(hn::ShiftLeft<8>(b)));
    const auto odd =
        hn::WidenMulPairwiseAdd(Sums(), hn::BitCast(d, hn::ShiftRight<8>(a)), hn::ShiftRight<8>(b));
    return hn::BitCast(Floats(), hn::Add(hn::BitCast(Sums(), sum), hn::Add(even, odd)));
  }
};

#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
/// Highway has no target for AVX-VNNI, and none for AVX-512 with only this more.
struct VnniBytes : ByteShape {
  static constexpr int max_rows(int vectors) {
    return vectors == 1 ? 10 : BroadcastShape::max_rows(vectors);
  }

  static HWY_INLINE Vector apply(const StepPlace& place, LaneGroups /*groups*/, int vector,
                                 Whole /*count*/, Vector sum) {
    const Vector a = broadcast_word(place.a + place.at);
    const Vector b = load_b(place, vector);
#if HWY_TARGET == HWY_AVX2
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum.raw) : "x"(a.raw), "x"(b.raw));
#else
    asm("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
#endif
    return sum;
  }

  /// Its products are so quick that a trip through memory would show beside a shallow sum.
  template <int Vectors, class... Each>
  static HWY_INLINE void end(const TileArguments& arguments, Index row, Each... each) {
    const IntegerEnding& ending = *arguments.integers;
    if (ending.sums != nullptr) return ByteShape::end<Vectors>(arguments, row, each...);
    const std::array sums{each...};
    const ByteSteps steps = ending.steps;
    std::uint8_t* const bytes = ending.bytes;
    const std::int32_t* const offsets = ending.offsets;
    const float* const multipliers = ending.multipliers;
    const float* const biases = ending.biases;
    const Index* const rows = arguments.c_rows + row;
    const Index columns = arguments.columns;
    // A vector at a time, so that its columns' terms are loaded once.
    constexpr int height = sizeof...(each) / Vectors;
    std::array<std::array<hn::Vec<Sums>, Vectors>, height> levels;  // NOLINT(*-member-init)
    unrolled<Vectors>([&](int v) HWY_ATTR {
      const Index at = v * float_lanes();
      unrolled<height>([&](int r) HWY_ATTR {
        const auto sum =
            hn::Add(hn::BitCast(Sums(), sums[r * Vectors + v]), hn::LoadU(Sums(), offsets + at));
        levels[r][v] = first_level(
            hn::MulAdd(hn::ConvertTo(Floats(), sum), load(multipliers + at), load(biases + at)),
            steps);
      });
    });
    unrolled<height>([&](int r) HWY_ATTR {
      store_levels(levels[r], steps.zero_point, bytes + rows[r], columns);
    });
  }
};
#endif

Tile find_byte_tile([[maybe_unused]] Isa isa) {
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
  if (isa != Isa::avx2 && isa != Isa::avx512) {
    Tile tile = tile_for<VnniBytes>(DataType::uint8);
    tile.rounds_to = DataType::uint8;
    return tile;
  }
#endif
  return tile_for<WidenedBytes>(DataType::uint8);
}

}  // namespace
}  // namespace ranvier::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::kernels {

Tile byte_tile(Isa isa) { return RANVIER_CHOOSE(isa, find_byte_tile)(isa); }

}  // namespace ranvier::kernels
#endif
