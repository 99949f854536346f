// The copies that transpose, for targets with a fixed vector length.

#if defined(RANVIER_KERNELS_TRANSPOSE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef RANVIER_KERNELS_TRANSPOSE_INL_H
#undef RANVIER_KERNELS_TRANSPOSE_INL_H
#else
#define RANVIER_KERNELS_TRANSPOSE_INL_H
#endif

#include <algorithm>
#include <array>

#include "kernels/copy_rows-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ranvier::kernels::HWY_NAMESPACE {

/// Transposes 4, 8 or 16 vectors of as many lanes. Each round is a perfect shuffle. Two within
/// 128-bit blocks transpose the 4x4 pieces, and the rest move whole blocks. Shuffles within a block
/// are the cheaper kind on every CPU.
template <class V, int Side>
HWY_INLINE void transpose(V (&rows)[Side]) {
  const hn::DFromV<V> d;
  V mixed[Side];
  const auto round_within_blocks = [&](const V* from, V* to) HWY_ATTR {
    unrolled<Side / 2>([&](int i) HWY_ATTR {
      const int first = i / 2 * 4 + i % 2;
      const int at = 2 * i;
      to[at] = hn::InterleaveLower(d, from[first], from[first + 2]);
      to[at + 1] = hn::InterleaveUpper(d, from[first], from[first + 2]);
    });
  };
  round_within_blocks(rows, mixed);
  round_within_blocks(mixed, rows);
  if constexpr (Side == 8) {
    unrolled<4>([&](int i) HWY_ATTR {
      const V lower = hn::ConcatLowerLower(d, rows[i + 4], rows[i]);
      rows[i + 4] = hn::ConcatUpperUpper(d, rows[i + 4], rows[i]);
      rows[i] = lower;
    });
  }
#if HWY_MAX_BYTES == 64
  if constexpr (Side == 16) {
    const auto round_of_blocks = [&](const V* from, V* to) HWY_ATTR {
      unrolled<8>([&](int i) HWY_ATTR {
        const int first = i / 4 * 8 + i % 4;
        to[i] = V{_mm512_maskz_shuffle_f32x4(0xFFFF, from[first].raw, from[first + 4].raw, 0x88)};
        to[i + 8] =
            V{_mm512_maskz_shuffle_f32x4(0xFFFF, from[first].raw, from[first + 4].raw, 0xDD)};
      });
    };
    round_of_blocks(rows, mixed);
    round_of_blocks(mixed, rows);
  }
#endif
}

/// Some rows of a transpose. The source is contiguous down a column, and the destination along a
/// row.
template <class From, class To>
struct Band {
  Index rows;
  Index columns;
  const From* source;
  Index column_stride;
  To* destination;
  const Index* row_offsets;
};

template <int Side = fixed_lanes, class From, class To>
HWY_NOINLINE HWY_FLATTEN void transpose_band(const Band<From, To>& given) {
  const Band band = given;
  if constexpr (Side < 4) {
    for (Index row = 0; row < band.rows; ++row) {
      To* const to = band.destination + band.row_offsets[row];
      for (Index column = 0; column < band.columns; ++column) {
        to[column] = convert<To>(band.source[row + column * band.column_stride]);
      }
    }
  } else {
    if (std::min(band.rows, band.columns) < Side) {
      transpose_band<Side / 2>(given);
      return;
    }
    // One row is not worth another square.
    const Index square_rows = band.rows % Side == 1 ? band.rows - 1 : band.rows;
    cover<Side>(band.columns, [&](Index column) HWY_ATTR {
      cover<Side>(square_rows, [&](Index row) HWY_ATTR {
        const From* const from = band.source + row + column * band.column_stride;
        hn::Vec<Exactly<Side>> square[Side];
        unrolled<Side>([&](int i) HWY_ATTR {
          square[i] = load<Exactly<Side>>(from + i * band.column_stride);
        });
        transpose(square);
        unrolled<Side>([&](int i) HWY_ATTR {
          store_converted<From>(square[i], band.destination + column + band.row_offsets[row + i]);
        });
      });
      if (square_rows == band.rows) return;
      const From* const from = band.source + square_rows + column * band.column_stride;
      To* const to = band.destination + column + band.row_offsets[square_rows];
      unrolled<Side>([&](int i) HWY_ATTR { to[i] = convert<To>(from[i * band.column_stride]); });
    });
  }
}

inline constexpr Index max_band_rows = 64;
using RowOffsets = std::array<Index, max_band_rows>;

/// A band whose source is dense with four rows, of which a square would take only four columns.
template <class T>
HWY_NOINLINE HWY_FLATTEN void deal_to_four_rows(const Band<T, T>& given) {
  const Band band = given;
  const hn::ScalableTag<T> d;
  T* rows[4];
  unrolled<4>([&](int i) { rows[i] = band.destination + band.row_offsets[i]; });
  cover<hn::MaxLanes(d)>(band.columns, [&](Index at) HWY_ATTR {
    hn::Vec<decltype(d)> v[4];
    hn::LoadInterleaved4(d, band.source + 4 * at, v[0], v[1], v[2], v[3]);
    unrolled<4>([&](int i) HWY_ATTR { hn::StoreU(v[i], d, rows[i] + at); });
  });
}

/// Planes of a few rows that follow each other in the source, as a filter's taps do, share squares.
template <class From, class To>
void transpose_joined(const Stack& stack) {
  const Plane& plane = stack.first;
  const Index joined = std::min(max_band_rows / plane.rows, stack.planes);
  RowOffsets offsets;  // NOLINT(*-member-init)
  for (Index i = 0; i < joined; ++i) {
    for (Index row = 0; row < plane.rows; ++row) {
      offsets[i * plane.rows + row] =
          i * stack.destination_plane_stride + row * plane.destination_row_stride;
    }
  }
  for (Index i = 0; i < stack.planes; i += joined) {
    const Band band{std::min(joined, stack.planes - i) * plane.rows,
                    plane.columns,
                    static_cast<const From*>(plane.source) + i * plane.rows,
                    plane.source_column_stride,
                    static_cast<To*>(plane.destination) + i * stack.destination_plane_stride,
                    offsets.data()};
    if constexpr (std::is_same_v<Band<From, To>, Band<float, float>>) {
      if (band.rows == 4 && band.column_stride == 4 && band.columns >= fixed_lanes) {
        deal_to_four_rows(band);
        continue;
      }
    }
    transpose_band(band);
  }
}

/// Calls `body(band)` for each `band_rows` rows of each plane, whose rows are to be written
/// `row_stride` apart.
template <class From, class To, class Body>
HWY_INLINE void for_each_band(const Stack& stack, Index band_rows, Index row_stride,
                              const Body& body) {
  RowOffsets offsets;  // NOLINT(*-member-init)
  for (Index row = 0; row < std::min(band_rows, stack.first.rows); ++row)
    offsets[row] = row * row_stride;
  for_each_plane<From, To>(stack, [&](const Plane& plane) HWY_ATTR {
    for (Index row = 0; row < plane.rows; row += band_rows) {
      body(Band{std::min(band_rows, plane.rows - row), plane.columns,
                static_cast<const From*>(plane.source) + row, plane.source_column_stride,
                static_cast<To*>(plane.destination) + row * plane.destination_row_stride,
                offsets.data()});
    }
  });
}

/// Through a buffer, from which each row of the destination gets several cache lines in turn.
template <class From, class To>
void transpose_buffered(const Stack& stack) {
  constexpr Index rows = 32;
  constexpr Index columns = 128;
  constexpr Index stride = columns + 16;
  alignas(64) To buffer[rows * stride];
  for_each_band<From, To>(stack, rows, stride, [&](const Band<From, To>& band) HWY_ATTR {
    for (Index column = 0; column < band.columns; column += columns) {
      const Index count = std::min(columns, band.columns - column);
      transpose_band(Band{band.rows, count, band.source + column * band.column_stride,
                          band.column_stride, buffer, band.row_offsets});
      copy_runs<Carrier<To>, Carrier<To>>(
          {{band.rows, count, buffer, stride, 1, band.destination + column,
            stack.first.destination_row_stride, 1}});
    }
  });
}

/// The source is contiguous down a column, and the destination along a row.
template <class From, class To>
void copy_transposed(const Stack& stack) {
  const Plane& plane = stack.first;
  if (plane.rows < max_band_rows / 2 && plane.rows % fixed_lanes != 0 &&
      stack.source_plane_stride == plane.rows) {
    transpose_joined<From, To>(stack);
    return;
  }
  // Addresses 4 KiB apart share a set of L1. Stores are several times slower once the rows being
  // written put more than 8 lines in one.
  const auto row_bytes = plane.destination_row_stride * Index{sizeof(To)};
  if (row_bytes % 2048 == 0 && plane.rows >= 16 && plane.columns > 16) {
    transpose_buffered<From, To>(stack);
    return;
  }
  for_each_band<From, To>(stack, row_bytes % 1024 == 0 ? 32 : max_band_rows,
                          plane.destination_row_stride,
                          [](const Band<From, To>& band) HWY_ATTR { transpose_band(band); });
}

/// `Channels` planes into pixels, or pixels into planes, where a square would be mostly empty.
template <class T, int Channels, bool IntoPixels>
HWY_FLATTEN void copy_interleaved(const Plane plane) {
  const hn::ScalableTag<T> d;
  const auto* const from = static_cast<const T*>(plane.source);
  auto* const to = static_cast<T*>(plane.destination);
  cover<hn::MaxLanes(d)>(IntoPixels ? plane.rows : plane.columns, [&](Index at) HWY_ATTR {
    hn::Vec<decltype(d)> v[Channels];
    if constexpr (IntoPixels) {
      unrolled<Channels>(
          [&](int c) HWY_ATTR { v[c] = hn::LoadU(d, from + c * plane.source_column_stride + at); });
      T* const out = to + at * Channels;
      if constexpr (Channels == 2) hn::StoreInterleaved2(v[0], v[1], d, out);
      if constexpr (Channels == 3) hn::StoreInterleaved3(v[0], v[1], v[2], d, out);
      if constexpr (Channels == 4) hn::StoreInterleaved4(v[0], v[1], v[2], v[3], d, out);
    } else {
      const T* const in = from + at * Channels;
      if constexpr (Channels == 2) hn::LoadInterleaved2(d, in, v[0], v[1]);
      if constexpr (Channels == 3) hn::LoadInterleaved3(d, in, v[0], v[1], v[2]);
      if constexpr (Channels == 4) hn::LoadInterleaved4(d, in, v[0], v[1], v[2], v[3]);
      unrolled<Channels>(
          [&](int c) HWY_ATTR { hn::StoreU(v[c], d, to + c * plane.destination_row_stride + at); });
    }
  });
}

using PlaneKernel = void (*)(Plane plane);

/// The `copy_interleaved` that can transpose `plane`, or null.
template <class Element, int Channels = 4>
PlaneKernel find_interleaved(const Plane& plane) {
  using T = hwy::UnsignedFromSize<sizeof(Element)>;
  constexpr Index lanes = hn::MaxLanes(hn::ScalableTag<T>());
  if (plane.columns == Channels && plane.destination_row_stride == Channels &&
      plane.rows >= lanes) {
    return copy_interleaved<T, Channels, true>;
  }
  if (plane.rows == Channels && plane.source_column_stride == Channels && plane.columns >= lanes) {
    return copy_interleaved<T, Channels, false>;
  }
  if constexpr (Channels > 2) return find_interleaved<Element, Channels - 1>(plane);
  return nullptr;
}

}  // namespace ranvier::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
