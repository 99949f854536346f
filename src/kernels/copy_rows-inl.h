// The copies that go along rows, for targets with a fixed vector length.

#if defined(RANVIER_KERNELS_COPY_ROWS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef RANVIER_KERNELS_COPY_ROWS_INL_H
#undef RANVIER_KERNELS_COPY_ROWS_INL_H
#else
#define RANVIER_KERNELS_COPY_ROWS_INL_H
#endif

#include <cstdint>
#include <type_traits>

#include "kernels/plane.h"
#include "kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ranvier::kernels::HWY_NAMESPACE {

inline constexpr int fixed_lanes = hn::MaxLanes(Floats());

template <int Lanes>
using Exactly = hn::FixedTag<float, Lanes>;

/// The type whose copies move the bits of a T unchanged, signalling NaNs included.
template <class T>
using Carrier = std::conditional_t<NarrowFloat<T>, BFloat16, T>;

template <class From, class To, class V>
HWY_INLINE void store_converted(V value, To* to) {
  if constexpr (std::is_same_v<From, BFloat16> && std::is_same_v<To, BFloat16>) {
    store_truncated(value, to);
  } else {
    store(value, to);
  }
}

template <class To, class From>
HWY_INLINE To convert(From value) {
  if constexpr (std::is_same_v<From, To>) {
    return value;
  } else if constexpr (std::is_same_v<To, float>) {
    return value.to_float();
  } else {
    return To::from_float(to_float(value));
  }
}

/// Calls `body(source row, destination row)`.
template <class From, class To, class Body>
HWY_INLINE void for_each_row(const Plane& plane, const Body& body) {
  const auto* const from = static_cast<const From*>(plane.source);
  auto* const to = static_cast<To*>(plane.destination);
  for (Index row = 0; row < plane.rows; ++row) {
    body(from + row * plane.source_row_stride, to + row * plane.destination_row_stride);
  }
}

/// Calls `body(plane)` for each plane of a stack.
template <class From, class To, class Body>
HWY_INLINE void for_each_plane(const Stack& stack, const Body& body) {
  Plane plane = stack.first;
  for (Index i = 0; i < stack.planes; ++i) {
    plane.source = static_cast<const From*>(stack.first.source) + i * stack.source_plane_stride;
    plane.destination =
        static_cast<To*>(stack.first.destination) + i * stack.destination_plane_stride;
    body(plane);
  }
}

template <class From, class To>
void copy_scattered(const Plane plane) {
  for_each_row<From, To>(plane, [&](const From* from, To* to) HWY_ATTR {
    for (Index column = 0; column < plane.columns; ++column) {
      to[column * plane.destination_column_stride] =
          convert<To>(from[column * plane.source_column_stride]);
    }
  });
}

template <int Count, class From, class To>
HWY_INLINE void copy_piece(const From* from, To* to) {
  if constexpr (Count <= fixed_lanes) {
    store_converted<From>(load<Exactly<Count>>(from), to);
  } else if constexpr (std::is_same_v<To, BFloat16> && !std::is_same_v<From, BFloat16>) {
    // One shuffle narrows two vectors.
    const hn::Repartition<std::uint16_t, Floats> halves;
    const auto rounded = [&](Index at) HWY_ATTR {
      return hn::BitCast(halves, round_to_bfloat16(load(from + at)));
    };
    hn::StoreU(hn::ConcatOdd(halves, rounded(fixed_lanes), rounded(0)), halves, &to->bits);
  } else if constexpr (std::is_same_v<To, BFloat16>) {
    const hn::Repartition<std::uint16_t, Floats> halves;
    hn::StoreU(hn::LoadU(halves, &from->bits), halves, &to->bits);
  } else {
    copy_piece<fixed_lanes>(from, to);
    copy_piece<fixed_lanes>(from + fixed_lanes, to + fixed_lanes);
  }
}

/// Both tensors are contiguous along a row.
template <class From, class To, int Piece = 2 * fixed_lanes>
HWY_NOINLINE HWY_FLATTEN void copy_runs(const Stack& given) {
  if constexpr (Piece > 1) {
    if (given.first.columns < Piece) {
      copy_runs<From, To, Piece / 2>(given);
      return;
    }
  }
  const Stack stack = given;
  const Index columns = stack.first.columns;
  const auto for_each_run = [&](Index plane, const auto& body) HWY_ATTR {
    for_each_row<From, To>(stack.first, [&](const From* from, To* to) HWY_ATTR {
      body(from + plane * stack.source_plane_stride, to + plane * stack.destination_plane_stride);
    });
  };
  Index plane = 0;
  if (columns == Piece) {
    // The blocks of a blocked layout. Rows continue them in the destination, and planes in the
    // source, so taking several planes at once uses whole cache lines of both.
    constexpr int together = 4;
    for (; plane + together <= stack.planes; plane += together) {
      for_each_run(plane, [&](const From* from, To* to) HWY_ATTR {
        unrolled<together>([&](int i) HWY_ATTR {
          copy_piece<Piece>(from + i * stack.source_plane_stride,
                            to + i * stack.destination_plane_stride);
        });
      });
    }
  }
  for (; plane < stack.planes; ++plane) {
    for_each_run(plane, [&](const From* from, To* to) HWY_ATTR {
      for (Index at = 0; at < columns - Piece; at += Piece) copy_piece<Piece>(from + at, to + at);
      copy_piece<Piece>(from + columns - Piece, to + columns - Piece);
    });
  }
}

/// Repeats each of a run of floats `columns` times, which is less than a vector has lanes.
HWY_FLATTEN inline void copy_repeated(const Plane plane) {
  const hn::RebindToSigned<Floats> ints;
  const Index columns = plane.columns;
  hn::Vec<decltype(ints)> rows_of_lanes[fixed_lanes];
  for (Index i = 0; i < columns; ++i) {
    const Vector middles = hn::Iota(Floats(), static_cast<float>(i * fixed_lanes) + 0.5F);
    rows_of_lanes[i] = hn::ConvertTo(ints, math::div(middles, columns));
  }
  cover<fixed_lanes>(plane.rows, [&](Index row) HWY_ATTR {
    const Vector values = load(static_cast<const float*>(plane.source) + row);
    float* const to = static_cast<float*>(plane.destination) + row * columns;
    for (Index i = 0; i < columns; ++i) {
      store(hn::TableLookupLanes(values, hn::IndicesFromVec(Floats(), rows_of_lanes[i])),
            to + i * fixed_lanes);
    }
  });
}

/// Every row of a plane is the same few floats, and the rows have no gaps in the destination.
HWY_FLATTEN inline void copy_periodic(const Stack& given) {
  const Stack stack = given;
  const Index period = stack.first.columns;
  const Index length = stack.first.rows * period;
  const Index step = fixed_lanes / period * period;
  const auto phases_from = [&](Index first) HWY_ATTR {
    HWY_ALIGN std::int32_t phases[fixed_lanes];
    for (Index phase = first % period; std::int32_t& lane : phases) {
      lane = static_cast<std::int32_t>(phase);
      phase = phase + 1 == period ? 0 : phase + 1;
    }
    return hn::SetTableIndices(Floats(), phases);
  };
  const auto usual = phases_from(0);
  const auto last = phases_from(length - fixed_lanes);
  for_each_plane<float, float>(stack, [&](const Plane& plane) HWY_ATTR {
    const Vector row = load(static_cast<const float*>(plane.source), period);
    const Vector rows = hn::TableLookupLanes(row, usual);
    auto* const to = static_cast<float*>(plane.destination);
    for (Index at = 0; at < length - fixed_lanes; at += step) store(rows, to + at);
    store(hn::TableLookupLanes(row, last), to + length - fixed_lanes);
  });
}

inline bool is_periodic(const Plane& plane) {
  return plane.source_row_stride == 0 && plane.columns < fixed_lanes &&
         plane.destination_row_stride == plane.columns && plane.rows >= fixed_lanes;
}

/// The source has one element for each row.
template <class From, class To>
void copy_broadcast(const Plane plane) {
  if (plane.columns < fixed_lanes) {
    const bool repeats = std::is_same_v<From, float> && std::is_same_v<To, float> &&
                         plane.source_row_stride == 1 &&
                         plane.destination_row_stride == plane.columns && plane.rows >= fixed_lanes;
    (repeats ? copy_repeated : copy_scattered<From, To>)(plane);
    return;
  }
  for_each_row<From, To>(plane, [&](const From* from, To* to) HWY_ATTR {
    const Vector value = hn::Set(Floats(), to_float(*from));
    cover<fixed_lanes>(plane.columns,
                       [&](Index at) HWY_ATTR { store_converted<From>(value, to + at); });
  });
}

/// Every second element, as a stride of 2 reads them. The last vector is left to the plain loop,
/// since it would load one element past the end.
template <class To>
void copy_alternate(const Plane plane) {
  for_each_row<float, To>(plane, [&](const float* from, To* to) HWY_ATTR {
    Index at = 0;
    for (; at + fixed_lanes < plane.columns; at += fixed_lanes) {
      store(hn::ConcatEven(Floats(), load(from + 2 * at + fixed_lanes), load(from + 2 * at)),
            to + at);
    }
    for (; at < plane.columns; ++at) to[at] = convert<To>(from[2 * at]);
  });
}

}  // namespace ranvier::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
