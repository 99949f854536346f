// Tiles in which each lane is a channel with inputs of its own.

#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/tile_lanewise.cc"
#include <hwy/foreach_target.h>

#include <bit>

#include "kernels/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ranvier::kernels::HWY_NAMESPACE {
namespace {

/// Each product loads its own A, so loads set the pace and a taller tile would gain nothing.
struct LanewiseShape {
  static constexpr bool lanewise = true;
  static constexpr bool prefetches = false;
  static constexpr int words = 1;
  static constexpr int max_vectors = vector_registers / 8;
  /// Few CPUs run x86's baseline, so it gets less code.
  static constexpr int max_rows(int /*vectors*/) { return HWY_TARGET == HWY_SSE2 ? 2 : 5; }
};

struct DepthwiseStep : LanewiseShape {
  static Index steps(const Segment& /*segment*/) { return 1; }

  template <class Count>
  static HWY_INLINE Vector apply(const StepPlace& place, LaneGroups /*groups*/, int vector,
                                 Count count, Vector sum) {
    const Index column = vector * float_lanes();
    const Vector a = load(reinterpret_cast<const float*>(place.a + place.at) + column, count);
    return hn::MulAdd(a, load(reinterpret_cast<const float*>(place.b) + column, count), sum);
  }
};

/// `Square` if a group has as many inputs as outputs, so that A's vectors line up with B's.
template <bool Square>
struct GroupStep : LanewiseShape {
  /// On NEON the compiler keeps each vector of A in a register for all the steps. Uneven groups
  /// wait for their shuffles at any height.
  static constexpr int max_rows(int vectors) {
    const int most = LanewiseShape::max_rows(vectors);
    return !Square || (HWY_ARCH_ARM && !HWY_HAVE_SCALABLE) ? std::min(12 / vectors, most) : most;
  }
  static Index steps(const Segment& segment) { return segment.steps; }

  template <class Count>
  static HWY_INLINE Vector apply(const StepPlace& place, LaneGroups groups, int vector, Count count,
                                 Vector sum) {
    const hn::RebindToSigned<Floats> ints;
    const int shift = std::countr_zero(static_cast<unsigned>(groups.outputs));
    const auto inputs_for = [&](Index columns) { return (columns >> shift) * groups.inputs; };
    const Index column = vector * float_lanes();
    const auto* const row = reinterpret_cast<const float*>(place.a + place.segment);
    Vector a;
    if constexpr (Square) {
      a = load(row + column, count);
    } else if constexpr (std::is_same_v<Count, Whole>) {
      a = load(row + inputs_for(column), inputs_for(float_lanes()));
    } else {
      a = load(row + inputs_for(column), inputs_for(count));
    }
    const auto group_starts =
        hn::Mul(hn::ShiftRightSame(hn::Iota(ints, 0), shift), hn::Set(ints, groups.inputs));
    const auto input = static_cast<std::int32_t>((place.at - place.segment) >> 2);
    const auto sources = hn::IndicesFromVec(Floats(), hn::Add(group_starts, hn::Set(ints, input)));
    const Vector b = load(reinterpret_cast<const float*>(place.b) + column, count);
    return hn::MulAdd(hn::TableLookupLanes(a, sources), b, sum);
  }
};

/// Each vector is one group, so its input is a broadcast and needs no shuffle.
struct VectorGroupStep : LanewiseShape {
  static constexpr bool needs_padding = true;  // Its columns are whole vectors anyway.
  static Index steps(const Segment& segment) { return segment.steps; }

  static HWY_INLINE Vector apply(const StepPlace& place, LaneGroups /*groups*/, int vector,
                                 Whole /*count*/, Vector sum) {
    const Index column = vector * float_lanes();
    const Vector a = hn::Set(Floats(), reinterpret_cast<const float*>(place.a + place.at)[column]);
    return hn::MulAdd(a, load(reinterpret_cast<const float*>(place.b) + column), sum);
  }
};

Tile find_tile(LaneGroups groups) {
  if (groups.inputs == float_lanes()) return tile_of<VectorGroupStep>(DataType::float32);
  if (groups.outputs == 1) return tile_of<DepthwiseStep>(DataType::float32);
  if (groups.inputs == groups.outputs) return tile_of<GroupStep<true>>(DataType::float32);
  return tile_of<GroupStep<false>>(DataType::float32);
}

}  // namespace
}  // namespace ranvier::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::kernels {

Tile lanewise_tile(Isa isa, LaneGroups groups) { return RANVIER_CHOOSE(isa, find_tile)(groups); }

}  // namespace ranvier::kernels
#endif
