// Pooling of wide windows with a channel in each lane.
//
// A row of the window is cut into a few streams, each of which is read in the order of memory, and
// each channel's state stays in L1. With the state in registers, each group of channels would make
// its own strided pass, which prefetchers follow less well.

#if defined(RANVIER_KERNELS_POOL_STREAMING_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef RANVIER_KERNELS_POOL_STREAMING_INL_H
#undef RANVIER_KERNELS_POOL_STREAMING_INL_H
#else
#define RANVIER_KERNELS_POOL_STREAMING_INL_H
#endif

#include <type_traits>

#include "kernels/pool_reductions-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ranvier::kernels::HWY_NAMESPACE::pool {

template <class Reduction, class T = float>
class Streaming {
  static_assert(!Reduction::indexed);

 public:
  static HWY_FLATTEN void run(const PoolTile& HWY_RESTRICT tile) {
    const PoolAxis& width = tile.axes[2];
    for_each_output_row<T>(tile, 0, [&](const PlaceIn<T>& row, const WindowRows& rows) HWY_ATTR {
      for (int64_t x = 0; x < std::ssize(width.spans); ++x) {
        for (int64_t channel = 0; channel < tile.channels; channel += most_channels) {
          reduce(at_channel(at_column(row, width, x), {1, 1, 1}, channel), rows,
                 width.spans[x].count, width.dilation * width.strides.source,
                 HWY_MIN(most_channels, tile.channels - channel));
        }
      }
    });
  }

 private:
  static constexpr int64_t most_channels = 2048;

  static HWY_INLINE void reduce(const PlaceIn<T> place, const WindowRows& rows, int64_t taps,
                                int64_t tap_stride, int64_t channels) {
    constexpr int streams = 6;
    Vector values[most_channels / lanes];
    Vector notes[most_channels / lanes];
    for (int64_t i = 0; i * lanes < channels; ++i)
      values[i] = notes[i] = floats(Reduction::identity);

    const int64_t stream_taps = taps / streams;
    const int64_t stream_stride = stream_taps * tap_stride;
    RestTimer<Reduction> timer;
    const auto take = [&](const T* from, auto count) HWY_ATTR {
      const bool rests = timer.due();
      for_each_vector(channels, [&](int64_t channel, auto used) HWY_ATTR {
        const Vector x = combine_taps<Reduction, count>([&](int stream) HWY_ATTR {
          return load(from + channel + stream * stream_stride, used);
        });
        const auto i = static_cast<std::size_t>(channel) / lanes;
        values[i] = Reduction::combine(values[i], x);
        if (rests) Reduction::rest(values[i], notes[i]);
      });
    };
    rows.for_each(place.source, 0, [&](const T* row, int64_t) HWY_ATTR {
      for (int64_t tap = 0; tap < stream_taps; ++tap)
        take(row + tap * tap_stride, std::integral_constant<int, streams>());
      for (int64_t tap = stream_taps * streams; tap < taps; ++tap)
        take(row + tap * tap_stride, std::integral_constant<int, 1>());
    });
    for_each_vector(channels, [&](int64_t channel, auto used) HWY_ATTR {
      const auto i = static_cast<std::size_t>(channel) / lanes;
      store_result<Reduction>(Reduction::total(values[i], notes[i]), floats(place.divisor),
                              place.destination + channel, used);
    });
  }
};

}  // namespace ranvier::kernels::HWY_NAMESPACE::pool
HWY_AFTER_NAMESPACE();

#endif
