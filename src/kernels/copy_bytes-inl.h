// Copies of 8-bit elements, for targets with a fixed vector length.

#if defined(RANVIER_KERNELS_COPY_BYTES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef RANVIER_KERNELS_COPY_BYTES_INL_H
#undef RANVIER_KERNELS_COPY_BYTES_INL_H
#else
#define RANVIER_KERNELS_COPY_BYTES_INL_H
#endif

#include <algorithm>
#include <cstdint>

#include "kernels/copy.h"
#include "kernels/transpose-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ranvier::kernels::HWY_NAMESPACE {

inline constexpr int byte_lanes = hn::MaxLanes(hn::ScalableTag<std::uint8_t>());

/// Calls `body(source row, destination row)` for the rows of every plane.
template <class Body>
HWY_INLINE void for_each_byte_row(const Stack& stack, const Body& body) {
  using Byte = std::uint8_t;
  for_each_plane<Byte, Byte>(
      stack, [&](const Plane& plane) HWY_ATTR { for_each_row<Byte, Byte>(plane, body); });
}

/// The destination is contiguous along a row. So is the source, unless it `Repeats` one element.
template <bool Repeats, int Piece = byte_lanes>
HWY_NOINLINE HWY_FLATTEN void copy_byte_runs(const Stack& given) {
  if constexpr (Piece > 1) {
    if (given.first.columns < Piece) {
      copy_byte_runs<Repeats, Piece / 2>(given);
      return;
    }
  }
  const Stack stack = given;
  const hn::FixedTag<std::uint8_t, Piece> d;
  const Index last = stack.first.columns - Piece;
  for_each_byte_row(stack, [&](const std::uint8_t* from, std::uint8_t* to) HWY_ATTR {
    const auto end = Repeats ? hn::Set(d, *from) : hn::LoadU(d, from + last);
    // A piece that is less than a vector is more than half of the row.
    for (Index at = 0; at < last; at += Piece < byte_lanes ? last : Piece)
      hn::StoreU(Repeats ? end : hn::LoadU(d, from + at), d, to + at);
    hn::StoreU(end, d, to + last);
  });
}

inline constexpr int spaced_piece = 8;

/// The source has one byte in each `Word`, and a row has over `spaced_piece` of them. The last
/// piece takes the words that end with those bytes, so as to stay inside the row.
template <class Word>
HWY_NOINLINE HWY_FLATTEN void copy_spaced_bytes(const Stack& given) {
  constexpr Index step = sizeof(Word);
  const hn::CappedTag<Word, spaced_piece> words;
  constexpr Index piece = hn::MaxLanes(words);
  const hn::Repartition<std::uint8_t, decltype(words)> spaced;
  const hn::Rebind<std::uint8_t, decltype(words)> d;
  const Stack stack = given;
  const Index last = stack.first.columns - piece;
  for_each_byte_row(stack, [&](const std::uint8_t* from, std::uint8_t* to) HWY_ATTR {
    for (Index at = 0; at < last; at += piece) {
      const auto starts = hn::BitCast(words, hn::LoadU(spaced, from + at * step));
      hn::StoreU(hn::TruncateTo(d, starts), d, to + at);
    }
    const auto ends = hn::BitCast(words, hn::LoadU(spaced, from + last * step - (step - 1)));
    hn::StoreU(hn::TruncateTo(d, hn::ShiftRight<8 * (step - 1)>(ends)), d, to + last);
  });
}

inline constexpr int block_bytes = 16;

/// Two contiguous columns, which may be the same, into at least `block_bytes` pairs with no gaps.
HWY_NOINLINE HWY_FLATTEN inline void pair_bytes(const Stack& given) {
  const Stack stack = given;
  const hn::FixedTag<std::uint8_t, block_bytes> d;
  for_each_plane<std::uint8_t, std::uint8_t>(stack, [&](const Plane& plane) HWY_ATTR {
    cover<block_bytes>(plane.rows, [&](Index row) HWY_ATTR {
      const auto* const from = static_cast<const std::uint8_t*>(plane.source) + row;
      hn::StoreInterleaved2(hn::LoadU(d, from), hn::LoadU(d, from + plane.source_column_stride), d,
                            static_cast<std::uint8_t*>(plane.destination) + 2 * row);
    });
  });
}

/// `Lanes` bytes, of which each 16 come from `stride` further on.
template <int Lanes>
HWY_INLINE auto load_blocks(const std::uint8_t* from, Index stride) {
  const hn::FixedTag<std::uint8_t, Lanes> d;
  if constexpr (Lanes <= 16) {
    return hn::LoadU(d, from);
  } else {
    return hn::Combine(d, load_blocks<Lanes / 2>(from + Lanes / 32 * stride, stride),
                       load_blocks<Lanes / 2>(from, stride));
  }
}

/// The source is contiguous down a column, and the destination along a row. A vector holds one row
/// of as many squares as it has 128-bit blocks, so no shuffle leaves its block. A column has
/// `readable` bytes, which is no fewer than the rows.
template <int Lanes = byte_lanes>
HWY_NOINLINE HWY_FLATTEN void transpose_bytes(const Plane& given, Index readable) {
  constexpr int side = std::min(Lanes, block_bytes);
  if constexpr (Lanes > 1) {
    if (given.columns < Lanes || readable < side) {
      transpose_bytes<Lanes / 2>(given, readable);
      return;
    }
  }
  const Plane plane = given;
  const hn::FixedTag<std::uint8_t, Lanes> d;
  const Index stride = plane.source_column_stride;
  const auto squares = [&](Index row, Index column) HWY_ATTR {
    const auto* from = static_cast<const std::uint8_t*>(plane.source) + row + column * stride;
    hn::Vec<decltype(d)> rows[side];
    unrolled<side>([&](int i) HWY_ATTR {
      rows[i] = load_blocks<Lanes>(from, side * stride);
      advance(from, stride);
    });
    if constexpr (side > 1) {
      unrolled<hwy::CeilLog2(side)>([&](int /*round*/) HWY_ATTR {
        hn::Vec<decltype(d)> mixed[side];
        unrolled<side / 2>([&](int i) HWY_ATTR {
          const int at = 2 * i;
          mixed[at] = hn::InterleaveLower(d, rows[i], rows[i + side / 2]);
          mixed[at + 1] = hn::InterleaveUpper(d, rows[i], rows[i + side / 2]);
        });
        unrolled<side>([&](int i) HWY_ATTR { rows[i] = mixed[i]; });
      });
    }
    auto* to =
        static_cast<std::uint8_t*>(plane.destination) + row * plane.destination_row_stride + column;
    unrolled<side>([&](int i) HWY_ATTR {
      if (i >= plane.rows) return;
      hn::StoreU(rows[i], d, to);
      advance(to, plane.destination_row_stride);
    });
  };
  // A band of rows takes whole cache lines of the source.
  constexpr Index band = 64;
  for (Index first = 0; first < plane.rows; first += band) {
    const Index end = std::min(first + band, readable);
    cover<Lanes>(plane.columns, [&](Index column) HWY_ATTR {
      for (Index row = first; row < end; row += side) squares(std::min(row, end - side), column);
    });
  }
}

/// Columns that are shorter than a block and have no gaps, as a filter's taps do, are read with the
/// start of those that follow. The last few have none to follow them.
inline void transpose_short_bytes(const Plane plane) {
  Plane part = plane;
  part.columns -= (block_bytes - 1) / plane.rows;
  transpose_bytes(part, block_bytes);
  part.source = static_cast<const std::uint8_t*>(plane.source) + part.columns * plane.rows;
  part.destination = static_cast<std::uint8_t*>(plane.destination) + part.columns;
  part.columns = plane.columns - part.columns;
  transpose_bytes(part, part.rows);
}

template <PlaneKernel Kernel>
void each_byte_plane(const Stack& stack) {
  for_each_plane<std::uint8_t, std::uint8_t>(stack, Kernel);
}

inline void transpose_any_bytes(const Plane plane) { transpose_bytes(plane, plane.rows); }

inline void interleave_bytes(const Stack& stack) {
  for_each_plane<std::uint8_t, std::uint8_t>(stack, find_interleaved<std::uint8_t>(stack.first));
}

inline CopyKernel find_byte_copy(const Plane& plane) {
  using Byte = std::uint8_t;
  constexpr CopyKernel scatter = each_byte_plane<copy_scattered<Byte, Byte>>;
  const Index step = plane.source_column_stride;
  const bool transposes = plane.source_row_stride == 1;
  if (plane.destination_column_stride != 1) return scatter;
  if (step == 1) return copy_byte_runs<false>;
  if (transposes && plane.columns == 2 && plane.destination_row_stride == 2 &&
      plane.rows >= block_bytes) {
    return pair_bytes;
  }
  if (step == 0) return copy_byte_runs<true>;
  if (transposes && find_interleaved<Byte>(plane) != nullptr) return interleave_bytes;
  if (step == 2 && plane.columns > spaced_piece) return copy_spaced_bytes<std::uint16_t>;
  if (step == 4 && plane.columns > spaced_piece) return copy_spaced_bytes<std::uint32_t>;
  if (!transposes) return scatter;
  const bool is_short =
      step == plane.rows && step < block_bytes && plane.columns >= Index{2} * block_bytes;
  return is_short ? each_byte_plane<transpose_short_bytes> : each_byte_plane<transpose_any_bytes>;
}

inline void copy_bytes(const Stack& stack) { find_byte_copy(stack.first)(stack); }

}  // namespace ranvier::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
