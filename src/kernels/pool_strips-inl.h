// How pooling kernels put an output of one row in each lane.
//
// A strip is a run of outputs whose windows lie within two vectors of a source row. Each tap along
// the width is then one permutation of those two, whatever the stride, dilation or padding.

#if defined(RANVIER_KERNELS_POOL_STRIPS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef RANVIER_KERNELS_POOL_STRIPS_INL_H
#undef RANVIER_KERNELS_POOL_STRIPS_INL_H
#else
#define RANVIER_KERNELS_POOL_STRIPS_INL_H
#endif

#include <algorithm>

#include "kernels/pool_reductions-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ranvier::kernels::HWY_NAMESPACE::pool {

struct Strip {
  // For each lane:
  alignas(64) std::int32_t start[lanes];  ///< Its first tap's lane in the two vectors.
  std::int32_t last[lanes];               ///< The same for its last tap.
  std::int32_t taps[lanes];
  std::int32_t column[lanes];  ///< Of its first tap.
  float weight[lanes];

  int64_t source_offset;
  int64_t first_output;
  int64_t stored_lanes;
  int64_t most_taps;
};

/// Cuts a row of a tile's outputs into strips. A column has `pixel_size` outputs side by side.
class StripCutter {
 public:
  StripCutter(const PoolAxis& width, int64_t pixel_size)
      : width_(width), pixel_size_(pixel_size), outputs_(std::ssize(width.spans) * pixel_size) {}

  int64_t row_length() const {
    return (width_.source_size - 1) * width_.strides.source + pixel_size_;
  }
  bool done() const { return output_ == outputs_; }

  HWY_NOINLINE void cut(Strip& strip) {
    const int64_t tap_stride = width_.dilation * width_.strides.source;
    strip = {};
    strip.first_output = output_;
    std::fill_n(strip.weight, lanes, 1.0F);

    int64_t starts[lanes];
    int64_t low = row_length() - HWY_MIN(row_length(), 2 * lanes);  // The loads end in the row.
    int64_t high = 0;
    int64_t lane = 0;
    for (; lane < lanes && !done(); ++lane, advance()) {
      const PoolSpan& span = width_.spans[column_];
      const int64_t start = span.first * width_.strides.source + channel_;
      high = HWY_MAX(high, start + (span.count - 1) * tap_stride);
      if (high - HWY_MIN(low, start) >= 2 * lanes) break;
      low = HWY_MIN(low, start);
      starts[lane] = start;
      strip.taps[lane] = static_cast<std::int32_t>(span.count);
      strip.column[lane] = static_cast<std::int32_t>(span.first);
      strip.weight[lane] = span.weight;
      strip.most_taps = HWY_MAX(strip.most_taps, span.count);
    }
    for (int64_t i = 0; i < lane; ++i) {
      strip.start[i] = static_cast<std::int32_t>(starts[i] - low);
      strip.last[i] = static_cast<std::int32_t>(strip.start[i] + (strip.taps[i] - 1) * tap_stride);
    }
    strip.source_offset = low;
    // A whole store is cheaper, and later strips overwrite its excess.
    strip.stored_lanes = HWY_MIN(lanes, outputs_ - strip.first_output);
  }

 private:
  void advance() {
    ++output_;
    if (++channel_ == pixel_size_) {
      channel_ = 0;
      ++column_;
    }
  }

  const PoolAxis& width_;
  int64_t pixel_size_;
  int64_t outputs_;
  int64_t output_ = 0;
  int64_t column_ = 0;
  int64_t channel_ = 0;
};

struct Strips {
  std::span<const Strip> strips;
  int64_t row_length;
};

/// Loads a strip's two vectors. If a row is `Short` of that, it reads nothing beyond.
template <bool Short>
class StripLoader {
 public:
  explicit StripLoader(int64_t row_length)
      : low_lanes_(HWY_MIN(row_length, lanes)), high_lanes_(row_length - low_lanes_) {}

  HWY_INLINE Vector low(const auto* row) const { return Short ? load(row, low_lanes_) : load(row); }
  HWY_INLINE Vector high(const auto* row) const {
    return Short ? load(row + low_lanes_, high_lanes_) : load(row + lanes);
  }

 private:
  int64_t low_lanes_;
  int64_t high_lanes_;
};

HWY_INLINE Vector look_up(Vector low, Vector high, Positions lane) {
  return hn::TwoTablesLookupLanes(Floats(), low, high, hn::IndicesFromVec(Floats(), lane));
}

/// Calls `Kernel::sweep<Short>(tile, planes, strips)` for each batch of a tile's strips.
template <class Kernel>
void sweep_strips(const PoolTile& tile, int64_t planes, int64_t pixel_size) {
  StripCutter cutter(tile.axes[2], pixel_size);
  const int64_t length = cutter.row_length();
  auto sweep = Kernel::template sweep<false>;
  if (length < 2 * lanes) sweep = Kernel::template sweep<true>;
  Strip strips[32];
  while (!cutter.done()) {
    std::size_t count = 0;
    while (count < std::size(strips) && !cutter.done()) cutter.cut(strips[count++]);
    sweep(tile, planes, {{strips, count}, length});
  }
}

}  // namespace ranvier::kernels::HWY_NAMESPACE::pool
HWY_AFTER_NAMESPACE();

#endif
