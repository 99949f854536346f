// Pooling with an output of one row in each lane, for any window that fits a strip. The strip's two
// vectors are reduced down the window's rows first, and then along the width.

#if defined(RANVIER_KERNELS_POOL_COLUMNS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef RANVIER_KERNELS_POOL_COLUMNS_INL_H
#undef RANVIER_KERNELS_POOL_COLUMNS_INL_H
#else
#define RANVIER_KERNELS_POOL_COLUMNS_INL_H
#endif

#include "kernels/pool_reductions-inl.h"
#include "kernels/pool_strips-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ranvier::kernels::HWY_NAMESPACE::pool {

template <class Reduction, class T = float>
class AcrossColumns {
 public:
  static void run_columns(const PoolTile& tile) {
    sweep_strips<AcrossColumns>(tile, tile.channels, 1);
  }
  static void run_pixels(const PoolTile& tile) {
    PoolTile flat = tile;  // Its rows are runs of outputs, whichever channel each belongs to.
    flat.axes[2].strides.destination = flat.axes[2].strides.indices = 1;
    sweep_strips<AcrossColumns>(flat, 1, tile.channels);
  }

  template <bool Short>
  static HWY_FLATTEN void sweep(const PoolTile& given, int64_t planes, const Strips& given_strips) {
    // Vector stores may alias anything but local copies.
    const PoolTile tile = given;
    const Strips strips = given_strips;
    const StripLoader<Short> loader(strips.row_length);
    for (int64_t plane = 0; plane < planes; ++plane) {
      for_each_output_row<T>(tile, plane,
                             [&](const PlaceIn<T>& row, const WindowRows& rows) HWY_ATTR {
                               for (const Strip& strip : strips.strips)
                                 reduce(tile, row, rows, strip, loader);
                             });
    }
  }

 private:
  static HWY_INLINE void reduce(const PoolTile& tile, const PlaceIn<T>& row, const WindowRows& rows,
                                const Strip& strip, const auto& loader) {
    Vector low = floats(Reduction::identity);
    Vector high = low;
    Vector low_note = Reduction::first_note(ints(row.position));
    Vector high_note = low_note;
    RestTimer<Reduction> timer;
    const auto take_row = [&](const T* from, int64_t position) HWY_ATTR {
      Reduction::take(low, low_note, loader.low(from), ints(position));
      Reduction::take(high, high_note, loader.high(from), ints(position));
      if (timer.due()) [[unlikely]] {
        Reduction::rest(low, low_note);
        Reduction::rest(high, high_note);
      }
    };
    rows.for_each(row.source + strip.source_offset, row.position, take_row);
    low = Reduction::total(low, low_note);
    high = Reduction::total(high, high_note);

    const PoolAxis& width = tile.axes[2];
    Positions lane = hn::Load(Ints(), strip.start);
    Positions column = hn::Load(Ints(), strip.column);
    const auto position = [&]() HWY_ATTR {
      return hn::Add(as_positions(look_up(low_note, high_note, lane)), column);
    };
    Vector value = look_up(low, high, lane);
    Vector note = as_note(position());
    for (int64_t tap = 1; tap < strip.most_taps; ++tap) {
      // A lane with no more taps stays on its last, which only a sum has to leave out.
      const auto inside = hn::Lt(ints(tap), hn::Load(Ints(), strip.taps));
      lane = hn::MaskedAddOr(lane, inside, lane, ints(width.dilation * width.strides.source));
      column = hn::MaskedAddOr(column, inside, column, ints(width.dilation));
      const Vector tap_value = look_up(low, high, lane);
      const Vector x = Reduction::divides
                           ? hn::IfThenElseZero(hn::RebindMask(Floats(), inside), tap_value)
                           : tap_value;
      Reduction::merge(value, note, x, position());
    }
    const Vector divisor = hn::Mul(hn::Load(Floats(), strip.weight), floats(row.divisor));
    T* const to = row.destination + strip.first_output * width.strides.destination;
    if constexpr (!NarrowFloat<T>) {
      finish<Reduction, true>(value, note, divisor, to, tile.indices,
                              row.index_offset + strip.first_output * width.strides.indices,
                              width.strides, strip.stored_lanes);
    } else if (strip.stored_lanes == lanes) {
      store_result<Reduction>(value, divisor, to, Whole{});
    } else {
      store_result<Reduction>(value, divisor, to, strip.stored_lanes);
    }
  }
};

}  // namespace ranvier::kernels::HWY_NAMESPACE::pool
HWY_AFTER_NAMESPACE();

#endif
