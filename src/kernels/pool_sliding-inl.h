// Pooling with a small window whose height and stride are known when compiling.
//
// A vector of outputs slides down a band of rows. Each source row is reduced along the width once,
// and stays in a register for every window that holds it: 8 operations for a 5x5 window, not 24.

#if defined(RANVIER_KERNELS_POOL_SLIDING_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef RANVIER_KERNELS_POOL_SLIDING_INL_H
#undef RANVIER_KERNELS_POOL_SLIDING_INL_H
#else
#define RANVIER_KERNELS_POOL_SLIDING_INL_H
#endif

#include <algorithm>
#include <cstdlib>

#include "kernels/pool_reductions-inl.h"
#include "kernels/pool_strips-inl.h"
#include "kernels/pool_unrolled-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ranvier::kernels::HWY_NAMESPACE::pool {

template <class Reduction, int Size, int Stride>
class Sliding {
  static_assert(!Reduction::indexed && Stride <= 2);

 public:
  static void run_channels(const PoolTile& tile) {
    if (tile.channels < lanes) {
      Unrolled<Reduction>::run(tile);
      return;
    }
    slide_channels(tile);
  }
  static void run_columns(const PoolTile& tile) { sweep_strips<Sliding>(tile, tile.channels, 1); }
  static void run_pixels(const PoolTile& tile) { sweep_strips<Sliding>(tile, 1, tile.channels); }

  template <bool Short>
  static HWY_FLATTEN void sweep(const PoolTile& tile, int64_t planes, const Strips& strips) {
    const StripLoader<Short> loader(strips.row_length);
    const int64_t tap_stride = tile.axes[2].dilation * tile.axes[2].strides.source;
    for_each_band(tile, planes, [&](const Band& band) HWY_ATTR {
      for (const Strip& strip : strips.strips) {
        const Positions start = hn::Load(Ints(), strip.start);
        const Positions taps = hn::Load(Ints(), strip.taps);
        const Positions last = hn::Load(Ints(), strip.last);
        const auto reduce_row = [&](const float* row) HWY_ATTR {
          const Vector low = loader.low(row);
          const Vector high = loader.high(row);
          return reduce_taps(taps, [&](int64_t tap) HWY_ATTR {
            return look_up(low, high, hn::Min(hn::Add(start, ints(tap * tap_stride)), last));
          });
        };
        slide(band, strip.source_offset, strip.first_output, strip.stored_lanes,
              hn::Load(Floats(), strip.weight), reduce_row);
      }
    });
  }

 private:
  /// Some rows of outputs in one slice of one plane.
  struct Band {
    const float* source;  ///< The origin of the windows' first slice.
    int64_t slices;
    int64_t slice_stride;
    int64_t first_row;  ///< Negative in the padding.
    int64_t source_rows;
    int64_t source_stride;
    float* destination;
    int64_t destination_stride;
    std::span<const PoolSpan> rows;
    float weight;
  };

  static HWY_FLATTEN void slide_channels(const PoolTile& tile) {
    const PoolAxis width = tile.axes[2];
    const int64_t tap_stride = width.dilation * width.strides.source;
    const int64_t channels = tile.channels;
    for_each_band(tile, 1, [&](const Band& band) HWY_ATTR {
      for (int64_t x = 0; x < std::ssize(width.spans); ++x) {
        const PoolSpan span = width.spans[x];
        const auto reduce_row = [&](const float* row) HWY_ATTR {
          return reduce_taps(ints(span.count), [&](int64_t tap) HWY_ATTR {
            return load(row + HWY_MIN(tap, span.count - 1) * tap_stride);
          });
        };
        cover<lanes>(channels, [&](int64_t channel) HWY_ATTR {
          slide(band, span.first * width.strides.source + channel,
                x * width.strides.destination + channel, lanes, floats(span.weight), reduce_row);
        });
      }
    });
  }

  static HWY_INLINE void for_each_band(const PoolTile& tile, int64_t planes, auto&& visit) {
    const PoolAxis& depth = tile.axes[0];
    const PoolAxis height = tile.axes[1];
    // A band's rows stay in cache for the next vector. Each band reduces again the rows that it
    // shares with the last, so it has at least several times as many.
    constexpr int64_t band_floats = 1 << 14;
    constexpr int64_t fewest_rows = Stride == 1 ? 8 : 3;
    const int64_t row_floats = Stride * std::abs(height.strides.source) + 1;
    const int64_t band_rows = HWY_MAX(band_floats / row_floats, fewest_rows);
    const int64_t rows = std::ssize(height.spans);
    for (int64_t plane = 0; plane < planes; ++plane) {
      for (int64_t z = 0; z < std::ssize(depth.spans); ++z) {
        const PoolSpan& slices = depth.spans[z];
        const float* source = static_cast<const float*>(tile.source) +
                              plane * tile.channel_strides.source +
                              slices.first * depth.strides.source;
        float* destination = static_cast<float*>(tile.destination) +
                             plane * tile.channel_strides.destination +
                             z * depth.strides.destination;
        for (int64_t y = 0; y < rows; y += band_rows) {
          visit(Band{source, slices.count, depth.dilation * depth.strides.source,
                     height.start + y * Stride, height.source_size, height.strides.source,
                     destination + y * height.strides.destination, height.strides.destination,
                     height.spans.subspan(y, HWY_MIN(band_rows, rows - y)), slices.weight});
        }
      }
    }
  }

  /// Reduces `tap(0)` to `tap(Size - 1)`. From `count` on they repeat the last real one, which only
  /// a sum has to leave out.
  static HWY_INLINE Vector reduce_taps(Positions count, const auto& tap) {
    return combine_taps<Reduction, Size>([&](int i) HWY_ATTR {
      if (!Reduction::divides || i == 0) return tap(i);
      return hn::IfThenElseZero(hn::RebindMask(Floats(), hn::Lt(ints(i), count)), tap(i));
    });
  }

  static HWY_INLINE void slide(const Band band, int64_t source_offset, int64_t destination_offset,
                               int64_t stored_lanes, Vector weight, auto&& reduce_row) {
    Vector rows[Size];  // The last ones, oldest first.
    unrolled<Size>([&](int i) HWY_ATTR { rows[i] = floats(Reduction::identity); });
    int64_t y = band.first_row;
    int64_t offset = source_offset + y * band.source_stride;
    const auto reduce_slices = [&](const float* row) HWY_ATTR {
      Vector total = reduce_row(row);
      for (int64_t z = 1; HWY_UNLIKELY(z < band.slices); ++z) {
        total = Reduction::combine(total, reduce_row(row + z * band.slice_stride));
      }
      return total;
    };
    const auto push = [&]() HWY_ATTR {
      unrolled<Size - 1>([&](int i) HWY_ATTR { rows[i] = rows[i + 1]; });
      const bool inside =
          static_cast<std::uint64_t>(y) < static_cast<std::uint64_t>(band.source_rows);
      rows[Size - 1] =
          HWY_LIKELY(inside) ? reduce_slices(band.source + offset) : floats(Reduction::identity);
      ++y;
      offset += band.source_stride;
    };

    weight = hn::Mul(weight, floats(band.weight));
    HWY_UNROLL(1)
    for (int i = 0; i < Size - Stride; ++i) push();
    for (const PoolSpan& span : band.rows) {
      push();
      if constexpr (Stride == 2) push();
      Vector total = combine_taps<Reduction, Size>([&](int i) HWY_ATTR { return rows[i]; });
      if constexpr (Reduction::divides)
        total = hn::Div(total, hn::Mul(weight, floats(span.weight)));

      store_outputs<false>(Floats(), total, band.destination + destination_offset, 1, stored_lanes);
      destination_offset += band.destination_stride;
    }
  }
};

}  // namespace ranvier::kernels::HWY_NAMESPACE::pool
HWY_AFTER_NAMESPACE();

#endif
