// What all tiles of bytes share. Highway includes this once for each target.

#if defined(RANVIER_KERNELS_TILE_BYTES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef RANVIER_KERNELS_TILE_BYTES_INL_H
#undef RANVIER_KERNELS_TILE_BYTES_INL_H
#else
#define RANVIER_KERNELS_TILE_BYTES_INL_H
#endif

#include "kernels/requantize-inl.h"
#include "kernels/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ranvier::kernels::HWY_NAMESPACE {

/// The int32 sums travel through the tile as the bits of floats.
struct ByteShape : BroadcastShape {
  static constexpr bool needs_padding = true;
  static constexpr bool ends_itself = true;
  static constexpr int shallow_sums = 24;

  static HWY_INLINE Vector load_b(const StepPlace& place, int vector) {
    return load(reinterpret_cast<const float*>(place.b) + vector * float_lanes());
  }

  template <int Rows>
  static HWY_INLINE void fetch_outputs(const TileArguments& arguments, Index row) {
    const IntegerEnding& ending = *arguments.integers;
    // The CPU's own prefetcher follows rows that share their lines.
    if (ending.bytes == nullptr || arguments.columns <= 32) return;
    const std::uint8_t* const bytes = ending.bytes;
    const std::uint8_t* const addend = ending.addend;
    unrolled<Rows>([&](int each) {
      const Index offset = arguments.c_rows[row + each];
      __builtin_prefetch(bytes + offset);
      if (addend != nullptr) __builtin_prefetch(addend + offset);
    });
  }

  template <int Vectors, class... Each>
  static HWY_INLINE void end(const TileArguments& arguments, Index row, Each... sums) {
    const IntegerEnding& ending = *arguments.integers;
    std::int32_t* const first = ending.sums + row * Vectors * float_lanes();
    std::int32_t* at = first;
    const auto next = [&]() HWY_ATTR { return std::exchange(at, at + float_lanes()); };
    if (ending.continues) {
      ((sums =
            hn::BitCast(Floats(), hn::Add(hn::BitCast(Sums(), sums), hn::LoadU(Sums(), next())))),
       ...);
      at = first;
    }
    (hn::StoreU(hn::BitCast(Sums(), sums), Sums(), next()), ...);
  }
};

template <class Step>
Tile tile_for(DataType a_type) {
  Tile tile = tile_of<Step>(a_type);
  tile.b_type = DataType::int8;
  return tile;
}

}  // namespace ranvier::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
