// The broadcast tile for a B of 16-bit floats, which it widens in registers.

#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/tile_widening.cc"
#include <hwy/foreach_target.h>

#include "kernels/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ranvier::kernels::HWY_NAMESPACE {
namespace {

template <class T>
struct WideningStep : BroadcastShape {
  static constexpr bool needs_padding = true;
  static constexpr int max_rows(int /*vectors*/) { return 6; }

  static HWY_INLINE Vector apply(const StepPlace& place, LaneGroups /*groups*/, int vector,
                                 Whole /*count*/, Vector sum) {
    const float a = *reinterpret_cast<const float*>(place.a + place.at);
    const Vector b = load(reinterpret_cast<const T*>(place.b) + vector * float_lanes());
    return hn::MulAdd(hn::Set(Floats(), a), b, sum);
  }
};

std::optional<Tile> find_widening_tile([[maybe_unused]] DataType type) {
#if HWY_TARGET == HWY_SSE2
  return std::nullopt;
#else
  Tile tile = type == DataType::float16 ? tile_of<WideningStep<Float16> >(DataType::float32)
                                        : tile_of<WideningStep<BFloat16> >(DataType::float32);
  tile.b_type = type;
  return tile;
#endif
}

}  // namespace
}  // namespace ranvier::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::kernels {

std::optional<Tile> widening_tile(Isa isa, DataType type) {
  return RANVIER_CHOOSE(isa, find_widening_tile)(type);
}

}  // namespace ranvier::kernels
#endif
