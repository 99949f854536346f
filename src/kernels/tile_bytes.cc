// x86's tile for 8-bit integers: four bytes of A, broadcast, times four of each column of B.

#ifdef __x86_64__

#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/tile_bytes.cc"
#include <hwy/foreach_target.h>

#include "kernels/byte_products-inl.h"
#include "kernels/tile_bytes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ranvier::kernels::HWY_NAMESPACE {
namespace {

template <class Products>
struct ByteStep : ByteShape {
  static HWY_INLINE Vector apply(const StepPlace& place, LaneGroups /*groups*/, int vector,
                                 Whole /*count*/, Vector sum) {
    const Quads a = hn::BitCast(Sums(), broadcast_word(place.a + place.at));
    const Quads b = hn::BitCast(Sums(), load_b(place, vector));
    return hn::BitCast(Floats(), add_products<Products>(hn::BitCast(Sums(), sum), a, b));
  }
};

/// Both halves of B stay in registers.
struct WidenedBytes : ByteStep<WidenedProducts> {
  static constexpr int max_rows(int vectors) { return vectors == 1 ? 6 : 4; }
};

#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
struct VnniBytes : ByteStep<VnniProducts> {
  static constexpr int max_rows(int vectors) {
    return vectors == 1 ? 10 : BroadcastShape::max_rows(vectors);
  }

  /// Its products are so quick that a trip through memory would show beside a shallow sum.
  template <int Vectors, class... Each>
  static HWY_INLINE void end(const TileArguments& arguments, Index row, Each... each) {
    const IntegerEnding& ending = *arguments.integers;
    if (ending.sums != nullptr) return ByteShape::end<Vectors>(arguments, row, each...);
    const std::array sums{each...};
    const std::int32_t* const offsets = ending.offsets;
    const float* const multipliers = ending.multipliers;
    const float* const biases = ending.biases;
    const auto value = [&](int i) HWY_ATTR {
      const Index at = i % Vectors * float_lanes();
      const auto sum = hn::Add(hn::BitCast(Sums(), sums[i]), hn::LoadU(Sums(), offsets + at));
      return hn::MulAdd(hn::ConvertTo(Floats(), sum), load(multipliers + at), load(biases + at));
    };
    std::uint8_t* const bytes = ending.bytes;
    if (bytes == nullptr) {
      const Index last = arguments.columns - (Vectors - 1) * float_lanes();
      [&]<int... I>(std::integer_sequence<int, I...> indices) HWY_ATTR {
        finish_tile<VnniBytes, Vectors>(arguments, row, last, indices, value(I)...);
      }(std::make_integer_sequence<int, sizeof...(each)>());
      return;
    }
    const ByteSteps steps = ending.steps;
    const Index* const rows = arguments.c_rows + row;
    const Index columns = arguments.columns;
    // A vector at a time, so that its columns' terms are loaded once.
    constexpr int height = sizeof...(each) / Vectors;
    std::array<std::array<hn::Vec<Sums>, Vectors>, height> levels;  // NOLINT(*-member-init)
    unrolled<Vectors>([&](int v) HWY_ATTR {
      unrolled<height>([&](int r)
                           HWY_ATTR { levels[r][v] = first_level(value(r * Vectors + v), steps); });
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

#endif
