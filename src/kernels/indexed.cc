#include "kernels/indexed.h"

// These loops wait for memory, so SVE's longer vectors would gain nothing.
#define RANVIER_SKIPPED_TARGETS HWY_SVE
#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/indexed.cc"
#include <hwy/foreach_target.h>

#include <algorithm>
#include <type_traits>

#include "kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ranvier::kernels::HWY_NAMESPACE {
namespace {

/// A boolean's result is 0 or 1. Both 8-bit types move as int8.
template <class T>
constexpr bool is_boolean = std::is_same_v<T, std::uint8_t>;

template <Access How, class T>
HWY_INLINE void move_one(const T* from, T* to) {
  if constexpr (is_boolean<T>) {
    *to = (How == Access::add ? *to | *from : *from) != 0;
  } else {
    *to = How == Access::add ? *to + *from : *from;
  }
}

template <Access How, int Count, class T>
HWY_INLINE void move_lanes(const T* from, T* to) {
  const hn::FixedTag<T, Count> d;
  auto value = hn::LoadU(d, from);
  if constexpr (How == Access::add) {
    value = is_boolean<T> ? hn::Or(hn::LoadU(d, to), value) : hn::Add(hn::LoadU(d, to), value);
  }
  if constexpr (is_boolean<T>) value = hn::Min(value, hn::Set(d, 1));
  hn::StoreU(value, d, to);
}

/// Fewer than twice `Count` elements, by their binary digits. Rows are equally long, so the
/// branches are predicted.
template <Access How, int Count, class T>
HWY_INLINE void move_rest(const T* from, T* to, Index count) {
  if constexpr (Count == 1) {
    if (count > 0) move_one<How>(from, to);
  } else {
    const Index taken = count & Count;
    if (taken != 0) move_lanes<How, Count>(from, to);
    move_rest<How, Count / 2>(from + taken, to + taken, count - taken);
  }
}

HWY_INLINE Index picked(Index index, const Indices& indices) {
  return (index < 0 ? index + indices.wrap : index) * indices.step;
}

/// Calls `body(from, to, ahead)` for each row, which has one index. The hardware cannot guess the
/// table's next rows, so `ahead` is one of them, to be fetched.
template <Access How, class T, class Body>
HWY_INLINE void for_each_picked_row(const Plane& plane, const Indices& indices, Index rows_ahead,
                                    const Body& body) {
  const auto* from = static_cast<const T*>(plane.source);
  auto* to = static_cast<T*>(plane.destination);
  const Index* index = indices.data;
  const auto take_rows = [&](Index count, Index distance) HWY_ATTR {
    for (; count > 0; --count) {
      const Index offset = picked(*index, indices);
      const Index later = picked(index[distance * indices.row_stride], indices);
      if constexpr (How == Access::read) {
        body(from + offset, to, from + later + distance * plane.source_row_stride);
      } else {
        body(from, to + offset, to + later + distance * plane.destination_row_stride);
      }
      from += plane.source_row_stride;
      to += plane.destination_row_stride;
      index += indices.row_stride;
    }
  };
  take_rows(plane.rows - rows_ahead, rows_ahead);
  take_rows(std::min(plane.rows, rows_ahead), 0);
}

constexpr Index max_rows_ahead = 24;

/// Rows of up to two pieces, which may overlap. Sums cannot use that.
template <Access How, class T, int Piece = hn::MaxLanes(hn::ScalableTag<T>())>
HWY_INLINE void copy_short_rows(const Plane& plane, const Indices& indices) {
  if constexpr (Piece > 1) {
    if (plane.columns < Piece) {
      copy_short_rows<How, T, Piece / 2>(plane, indices);
      return;
    }
  }
  const Index last = plane.columns - Piece;
  for_each_picked_row<How, T>(plane, indices, max_rows_ahead,
                              [&](const T* from, T* to, const T* ahead) HWY_ATTR {
                                __builtin_prefetch(ahead);
                                move_lanes<How, Piece>(from, to);
                                move_lanes<How, Piece>(from + last, to + last);
                              });
}

/// Each row has one index, and is contiguous in both tensors.
template <Access How, class T>
HWY_NOINLINE HWY_FLATTEN void move_rows(const Plane plane, const Indices indices) {
  constexpr int lanes = hn::MaxLanes(hn::ScalableTag<T>());
  constexpr Index line = 64 / sizeof(T);
  if constexpr (How != Access::add && !is_boolean<T>) {
    if (plane.columns < Index{2} * lanes) {
      copy_short_rows<How, T>(plane, indices);
      return;
    }
  }
  const auto move_row = [&](const T* from, T* to, const T* ahead) HWY_ATTR {
    Index at = 0;
    for (; at + line <= plane.columns; at += line) {
      __builtin_prefetch(ahead + at);
      unrolled<line / lanes>([&](Index i) HWY_ATTR {
        move_lanes<How, lanes>(from + at + i * lanes, to + at + i * lanes);
      });
    }
    __builtin_prefetch(ahead + plane.columns - 1);
    if (at == plane.columns) return;
    __builtin_prefetch(ahead + at);
    for (; at + lanes <= plane.columns; at += lanes) move_lanes<How, lanes>(from + at, to + at);
    move_rest<How, lanes / 2>(from + at, to + at, plane.columns - at);
  };
  const Index rows_ahead = std::min(ceil_div(32 * line, plane.columns), max_rows_ahead);
  for_each_picked_row<How, T>(plane, indices, rows_ahead, move_row);
}

/// Any strides and any indices.
template <Access How, class T>
HWY_NOINLINE void move_elements(const Plane plane, const Indices indices) {
  for (Index row = 0; row < plane.rows; ++row) {
    const T* from = static_cast<const T*>(plane.source) + row * plane.source_row_stride;
    T* to = static_cast<T*>(plane.destination) + row * plane.destination_row_stride;
    const Index* index = indices.data + row * indices.row_stride;
    for (Index left = plane.columns; left > 0; --left) {
      const Index offset = picked(*index, indices);
      move_one<How>(from + (How == Access::read ? offset : 0),
                    to + (How == Access::read ? 0 : offset));
      from += plane.source_column_stride;
      to += plane.destination_column_stride;
      index += indices.column_stride;
    }
  }
}

/// `Rows` rows with the same contiguous indices, none negative, and with contiguous values. Gather
/// instructions are no faster than these loads.
template <Access How, class T, int Rows>
HWY_INLINE void move_dense_row(const Plane& plane, const Indices& indices, Index row) {
  constexpr bool reads = How == Access::read;
  const T* const from = static_cast<const T*>(plane.source) + row * plane.source_row_stride;
  T* const to = static_cast<T*>(plane.destination) + row * plane.destination_row_stride;
  const Index* const index = indices.data + row * indices.row_stride;
  const auto for_each_column = [&](Index step, Index table_stride) HWY_ATTR {
    const auto move_column = [&](Index column) HWY_ATTR {
      const Index entry = index[column] * step + column * table_stride;
      unrolled<Rows>([&](Index i) HWY_ATTR {
        move_one<How>(from + i * plane.source_row_stride + (reads ? entry : column),
                      to + i * plane.destination_row_stride + (reads ? column : entry));
      });
    };
    constexpr int together = 4 / Rows;
    Index column = 0;
    for (; column + together <= plane.columns; column += together)
      unrolled<together>([&](Index i) HWY_ATTR { move_column(column + i); });
    for (; column < plane.columns; ++column) move_column(column);
  };
  const Index table_stride = reads ? plane.source_column_stride : plane.destination_column_stride;
  if (indices.step == 1 && table_stride == 0) {
    for_each_column(1, 0);
  } else {
    for_each_column(indices.step, table_stride);
  }
}

template <Access How, class T>
HWY_NOINLINE HWY_FLATTEN void move_dense_elements(const Plane plane, const Indices indices) {
  Index row = 0;
  if (How == Access::read && indices.row_stride == 0) {
    for (; row + 4 <= plane.rows; row += 4) move_dense_row<How, T, 4>(plane, indices, row);
  }
  for (; row < plane.rows; ++row) move_dense_row<How, T, 1>(plane, indices, row);
}

template <Access How, class T>
void move(const Plane plane, const Indices indices) {
  const Index value_stride =
      How == Access::read ? plane.destination_column_stride : plane.source_column_stride;
  if (indices.column_stride == 0 && plane.source_column_stride == 1 &&
      plane.destination_column_stride == 1) {
    move_rows<How, T>(plane, indices);
  } else if (indices.column_stride == 1 && value_stride == 1 && indices.wrap == 0) {
    move_dense_elements<How, T>(plane, indices);
  } else {
    move_elements<How, T>(plane, indices);
  }
}

template <Access How>
IndexedKernel find_move(DataType type) {
  if (type == DataType::boolean) return move<How, std::uint8_t>;
  if (type == DataType::int64) return move<How, std::uint64_t>;
  if constexpr (How == Access::add) {
    return move<How, float>;
  } else {
    if (How == Access::read && size_of(type) == 1) return move<Access::read, std::int8_t>;
    return size_of(type) == 4 ? move<How, std::uint32_t> : move<How, std::uint16_t>;
  }
}

IndexedKernel find_indexed(Access access, DataType type) {
  if (access == Access::read) return find_move<Access::read>(type);
  return access == Access::write ? find_move<Access::write>(type) : find_move<Access::add>(type);
}

/// An index is out of range if its distance from either end is negative, so only signs are kept.
/// A distance that wraps around leaves the other one negative.
bool are_within(const Plane& plane, Index lowest, Index end) {
  const hn::ScalableTag<std::uint64_t> d;
  constexpr Index lanes = hn::MaxLanes(d);
  const auto first = static_cast<std::uint64_t>(lowest);
  const auto last = static_cast<std::uint64_t>(end - 1);
  auto signs = hn::Zero(d);
  std::uint64_t sign = 0;
  for (Index row = 0; row < plane.rows; ++row) {
    const auto* const from =
        static_cast<const std::uint64_t*>(plane.source) + row * plane.source_row_stride;
    Index at = 0;
    for (; plane.source_column_stride == 1 && at + lanes <= plane.columns; at += lanes) {
      const auto index = hn::LoadU(d, from + at);
      signs = hn::Or3(signs, hn::Sub(index, hn::Set(d, first)), hn::Sub(hn::Set(d, last), index));
    }
    for (; at < plane.columns; ++at) {
      const std::uint64_t index = from[at * plane.source_column_stride];
      sign |= (index - first) | (last - index);
    }
  }
  return hn::AllTrue(d, hn::Eq(hn::ShiftRight<63>(hn::Or(signs, hn::Set(d, sign))), hn::Zero(d)));
}

RangeKernel find_range() { return are_within; }

}  // namespace
}  // namespace ranvier::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::kernels {

IndexedKernel indexed_kernel(Isa isa, Access access, DataType type) {
  return RANVIER_CHOOSE(isa, find_indexed)(access, type);
}

RangeKernel range_kernel(Isa isa) { return RANVIER_CHOOSE(isa, find_range)(); }

}  // namespace ranvier::kernels
#endif
