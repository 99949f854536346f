// Pooling with a channel in each lane.

#if defined(RANVIER_KERNELS_POOL_CHANNELS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef RANVIER_KERNELS_POOL_CHANNELS_INL_H
#undef RANVIER_KERNELS_POOL_CHANNELS_INL_H
#else
#define RANVIER_KERNELS_POOL_CHANNELS_INL_H
#endif

#include "kernels/pool_reductions-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ranvier::kernels::HWY_NAMESPACE::pool {

enum class Access : std::uint8_t { whole, partial, strided };

/// Vectors that are reduced together, to hide latency and share the loops over the window.
inline constexpr int group_size = 4;

/// Only float32 channels may be apart.
template <class Reduction, class T = float>
class AcrossChannels {
  using Place = PlaceIn<T>;
  static constexpr bool narrow = NarrowFloat<T>;

 public:
  static void run(const PoolTile& given) {
    const PoolTile tile = given;  // Vector stores may alias anything but a local copy.
    const bool strided =
        !narrow && (tile.channel_strides.source != 1 || apart<Reduction>(tile.channel_strides));
    const int64_t grouped = strided ? 0 : tile.channels - tile.channels % (group_size * lanes);

    for_each_output_row<T>(tile, 0, [&](const Place& row, const WindowRows& rows) HWY_ATTR {
      if (grouped != 0) group_channels(tile, row, rows, grouped);
      for (int64_t channel = grouped; channel < tile.channels; channel += lanes) {
        const Place place = at_channel(row, tile.channel_strides, channel);
        const int64_t count = HWY_MIN(lanes, tile.channels - channel);
        if (strided) {
          if constexpr (!narrow) group_columns<Access::strided>(tile, place, rows, count);
        } else if (count == lanes) {
          group_columns<Access::whole>(tile, place, rows, count);
        } else {
          group_columns<Access::partial>(tile, place, rows, count);
        }
      }
    });
  }

 private:
  static HWY_NOINLINE HWY_FLATTEN void group_channels(const PoolTile& HWY_RESTRICT tile,
                                                      const Place row, const WindowRows rows,
                                                      int64_t channels) {
    const PoolAxis width = tile.axes[2];
    for (int64_t x = 0; x < std::ssize(width.spans); ++x) {
      const Place column = at_column(row, width, x);
      const int64_t taps = width.spans[x].count;
      const PoolStrides step{lanes, lanes, lanes};
      for (int64_t channel = 0; channel < channels; channel += group_size * lanes) {
        reduce<group_size, Access::whole>(tile, at_channel(column, {1, 1, 1}, channel), rows, taps,
                                          step, 0, lanes);
      }
    }
  }

  /// Whether these windows differ only by equal shifts.
  static HWY_INLINE bool form_a_group(const PoolSpan* spans) {
    const int64_t shift = spans[1].first - spans[0].first;
    for (int i = 1; i < group_size; ++i) {
      if (!alike(spans[i - 1], spans[i], shift)) return false;
    }
    return true;
  }

  template <Access How>
  static HWY_NOINLINE HWY_FLATTEN void group_columns(const PoolTile& HWY_RESTRICT tile,
                                                     const Place row, const WindowRows rows,
                                                     int64_t channels) {
    const PoolAxis width = tile.axes[2];
    const int64_t columns = std::ssize(width.spans);
    for (int64_t x = 0; x < columns;) {
      const PoolSpan* spans = &width.spans[x];
      if (How != Access::strided && x + group_size <= columns && form_a_group(spans)) {
        const int64_t shift = spans[1].first - spans[0].first;
        const PoolStrides step{shift * width.strides.source, width.strides.destination,
                               width.strides.indices};
        reduce<group_size, How>(tile, at_column(row, width, x), rows, spans->count, step, shift,
                                channels);
        x += group_size;
      } else {
        reduce<1, How>(tile, at_column(row, width, x), rows, spans->count, {}, 0, channels);
        ++x;
      }
    }
  }

  template <Access How>
  static HWY_INLINE Vector load_channels(const T* from, int64_t stride, int64_t count) {
    if constexpr (How == Access::strided) {
      if (stride != 1) return gather(from, stride, count);
    }
    return How == Access::whole ? load(from) : load(from, count);
  }

  static HWY_INLINE Vector gather(const float* from, int64_t stride, int64_t count) {
    const Positions lane = hn::Min(hn::Iota(Ints(), 0), ints(count - 1));
    const int64_t lowest = HWY_MIN((count - 1) * stride, 0);  // Highway takes no negative index.
    return hn::GatherIndex(Floats(), from + lowest,
                           hn::Sub(hn::Mul(lane, ints(stride)), ints(lowest)));
  }

  /// Reduces `Count` vectors, each `step` on from the last, and `shift` in the plane.
  template <int Count, Access How>
  static HWY_INLINE void reduce(const PoolTile& tile, const Place& place, const WindowRows& rows,
                                int64_t width_taps, const PoolStrides& step, int64_t shift,
                                int64_t channels) {
    const int64_t dilation = tile.axes[2].dilation;
    const int64_t tap_stride = dilation * tile.axes[2].strides.source;
    const PoolStrides& strides = tile.channel_strides;

    // Notes count from the first vector's window, so one position serves them all.
    Vector values[Count];
    Vector notes[Count];
    unrolled<Count>([&](int i) HWY_ATTR {
      values[i] = floats(Reduction::identity);
      notes[i] = Reduction::first_note(ints(place.position));
    });
    RestTimer<Reduction> timer;
    rows.for_each(place.source, place.position, [&](const T* row, int64_t position) HWY_ATTR {
      int64_t tap = 0;
      do {
        unrolled<Count>([&](int i) HWY_ATTR {
          const Vector x = load_channels<How>(row + tap * tap_stride + i * step.source,
                                              strides.source, channels);
          Reduction::take(values[i], notes[i], x, ints(position + tap * dilation));
        });
        if (timer.due()) [[unlikely]] {
          unrolled<Count>([&](int i) HWY_ATTR { Reduction::rest(values[i], notes[i]); });
        }
      } while (++tap != width_taps);
    });
    unrolled<Count>([&](int i) HWY_ATTR {
      finish<Reduction, How == Access::strided>(
          Reduction::total(values[i], notes[i]),
          as_note(hn::Add(as_positions(notes[i]), ints(i * shift))), floats(place.divisor),
          place.destination + i * step.destination, tile.indices,
          place.index_offset + i * step.indices, strides, How == Access::whole ? lanes : channels);
    });
  }
};

}  // namespace ranvier::kernels::HWY_NAMESPACE::pool
HWY_AFTER_NAMESPACE();

#endif
