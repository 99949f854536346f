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

template <class Reduction>
class AcrossChannels {
 public:
  static void run(const PoolTile& given) {
    const PoolTile tile = given;  // Vector stores may alias anything but a local copy.
    const int64_t lanes = vector_size();
    const bool strided = tile.channel_strides.source != 1 || apart<Reduction>(tile.channel_strides);
    const int64_t grouped = strided ? 0 : tile.channels - tile.channels % (group_size * lanes);

    for_each_output_row(tile, 0, [&](const Place& row, const WindowRows& rows) HWY_ATTR {
      if (grouped != 0) group_channels(tile, row, rows, grouped);
      for (int64_t channel = grouped; channel < tile.channels; channel += lanes) {
        const Place place = at_channel(row, tile.channel_strides, channel);
        const int64_t count = HWY_MIN(lanes, tile.channels - channel);
        if (strided) {
          group_columns<Access::strided>(tile, place, rows, count);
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
    const int64_t lanes = vector_size();
    for (int64_t x = 0; x < std::ssize(width.spans); ++x) {
      const Place column = at_column(row, width, x);
      const int64_t taps = width.spans[x].count;
      const PoolStrides step{lanes, lanes, lanes};
      int64_t channel = 0;
      if constexpr (!Reduction::indexed) {  // Indices would need too many registers.
        for (; channel + 2 * group_size * lanes <= channels; channel += 2 * group_size * lanes) {
          reduce<2 * group_size, Access::whole>(tile, at_channel(column, {1, 1, 1}, channel), rows,
                                                taps, step, 0, lanes);
        }
      }
      for (; channel < channels; channel += group_size * lanes) {
        reduce<group_size, Access::whole>(tile, at_channel(column, {1, 1, 1}, channel), rows, taps,
                                          step, 0, lanes);
      }
    }
  }

  /// Whether these windows differ only by equal shifts.
  static HWY_INLINE bool alike(const PoolSpan* spans) {
    const int64_t shift = spans[1].first - spans[0].first;
    HWY_UNROLL(group_size)
    for (int i = 1; i < group_size; ++i) {
      if (spans[i].count != spans[0].count || spans[i].first != spans[0].first + i * shift ||
          (Reduction::divides && spans[i].weight != spans[0].weight)) {
        return false;
      }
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
      if (How != Access::strided && x + group_size <= columns && alike(spans)) {
        const int64_t shift = spans[1].first - spans[0].first;
        const PoolStrides step{shift * width.strides.source, width.strides.destination,
                               width.strides.indices};
        reduce<group_size, How>(tile, at_column(row, width, x), rows, spans->count, step, shift,
                                channels);
        x += group_size;
      } else if (How != Access::strided && spans->count >= 4 * group_size) {
        const PoolStrides step{width.dilation * width.strides.source};
        reduce<group_size, How, true>(tile, at_column(row, width, x), rows, spans->count, step,
                                      width.dilation, channels);
        ++x;
      } else {
        reduce<1, How>(tile, at_column(row, width, x), rows, spans->count, {}, 0, channels);
        ++x;
      }
    }
  }

  template <Access How>
  static HWY_INLINE Vector load(const float* from, int64_t stride, int64_t count) {
    if (How == Access::whole) return hn::LoadU(Floats(), from);
    if (How == Access::partial || stride == 1) {
      return hn::LoadN(Floats(), from, static_cast<std::size_t>(count));
    }
    const Positions lane = hn::Min(hn::Iota(Ints(), 0), ints(count - 1));
    const int64_t lowest = HWY_MIN((count - 1) * stride, 0);  // Highway takes no negative index.
    return hn::GatherIndex(Floats(), from + lowest,
                           hn::Sub(hn::Mul(lane, ints(stride)), ints(lowest)));
  }

  /// Reduces `Count` vectors, each `step` on from the last, and `shift` in the plane. They are
  /// outputs of their own, unless they take `Turns` at the taps of one.
  template <int Count, Access How, bool Turns = false>
  static HWY_INLINE void reduce(const PoolTile& tile, const Place& place, const WindowRows& rows,
                                int64_t width_taps, const PoolStrides& step, int64_t shift,
                                int64_t channels) {
    const int64_t dilation = tile.axes[2].dilation;
    const int64_t tap_stride = dilation * tile.axes[2].strides.source;
    const PoolStrides& strides = tile.channel_strides;

    // Notes count from the first vector's window, so one position serves them all.
    Vector v0 = floats(Reduction::identity), v1 = v0, v2 = v0, v3 = v0, v4 = v0, v5 = v0, v6 = v0,
           v7 = v0;
    Vector n0 = Reduction::first_note(ints(place.position)), n1 = n0, n2 = n0, n3 = n0, n4 = n0,
           n5 = n0, n6 = n0, n7 = n0;
    const auto each = [&](auto&& visit) HWY_ATTR {
      visit(0, v0, n0);
      if constexpr (Count >= 4) visit(1, v1, n1), visit(2, v2, n2), visit(3, v3, n3);
      if constexpr (Count >= 8)
        visit(4, v4, n4), visit(5, v5, n5), visit(6, v6, n6), visit(7, v7, n7);
    };

    RestTimer<Reduction> timer;
    rows.for_each(place.source, place.position, [&](const float* row, int64_t position) HWY_ATTR {
      constexpr int64_t taps_at_once = Turns ? Count : 1;
      int64_t tap = 0;
      const auto take = [&](int i, Vector& value, Vector& note) HWY_ATTR {
        const Vector x =
            load<How>(row + tap * tap_stride + i * step.source, strides.source, channels);
        Reduction::take(value, note, x, ints(position + tap * dilation));
      };
      do {
        each(take);
        if (timer.due()) [[unlikely]] {
          each([](int, Vector& value, Vector& note) HWY_ATTR { Reduction::rest(value, note); });
        }
        tap += taps_at_once;
      } while (tap + taps_at_once <= width_taps);
      for (; Turns && tap < width_taps; ++tap) take(0, v0, n0);
    });

    const auto write = [&](int i, Vector value, Vector note) HWY_ATTR {
      finish<Reduction, How == Access::strided>(
          value, note, floats(place.divisor), place.destination + i * step.destination,
          tile.indices, place.index_offset + i * step.indices, strides,
          How == Access::whole ? vector_size() : channels);
    };
    each([&](int i, Vector& value, Vector& note) HWY_ATTR {
      value = Reduction::total(value, note);
      const Positions at = hn::Add(as_positions(note), ints(i * shift));
      if (!Turns) write(i, value, as_note(at));
      if (Turns && i != 0) Reduction::merge(v0, n0, value, at);
    });
    if (Turns) write(0, v0, n0);
  }
};

}  // namespace ranvier::kernels::HWY_NAMESPACE::pool
HWY_AFTER_NAMESPACE();

#endif
