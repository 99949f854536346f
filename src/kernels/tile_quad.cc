// Tiles for few columns. A step takes four floats of A, broadcast as one block, and each column has
// four lanes, which are added up at the end. So a vector is full with a quarter of the columns, and
// narrow groups need no shuffles inside the loop.

// The final additions keep an array of vectors, which SVE does not allow. NEON's version serves it.
#define RANVIER_SKIPPED_TARGETS HWY_SVE
#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/tile_quad.cc"
#include <hwy/foreach_target.h>

#include <algorithm>
#include <array>

#include "kernels/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ranvier::kernels::HWY_NAMESPACE {
namespace {

constexpr int vector_columns = hn::MaxLanes(Floats()) / 4;

/// Each `Shared` neighbouring vectors belong to one group.
template <int Shared>
struct QuadStep {
  static constexpr bool lanewise = false;
  static constexpr bool prefetches = false;
  static constexpr int words = 4;
  static constexpr int max_vectors = 4;
  static constexpr int max_rows(int vectors) {
    return std::min((vector_registers - 8) / vectors, 8);
  }
  static Index steps(const Segment& segment) { return segment.steps; }

  static HWY_INLINE Vector apply(const StepPlace& place, LaneGroups /*groups*/, int vector,
                                 Whole /*count*/, Vector sum) {
    const Index group_start = Index{vector / Shared} * Shared * vector_columns;
    const Vector a =
        hn::LoadDup128(Floats(), reinterpret_cast<const float*>(place.a + place.at) + group_start);
    return hn::MulAdd(a, load(reinterpret_cast<const float*>(place.b) + vector * float_lanes()),
                      sum);
  }

  /// One row's columns, in order, from its `Vectors` sums.
  template <int Vectors>
  static HWY_INLINE Vector columns_of(const Vector* sums) {
    const Floats d;
    const hn::Repartition<double, Floats> pairs;
    const auto fold = [](auto tag, auto a, auto b) HWY_ATTR {
      return hn::Add(hn::BitCast(Floats(), hn::InterleaveLower(tag, a, b)),
                     hn::BitCast(Floats(), hn::InterleaveUpper(tag, a, b)));
    };
    const auto sum = [&](int vector) HWY_ATTR { return sums[std::min(vector, Vectors - 1)]; };
    const Vector low = fold(d, sum(0), sum(1));
    const Vector high = Vectors > 2 ? fold(d, sum(2), sum(3)) : low;
    // Lane v of block q now holds column q of vector v.
    const Vector mixed = fold(pairs, hn::BitCast(pairs, low), hn::BitCast(pairs, high));
    static constexpr auto sources = [] {
      std::array<std::int32_t, hn::MaxLanes(Floats())> lanes{};
      for (int column = 0; column < 4 * vector_columns; ++column)
        lanes[column] = column % vector_columns * 4 + column / vector_columns;
      return lanes;
    }();
    return hn::TableLookupLanes(mixed, hn::SetTableIndices(d, sources.data()));
  }
};

std::optional<Tile> find_tile(Index group_width) {
  const auto grouped = [](Tile tile, int shared) {
    tile.lanewise = true;
    tile.vectors_per_load = shared;
    return tile;
  };
  if (group_width == 0) return tile_of<QuadStep<4>>(DataType::float32);
  if (group_width == Index{4} * vector_columns)
    return grouped(tile_of<QuadStep<4>>(DataType::float32), 4);
  if constexpr (vector_columns >= 2) {
    if (group_width == Index{2} * vector_columns)
      return grouped(tile_of<QuadStep<2>>(DataType::float32), 2);
  }
  if constexpr (vector_columns >= 4) {
    if (group_width == vector_columns) return grouped(tile_of<QuadStep<1>>(DataType::float32), 1);
  }
  return std::nullopt;
}

}  // namespace
}  // namespace ranvier::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::kernels {

std::optional<Tile> quad_tile(Isa isa, Index group_width) {
  return RANVIER_CHOOSE(isa, find_tile)(group_width);
}

}  // namespace ranvier::kernels
#endif
