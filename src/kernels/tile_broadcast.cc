// The common tile: one step of A, broadcast, times a row of B.

#define RANVIER_EXTRA_TARGETS HWY_AVX3_ZEN4
#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/tile_broadcast.cc"
#include <hwy/foreach_target.h>

#include "kernels/round-inl.h"
#include "kernels/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ranvier::kernels::HWY_NAMESPACE {
namespace {

/// 32 bits, of any type and alignment, in every lane. With `memcpy`, GCC would take them to SVE
/// through a general register.
HWY_INLINE Vector broadcast_step(const StepPlace& place) {
  using AnyBits [[gnu::may_alias, gnu::aligned(1)]] = float;
  return hn::Set(Floats(), *reinterpret_cast<const AnyBits*>(place.a + place.at));
}

#if HWY_TARGET == HWY_AVX3_ZEN4 && HWY_NATIVE_DOT_BF16

/// For sums that the CPU's own rounding would flush to zero.
HWY_NOINLINE void round_exactly(const Vector* sums, Index rows, const TileArguments& arguments,
                                Index first_row) {
  const RoundedOutput& output = arguments.rounded;
  for (Index row = first_row; row < first_row + rows; ++row) {
    BFloat16* const to = reinterpret_cast<BFloat16*>(output.values) + output.rows[row];
    for_each_vector(arguments.columns,
                    [&](Index at, auto count) HWY_ATTR { store(*sums++, to + at, count); });
  }
}

struct BFloat16Step : BroadcastShape {
  static constexpr bool rounds = true;

  template <class Count>
  static HWY_INLINE Vector apply(const StepPlace& place, LaneGroups /*groups*/, int vector,
                                 Count count, Vector sum) {
    const hn::Repartition<hwy::bfloat16_t, Floats> pairs;
    const Vector b = load(reinterpret_cast<const float*>(place.b) + vector * float_lanes(), count);
    Vector unused = hn::Zero(Floats());
    return hn::ReorderWidenMulAccumulate(Floats(), hn::BitCast(pairs, broadcast_step(place)),
                                         hn::BitCast(pairs, b), sum, unused);
  }

  template <int Vectors, std::size_t Count>
  static HWY_INLINE void finish_rounded(const TileArguments& arguments, Index first_row, Index last,
                                        std::array<Vector, Count> sums) {
    constexpr int rows = Count / Vectors;
    constexpr int lanes = hn::MaxLanes(Floats());
    const RoundedOutput output = arguments.rounded;
    const Index* const offsets = output.rows + first_row;
    if (const auto* const addend = reinterpret_cast<const BFloat16*>(output.addend)) {
      HWY_UNROLL(32)
      for (int i = 0; i < rows * Vectors; ++i) {
        const BFloat16* const from = addend + offsets[i / Vectors] + i % Vectors * lanes;
        sums[i] = hn::Add(sums[i], i % Vectors + 1 < Vectors ? load(from) : load(from, last));
      }
    }
    if (arguments.finish.clamps) {
      HWY_UNROLL(32)
      for (Vector& sum : sums) sum = clamp(sum, arguments.finish);
    }
    __mmask16 subnormals = 0;
    HWY_UNROLL(32)
    for (const Vector sum : sums) subnormals = _kor_mask16(subnormals, subnormal_lanes(sum));
    if (HWY_UNLIKELY(subnormals != 0)) {
      Vector spilled[Count];
      HWY_UNROLL(32)
      for (int i = 0; i < rows * Vectors; ++i) spilled[i] = sums[i];
      return round_exactly(spilled, rows, arguments, first_row);
    }
    // One instruction rounds two vectors.
    const hn::Repartition<std::uint16_t, Floats> halves;
    const hn::Repartition<hwy::bfloat16_t, Floats> pairs;
    HWY_UNROLL(8)
    for (int row = 0; row < rows; ++row) {
      std::uint16_t* const to = output.values + offsets[row];
      HWY_UNROLL(2)
      for (int vector = 0; vector < Vectors; vector += 2) {
        const int second = std::min(vector + 1, Vectors - 1);
        const auto both =
            hn::BitCast(halves, hn::OrderedDemote2To(pairs, sums[row * Vectors + vector],
                                                     sums[row * Vectors + second]));
        if (second + 1 < Vectors) {
          store_lanes(both, halves, to + vector * lanes, Whole{});
        } else {
          store_lanes(both, halves, to + vector * lanes, (second - vector) * lanes + last);
        }
      }
    }
  }
};

Tile best_tile() {
  Tile tile = tile_of<BFloat16Step>(DataType::bfloat16);
  tile.rounds_to = DataType::bfloat16;
  return tile;
}

#else

struct FloatStep : BroadcastShape {
  template <class Count>
  static HWY_INLINE Vector apply(const StepPlace& place, LaneGroups /*groups*/, int vector,
                                 Count count, Vector sum) {
    const Vector b = load(reinterpret_cast<const float*>(place.b) + vector * float_lanes(), count);
    return hn::MulAdd(broadcast_step(place), b, sum);
  }

#if HWY_ARCH_ARM
  static constexpr int block_steps = 4;

  /// Highway has no multiply-add by element.
  template <int Lane>
  static HWY_INLINE Vector apply_lane(const std::byte* a, Vector b, Vector sum) {
    const Vector steps = hn::LoadDup128(Floats(), reinterpret_cast<const float*>(a));
#if HWY_TARGET == HWY_SVE
    return svmla_lane_f32(sum, b, steps, Lane);
#else
    // All 32 registers are in use. With the intrinsic, GCC moves the sums about and spills them.
    asm volatile("fmla %0.4s, %1.4s, %2.s[%3]"
                 : "+w"(sum.raw)
                 : "w"(b.raw), "w"(steps.raw), "i"(Lane));
    return sum;
#endif
  }
#endif
};

Tile best_tile() { return tile_of<FloatStep>(DataType::float32); }

#endif

}  // namespace
}  // namespace ranvier::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::kernels {

Tile broadcast_tile(Isa isa, DataType type) {
  if (isa == Isa::avx512_bf16 && type != DataType::bfloat16) isa = Isa::avx512;
  return RANVIER_CHOOSE(isa, best_tile)();
}

}  // namespace ranvier::kernels
#endif
