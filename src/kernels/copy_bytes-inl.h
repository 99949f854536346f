// Copies of 8-bit elements, for targets with a fixed vector length.

#if defined(RANVIER_KERNELS_COPY_BYTES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef RANVIER_KERNELS_COPY_BYTES_INL_H
#undef RANVIER_KERNELS_COPY_BYTES_INL_H
#else
#define RANVIER_KERNELS_COPY_BYTES_INL_H
#endif

#include <algorithm>
#include <cstdint>

#include "kernels/transpose-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ranvier::kernels::HWY_NAMESPACE {

inline constexpr int byte_lanes = hn::MaxLanes(hn::ScalableTag<std::uint8_t>());

/// The destination is contiguous along a row. So is the source, unless it `Repeats` one element.
template <bool Repeats, int Piece = byte_lanes>
HWY_NOINLINE HWY_FLATTEN void copy_byte_runs(const Plane& given) {
  if constexpr (Piece > 1) {
    if (given.columns < Piece) {
      copy_byte_runs<Repeats, Piece / 2>(given);
      return;
    }
  }
  using Byte = std::uint8_t;
  const Plane plane = given;
  const hn::FixedTag<Byte, Piece> d;
  const Index last = plane.columns - Piece;
  for_each_row<Byte, Byte>(plane, [&](const Byte* from, Byte* to) HWY_ATTR {
    const auto end = Repeats ? hn::Set(d, *from) : hn::LoadU(d, from + last);
    // A piece that is less than a vector is more than half of the row.
    for (Index at = 0; at < last; at += Piece < byte_lanes ? last : Piece)
      hn::StoreU(Repeats ? end : hn::LoadU(d, from + at), d, to + at);
    hn::StoreU(end, d, to + last);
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
/// of as many squares as it has 128-bit blocks, so no shuffle leaves its block.
template <int Lanes = byte_lanes>
HWY_NOINLINE HWY_FLATTEN void transpose_bytes(const Plane& given) {
  constexpr int side = std::min(Lanes, 16);
  if constexpr (Lanes > 1) {
    if (given.columns < Lanes || given.rows < side) {
      transpose_bytes<Lanes / 2>(given);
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
      hn::StoreU(rows[i], d, to);
      advance(to, plane.destination_row_stride);
    });
  };
  // A band of rows takes whole cache lines of the source.
  constexpr Index band = 64;
  for (Index first = 0; first < plane.rows; first += band) {
    const Index end = std::min(first + band, plane.rows);
    cover<Lanes>(plane.columns, [&](Index column) HWY_ATTR {
      for (Index row = first; row < end; row += side) squares(std::min(row, end - side), column);
    });
  }
}

HWY_FLATTEN inline void copy_bytes(const Stack& stack) {
  using Byte = std::uint8_t;
  for_each_plane<Byte, Byte>(stack, [](const Plane& plane) HWY_ATTR {
    const bool along_rows = plane.destination_column_stride == 1;
    if (along_rows && plane.source_column_stride == 1) {
      copy_byte_runs<false>(plane);
    } else if (along_rows && plane.source_column_stride == 0) {
      copy_byte_runs<true>(plane);
    } else if (!along_rows || plane.source_row_stride != 1) {
      copy_scattered<Byte, Byte>(plane);
    } else if (const PlaneKernel interleave = find_interleaved<Byte>(plane)) {
      interleave(plane);
    } else {
      transpose_bytes(plane);
    }
  });
}

}  // namespace ranvier::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
