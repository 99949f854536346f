// Pooling with a tap of one window in each lane, for wide windows and global pooling.

#if defined(RANVIER_KERNELS_POOL_TAPS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef RANVIER_KERNELS_POOL_TAPS_INL_H
#undef RANVIER_KERNELS_POOL_TAPS_INL_H
#else
#define RANVIER_KERNELS_POOL_TAPS_INL_H
#endif

#include "kernels/pool_reductions-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ranvier::kernels::HWY_NAMESPACE::pool {

template <class Reduction, class T = float>
class AcrossTaps {
 public:
  static HWY_FLATTEN void run(const PoolTile& given) {
    const PoolTile tile = given;  // Vector stores may alias anything but a local copy.
    const PoolAxis& width = tile.axes[2];
    // Channels are innermost, since what places a window costs as much as a small one's taps.
    for_each_output_row<T>(tile, 0, [&](const PlaceIn<T>& row, const WindowRows& rows) HWY_ATTR {
      for (int64_t x = 0; x < std::ssize(width.spans); ++x) {
        const PlaceIn<T> column = at_column(row, width, x);
        const int64_t taps = width.spans[x].count;
        for (int64_t channel = 0; channel < tile.channels; ++channel) {
          reduce(at_channel(column, tile.channel_strides, channel), rows, taps, tile);
        }
      }
    });
  }

 private:
  /// The lanes from `count` on hold the identity.
  static HWY_INLINE Vector load_last(const T* from, int64_t count) {
    const auto used = static_cast<std::size_t>(count);
    if constexpr (NarrowFloat<T>) {
      return hn::IfThenElse(hn::FirstN(Floats(), used), load(from, count),
                            floats(Reduction::identity));
    } else {
      return hn::LoadNOr(floats(Reduction::identity), Floats(), from, used);
    }
  }

  static HWY_INLINE void reduce(const PlaceIn<T>& place, const WindowRows& rows, int64_t width_taps,
                                const PoolTile& tile) {
    const Vector identity = floats(Reduction::identity);
    // Two reductions take turns, to hide latency.
    Vector even = identity;
    Vector odd = identity;
    Vector even_note = Reduction::first_note(ints(place.position));
    Vector odd_note = even_note;
    RestTimer<Reduction> timer;
    const auto rest_if_due = [&]() HWY_ATTR {
      if (timer.due()) [[unlikely]] {
        Reduction::rest(even, even_note);
        Reduction::rest(odd, odd_note);
      }
    };

    rows.for_each(place.source, place.position, [&](const T* row, int64_t position) HWY_ATTR {
      const auto at = [&](int64_t tap)
                          HWY_ATTR { return hn::Add(hn::Iota(Ints(), 0), ints(position + tap)); };
      int64_t tap = 0;
      for (; tap + 2 * lanes <= width_taps; tap += 2 * lanes) {
        Reduction::take(even, even_note, load(row + tap), at(tap));
        Reduction::take(odd, odd_note, load(row + tap + lanes), at(tap + lanes));
        rest_if_due();
      }
      if (tap == width_taps) return;
      if (tap + lanes < width_taps) {
        Reduction::take(even, even_note, load(row + tap), at(tap));
        tap += lanes;
      }
      Reduction::take(odd, odd_note, load_last(row + tap, width_taps - tap), at(tap));
      rest_if_due();
    });

    even = Reduction::total(even, even_note);
    Reduction::merge(even, even_note, Reduction::total(odd, odd_note), as_positions(odd_note));
    Reduction::across_lanes(even, even_note);
    const float total = hn::GetLane(even);
    const float result = Reduction::divides ? total / place.divisor : total;
    if constexpr (NarrowFloat<T>) {
      *place.destination = T::from_float(result);
    } else {
      *place.destination = result;
    }
    if constexpr (Reduction::indexed) {
      tile.indices[place.index_offset] = hn::GetLane(as_positions(even_note));
    }
  }
};

}  // namespace ranvier::kernels::HWY_NAMESPACE::pool
HWY_AFTER_NAMESPACE();

#endif
