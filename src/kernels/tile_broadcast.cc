// The common tile: one step of A, broadcast, times a row of B.

#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/tile_broadcast.cc"
#include <hwy/foreach_target.h>

#include "kernels/tile-inl.h"
#include "kernels/tile_amx.h"
#include "kernels/tile_neon_bytes.h"

HWY_BEFORE_NAMESPACE();
namespace ranvier::kernels::HWY_NAMESPACE {
namespace {

struct FloatStep : BroadcastShape {
  template <class Count>
  static HWY_INLINE Vector apply(const StepPlace& place, LaneGroups /*groups*/, int vector,
                                 Count count, Vector sum) {
    const Vector b = load(reinterpret_cast<const float*>(place.b) + vector * float_lanes(), count);
    return hn::MulAdd(broadcast_word(place.a + place.at), b, sum);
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

Tile float_tile() { return tile_of<FloatStep>(DataType::float32); }

}  // namespace
}  // namespace ranvier::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::kernels {

Tile broadcast_tile(Isa isa, DataType type) {
#if HWY_ARCH_ARM
  if (size_of(type) == 1) return neon_byte_tile(isa, type);
#else
  if (size_of(type) == 1) return on_amx(isa, byte_tile(isa));
  if (const auto native = type == DataType::bfloat16 ? bfloat16_tile(isa, 0) : std::nullopt)
    return on_amx(isa, *native);
#endif
  return RANVIER_CHOOSE(isa, float_tile)();
}

}  // namespace ranvier::kernels
#endif
