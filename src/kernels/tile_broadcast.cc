// The common tile: one step of A, broadcast, times a row of B.

#define RANVIER_EXTRA_TARGETS HWY_AVX3_ZEN4
#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/tile_broadcast.cc"
#include <hwy/foreach_target.h>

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

struct BFloat16Step : BroadcastShape {
  template <class Count>
  static HWY_INLINE Vector apply(const StepPlace& place, LaneGroups /*groups*/, int vector,
                                 Count count, Vector sum) {
    const hn::Repartition<hwy::bfloat16_t, Floats> pairs;
    const Vector b = load(reinterpret_cast<const float*>(place.b) + vector * float_lanes(), count);
    Vector unused = hn::Zero(Floats());
    return hn::ReorderWidenMulAccumulate(Floats(), hn::BitCast(pairs, broadcast_step(place)),
                                         hn::BitCast(pairs, b), sum, unused);
  }
};

Tile best_tile() { return tile_of<BFloat16Step>(DataType::bfloat16); }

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
