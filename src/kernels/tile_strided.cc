// The common tile on a transposed A: the gradients of weights sum over the rows of both operands.

#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/tile_strided.cc"
#include <hwy/foreach_target.h>

#include "kernels/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ranvier::kernels::HWY_NAMESPACE {
namespace {

struct StridedStep : BroadcastShape {
  static constexpr bool strided = true;
  static constexpr bool needs_padding = true;
  static constexpr int shallow_sums = 24;
  static constexpr int max_rows(int vectors) { return vectors >= std::min(3, max_vectors) ? 6 : 8; }

  static HWY_INLINE Vector apply(const StepPlace& place, LaneGroups /*groups*/, int vector,
                                 Whole /*count*/, Vector sum) {
    const Vector b = load(reinterpret_cast<const float*>(place.b) + vector * float_lanes());
    return hn::MulAdd(broadcast_word(place.a + place.at), b, sum);
  }
};

Tile find_strided_tile() { return tile_of<StridedStep>(DataType::float32); }

}  // namespace
}  // namespace ranvier::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::kernels {

Tile strided_tile(Isa isa) { return RANVIER_CHOOSE(isa, find_strided_tile)(); }

}  // namespace ranvier::kernels
#endif
