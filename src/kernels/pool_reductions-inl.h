// What the pooling kernels share: the three reductions, the walk over a window, and the stores.

#if defined(RANVIER_KERNELS_POOL_REDUCTIONS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef RANVIER_KERNELS_POOL_REDUCTIONS_INL_H
#undef RANVIER_KERNELS_POOL_REDUCTIONS_INL_H
#else
#define RANVIER_KERNELS_POOL_REDUCTIONS_INL_H
#endif

#include <hwy/highway.h>

#include <cstddef>
#include <cstdint>
#include <limits>

#include "kernels/pool.h"
#include "kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ranvier::kernels::HWY_NAMESPACE::pool {

using std::int64_t;

inline constexpr int64_t lanes = hn::MaxLanes(Floats());
using Ints = hn::RebindToSigned<Floats>;
using Positions = hn::Vec<Ints>;

HWY_INLINE Vector floats(float value) { return hn::Set(Floats(), value); }
HWY_INLINE Positions ints(int64_t value) {
  return hn::Set(Ints(), static_cast<std::int32_t>(value));
}
HWY_INLINE Vector as_note(Positions positions) { return hn::BitCast(Floats(), positions); }
HWY_INLINE Positions as_positions(Vector note) { return hn::BitCast(Ints(), note); }

// A reduction's state is two vectors: a value, and a note whose meaning is the reduction's own.
//
//   first_note(positions)    The note that goes with the value `identity`.
//   combine(value, x...)     For two or three taps, where the note is not needed.
//   take(state, x, at)       Adds taps that come after all earlier ones.
//   merge(state, x, at)      Adds taps in any order.
//   rest(state)              Called between runs of `taps_between_rests` taps.
//   total(state)             The reduction so far.
//   across_lanes(total, note)  Reduces the lanes into the first.

inline constexpr int taps_between_rests = 32;

/// The value is a short sum. The note is the sum of all before it.
struct Average {
  static constexpr float identity = 0;
  static constexpr bool divides = true;
  static constexpr bool indexed = false;

  static HWY_INLINE Vector first_note(Positions /*at*/) { return floats(0); }
  static HWY_INLINE Vector combine(Vector value, Vector x) { return hn::Add(value, x); }
  static HWY_INLINE Vector combine(Vector value, Vector x, Vector y) {
    return hn::Add(value, hn::Add(x, y));
  }
  static HWY_INLINE void take(Vector& value, Vector& /*note*/, Vector x, Positions /*at*/) {
    value = combine(value, x);
  }
  static HWY_INLINE void merge(Vector& value, Vector& note, Vector x, Positions at) {
    take(value, note, x, at);
  }
  /// What the long sum rounds away starts the next short one, so error does not grow with length.
  static HWY_INLINE void rest(Vector& value, Vector& note) {
    const Vector sum = hn::Add(note, value);
    value = hn::IfThenElseZero(hn::IsFinite(sum), hn::Sub(value, hn::Sub(sum, note)));
    note = sum;
  }
  static HWY_INLINE Vector total(Vector value, Vector note) { return hn::Add(value, note); }
  static HWY_INLINE void across_lanes(Vector& value, Vector& /*note*/) {
    value = hn::SumOfLanes(Floats(), value);
  }
};

struct Max {
  static constexpr float identity = -std::numeric_limits<float>::infinity();
  static constexpr bool divides = false;
  static constexpr bool indexed = false;

  static HWY_INLINE Vector first_note(Positions at) { return as_note(at); }
  static HWY_INLINE Vector combine(Vector value, Vector x) {
#if HWY_ARCH_X86  // Its maximum keeps the second operand when either is NaN.
    const Vector larger = hn::Max(x, value);
    return HWY_TARGET <= HWY_AVX3 ? hn::IfThenElse(hn::Eq(x, x), larger, x)
                                  : hn::Or(larger, hn::VecFromMask(Floats(), hn::IsNaN(x)));
#else
    return hn::IfThenElse(replaces(x, value), x, value);
#endif
  }
  static HWY_INLINE Vector combine(Vector value, Vector x, Vector y) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3  // One comparison looks for NaN in both.
    return Vector{_mm512_mask_max_ps(floats(std::numeric_limits<float>::quiet_NaN()).raw,
                                     _mm512_cmp_ps_mask(x.raw, y.raw, _CMP_ORD_Q),
                                     hn::Max(x, y).raw, value.raw)};
#elif HWY_ARCH_X86
    return hn::Or(hn::Max(hn::Max(x, y), value), hn::VecFromMask(Floats(), hn::IsEitherNaN(x, y)));
#else
    return combine(value, combine(x, y));
#endif
  }
  static HWY_INLINE void take(Vector& value, Vector& /*note*/, Vector x, Positions /*at*/) {
    value = combine(value, x);
  }
  static HWY_INLINE void merge(Vector& value, Vector& note, Vector x, Positions at) {
    take(value, note, x, at);
  }
  static HWY_INLINE void rest(Vector& /*value*/, Vector& /*note*/) {}
  static HWY_INLINE Vector total(Vector value, Vector /*note*/) { return value; }
  static HWY_INLINE void across_lanes(Vector& value, Vector& /*note*/) {
    value = hn::AllFalse(Floats(), hn::IsNaN(value))
                ? hn::MaxOfLanes(Floats(), value)
                : floats(std::numeric_limits<float>::quiet_NaN());
  }

  static HWY_INLINE hn::Mask<Floats> replaces(Vector x, Vector value) {
    return hn::Or(hn::Gt(x, value), hn::IsNaN(x));
  }
};

/// The note is the value's position.
struct MaxWithIndex : Max {
  static constexpr bool indexed = true;

  static HWY_INLINE void take(Vector& value, Vector& note, Vector x, Positions at) {
    replace(replaces(x, value), value, note, x, at);
  }
  static HWY_INLINE void merge(Vector& value, Vector& note, Vector x, Positions at) {
    const auto earlier = hn::RebindMask(Floats(), hn::Lt(at, as_positions(note)));
    const auto stays = hn::And(earlier, hn::IsNaN(value));
    const auto wins_tie = hn::And(earlier, hn::Eq(x, value));
    replace(hn::Or(hn::AndNot(stays, replaces(x, value)), wins_tie), value, note, x, at);
  }
  static HWY_INLINE void across_lanes(Vector& value, Vector& note) {
    const Vector each = value;
    Max::across_lanes(value, note);
    const auto nan = hn::RebindMask(Ints(), hn::IsNaN(each));
    const auto best = hn::RebindMask(Ints(), hn::Eq(each, value));
    const Positions at = as_positions(note);
    note = as_note(hn::AllFalse(Ints(), nan)
                       ? hn::MinOfLanes(Ints(), hn::IfThenElse(best, at, ints(INT32_MAX)))
                       : hn::MaxOfLanes(Ints(), hn::IfThenElseZero(nan, at)));
  }

 private:
  static HWY_INLINE void replace(hn::Mask<Floats> where, Vector& value, Vector& note, Vector x,
                                 Positions at) {
    value = hn::IfThenElse(where, x, value);
    note = hn::IfThenElse(where, as_note(at), note);
  }
};

/// Combines `tap(0)` to `tap(Count - 1)`.
template <class Reduction, int Count>
HWY_INLINE Vector combine_taps(const auto& tap) {
  if constexpr (Count == 1) {
    return tap(0);
  } else if constexpr (Count == 2) {
    return Reduction::combine(tap(0), tap(1));
  } else {
    return Reduction::combine(combine_taps<Reduction, Count - 2>(tap), tap(Count - 2),
                              tap(Count - 1));
  }
}

/// Whether `next` is the window `span`, moved on by `shift`.
HWY_INLINE bool alike(const PoolSpan& span, const PoolSpan& next, int64_t shift) {
  return next.first == span.first + shift && next.count == span.count && next.weight == span.weight;
}

/// Where an output is, and where its window starts.
template <class T>
struct PlaceIn {
  const T* source;
  int64_t position;  ///< Of `source` in its plane.
  T* destination;
  int64_t index_offset;  ///< From the tile's `indices`, which may be null.
  float divisor;
};

using Place = PlaceIn<float>;

/// The distance from one tap to the next along an axis.
struct TapStep {
  int64_t source;
  int64_t position;
};

/// The depth and height of the windows of one row of outputs.
struct WindowRows {
  int64_t depth;
  int64_t height;
  TapStep depth_step;
  TapStep height_step;

  /// Calls `visit(source, position)` for each of those rows in order.
  HWY_INLINE void for_each(const auto* source, int64_t position, auto&& visit) const {
    int64_t slice = 0;
    do {
      int64_t offset = slice * depth_step.source;
      int64_t at = position + slice * depth_step.position;
      int64_t left = height;
      do {
        visit(source + offset, at);
        offset += height_step.source;
        at += height_step.position;
      } while (--left != 0);
    } while (++slice != depth);
  }
};

/// Calls `visit(place, rows)` for each row of outputs of one channel. The place is at column zero.
template <class T = float>
HWY_INLINE void for_each_output_row(const PoolTile& tile, int64_t channel, auto&& visit) {
  const auto& [depth, height, width] = tile.axes;
  const int64_t row_size = width.source_size;
  const int64_t slice_size = height.source_size * row_size;
  const TapStep depth_step{depth.dilation * depth.strides.source, depth.dilation * slice_size};
  const TapStep height_step{height.dilation * height.strides.source, height.dilation * row_size};

  for (int64_t z = 0; z < std::ssize(depth.spans); ++z) {
    const PoolSpan& slices = depth.spans[z];
    const T* source = static_cast<const T*>(tile.source) + channel * tile.channel_strides.source +
                      slices.first * depth.strides.source;
    int64_t destination =
        channel * tile.channel_strides.destination + z * depth.strides.destination;
    int64_t index = channel * tile.channel_strides.indices + z * depth.strides.indices;
    for (const PoolSpan& rows : height.spans) {
      visit(PlaceIn<T>{source + rows.first * height.strides.source,
                       slices.first * slice_size + rows.first * row_size,
                       static_cast<T*>(tile.destination) + destination, index,
                       slices.weight * rows.weight},
            WindowRows{slices.count, rows.count, depth_step, height_step});
      destination += height.strides.destination;
      index += height.strides.indices;
    }
  }
}

/// The place of output `x` in the row at `row`.
template <class T>
HWY_INLINE PlaceIn<T> at_column(const PlaceIn<T>& row, const PoolAxis& width, int64_t x) {
  const PoolSpan& span = width.spans[x];
  return {row.source + span.first * width.strides.source, row.position + span.first,
          row.destination + x * width.strides.destination,
          row.index_offset + x * width.strides.indices, row.divisor * span.weight};
}

template <class T>
HWY_INLINE PlaceIn<T> at_channel(PlaceIn<T> place, const PoolStrides& strides, int64_t channel) {
  place.source += channel * strides.source;
  place.destination += channel * strides.destination;
  place.index_offset += channel * strides.indices;
  return place;
}

template <class D>
HWY_NOINLINE void store_apart(hn::Vec<D> vector, hn::TFromD<D>* to, int64_t stride, int64_t count) {
  hn::TFromD<D> values[lanes];
  hn::StoreU(vector, D(), values);
  for (int64_t lane = 0; lane < count; ++lane) to[lane * stride] = values[lane];
}

/// Stores the first `count` lanes. Only `Strided` code looks at the stride.
template <bool Strided, class D>
HWY_INLINE void store_outputs(D d, hn::Vec<D> vector, hn::TFromD<D>* to, int64_t stride,
                              int64_t count) {
  if (Strided && stride != 1) {
    store_apart<D>(vector, to, stride, count);
  } else if (count == static_cast<int64_t>(hn::Lanes(d))) {
    hn::StoreU(vector, d, to);
  } else {
    store_lanes(vector, d, to, count);
  }
}

template <bool Strided>
HWY_INLINE void store_indices(Vector note, int64_t* to, int64_t stride, int64_t count) {
  const hn::Repartition<int64_t, Ints> wide;
  const int64_t half = lanes / 2;
  const Positions positions = as_positions(note);
  store_outputs<Strided>(wide, hn::PromoteLowerTo(wide, positions), to, stride,
                         HWY_MIN(count, half));
  if (count > half) {
    store_outputs<Strided>(wide, hn::PromoteUpperTo(wide, positions), to + half * stride, stride,
                           count - half);
  }
}

/// Whether outputs that are `strides` apart need `Strided` stores.
template <class Reduction>
HWY_INLINE bool apart(const PoolStrides& strides) {
  return strides.destination != 1 || (Reduction::indexed && strides.indices != 1);
}

/// Writes `count` outputs that are `strides` apart.
template <class Reduction, bool Strided>
HWY_INLINE void finish(Vector total, Vector note, Vector divisor, float* destination,
                       int64_t* indices, int64_t index_offset, const PoolStrides& strides,
                       int64_t count) {
  if constexpr (Reduction::divides) total = hn::Div(total, divisor);
  store_outputs<Strided>(Floats(), total, destination, strides.destination, count);
  if constexpr (Reduction::indexed) {
    store_indices<Strided>(note, indices + index_offset, Strided ? strides.indices : 1, count);
  }
}

/// Writes the outputs for `total`, side by side. A maximum is one of its taps, so it needs no
/// rounding.
template <class Reduction, class T>
HWY_INLINE void store_result(Vector total, Vector divisor, T* to, auto count) {
  if constexpr (Reduction::divides) {
    store(hn::Div(total, divisor), to, count);
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    store_truncated(total, to, count);
  } else {
    store(total, to, count);
  }
}

/// `finish`, for 16-bit maxima that lie side by side, as their indices do.
template <class Reduction, bool Strided>
HWY_INLINE void finish(Vector total, Vector note, Vector divisor, NarrowFloat auto* destination,
                       int64_t* indices, int64_t index_offset, const PoolStrides& /*strides*/,
                       int64_t count) {
  static_assert(Reduction::indexed && !Strided);
  if (count == lanes) {
    store_result<Reduction>(total, divisor, destination, Whole{});
  } else {
    store_result<Reduction>(total, divisor, destination, count);
  }
  store_indices<false>(note, indices + index_offset, 1, count);
}

/// Counts taps, to tell when a reduction is due a rest.
template <class Reduction>
class RestTimer {
 public:
  HWY_INLINE bool due() { return Reduction::divides && ++taps_ % taps_between_rests == 0; }

 private:
  unsigned taps_ = 0;
};

}  // namespace ranvier::kernels::HWY_NAMESPACE::pool
HWY_AFTER_NAMESPACE();

#endif
