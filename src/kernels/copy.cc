#include "kernels/copy.h"

// A transpose keeps an array of vectors, which SVE does not allow. NEON's version serves it.
#define RANVIER_SKIPPED_TARGETS HWY_SVE
#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/copy.cc"
#include <hwy/foreach_target.h>

#include <algorithm>
#include <type_traits>

#include "kernels/transpose-inl.h"
#include "kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ranvier::kernels::HWY_NAMESPACE {
namespace {

template <class From, class To, class Count = Whole>
HWY_INLINE void store_converted(Vector value, To* to, Count count = {}) {
  if constexpr (std::is_same_v<From, BFloat16> && std::is_same_v<To, BFloat16>) {
    store_truncated(value, to, count);
  } else {
    store(value, to, count);
  }
}

template <class To, class From>
HWY_INLINE To convert(From value) {
  if constexpr (std::is_same_v<From, To>) {
    return value;
  } else if constexpr (std::is_same_v<To, float>) {
    return value.to_float();
  } else {
    return BFloat16::from_float(value);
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

template <class From, class To>
void copy_scattered(const Plane& given) {
  const Plane plane = given;
  for_each_row<From, To>(plane, [&](const From* from, To* to) HWY_ATTR {
    for (Index column = 0; column < plane.columns; ++column) {
      to[column * plane.destination_column_stride] =
          convert<To>(from[column * plane.source_column_stride]);
    }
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

/// The source's unit stride runs along the rows, and the destination's along the columns.
template <class From, class To>
HWY_FLATTEN void copy_transposed(const Plane plane) {
  const auto square = [&](Index row, Index column, auto rows, auto columns) HWY_ATTR {
    const From* const from =
        static_cast<const From*>(plane.source) + row + column * plane.source_column_stride;
    To* const to =
        static_cast<To*>(plane.destination) + row * plane.destination_row_stride + column;
    Square vectors;
    unrolled<fixed_lanes>([&](int i) HWY_ATTR {
      vectors[i] = is_within(i, columns) ? load(from + i * plane.source_column_stride, rows)
                                         : hn::Zero(Floats());
    });
    transpose(vectors);
    unrolled<fixed_lanes>([&](int i) HWY_ATTR {
      if (is_within(i, rows))
        store_converted<From>(vectors[i], to + i * plane.destination_row_stride, columns);
    });
  };
  // Bands of columns, so that the source lines that a strip of rows began are still in L1 for the
  // next strip.
  constexpr Index band = 128;
  for (Index first = 0; first < plane.columns; first += band) {
    const Index last = std::min(first + band, plane.columns);
    for (Index row = 0; row < plane.rows; row += fixed_lanes) {
      const Index rows = std::min<Index>(fixed_lanes, plane.rows - row);
      for (Index column = first; column < last; column += fixed_lanes) {
        const Index columns = std::min<Index>(fixed_lanes, last - column);
        if (rows == fixed_lanes && columns == fixed_lanes) {
          square(row, column, Whole{}, Whole{});
        } else {
          square(row, column, rows, columns);
        }
      }
    }
  }
}

/// Two to four planes into pixels, or pixels into planes, where a square would be mostly empty.
/// Returns how many pixels it did: the whole vectors.
template <class T, bool IntoPixels>
HWY_FLATTEN Index copy_interleaved(const T* from, T* to, Index channels, Index pixels,
                                   Index plane_stride) {
  const hn::ScalableTag<T> d;
  const auto lanes = static_cast<Index>(hn::Lanes(d));
  Index at = 0;
  for (; at + lanes <= pixels; at += lanes) {
    if constexpr (IntoPixels) {
      const auto in = [&](Index channel)
                          HWY_ATTR { return hn::LoadU(d, from + channel * plane_stride + at); };
      T* const out = to + at * channels;
      if (channels == 2) hn::StoreInterleaved2(in(0), in(1), d, out);
      if (channels == 3) hn::StoreInterleaved3(in(0), in(1), in(2), d, out);
      if (channels == 4) hn::StoreInterleaved4(in(0), in(1), in(2), in(3), d, out);
    } else {
      hn::Vec<decltype(d)> v[4] = {hn::Zero(d), hn::Zero(d), hn::Zero(d), hn::Zero(d)};
      const T* const in = from + at * channels;
      if (channels == 2) hn::LoadInterleaved2(d, in, v[0], v[1]);
      if (channels == 3) hn::LoadInterleaved3(d, in, v[0], v[1], v[2]);
      if (channels == 4) hn::LoadInterleaved4(d, in, v[0], v[1], v[2], v[3]);
      unrolled<4>([&](int c) HWY_ATTR {
        if (c < channels) hn::StoreU(v[c], d, to + c * plane_stride + at);
      });
    }
  }
  return at;
}

/// Does what `copy_interleaved` can of a transposed plane, and leaves the rest in `plane`.
template <class Element>
void peel_interleaved(Plane& plane) {
  using T = hwy::UnsignedFromSize<sizeof(Element)>;
  const auto* const from = static_cast<const T*>(plane.source);
  auto* const to = static_cast<T*>(plane.destination);
  if (plane.columns >= 2 && plane.columns <= 4 && plane.destination_row_stride == plane.columns) {
    const Index done =
        copy_interleaved<T, true>(from, to, plane.columns, plane.rows, plane.source_column_stride);
    plane.rows -= done;
    plane.source = from + done;
    plane.destination = to + done * plane.columns;
  } else if (plane.rows >= 2 && plane.rows <= 4 && plane.source_column_stride == plane.rows) {
    const Index done = copy_interleaved<T, false>(from, to, plane.rows, plane.columns,
                                                  plane.destination_row_stride);
    plane.columns -= done;
    plane.source = from + done * plane.rows;
    plane.destination = to + done;
  }
}

template <class From, class To>
void copy(const Plane& given) {
  Plane plane = given;
  if (plane.destination_column_stride != 1) return copy_scattered<From, To>(plane);
  if (plane.source_column_stride == 1) {
    return for_each_row<From, To>(plane, [&](const From* from, To* to) HWY_ATTR {
      for_each_vector(plane.columns, [&](Index at, auto count) HWY_ATTR {
        store_converted<From>(load(from + at, count), to + at, count);
      });
    });
  }
  if (plane.source_column_stride == 0) {
    return for_each_row<From, To>(plane, [&](const From* from, To* to) HWY_ATTR {
      const Vector value = hn::Set(Floats(), convert<float>(*from));
      for_each_vector(plane.columns, [&](Index at, auto count) HWY_ATTR {
        store_converted<From>(value, to + at, count);
      });
    });
  }
  if (plane.source_row_stride == 1) {
    if constexpr (std::is_same_v<From, To>) peel_interleaved<From>(plane);
    return copy_transposed<From, To>(plane);
  }
  if constexpr (std::is_same_v<From, float>) {
    if (plane.source_column_stride == 2) return copy_alternate<To>(plane);
  }
  copy_scattered<From, To>(plane);
}

template <bool Multiplies>
HWY_FLATTEN void combine(const Plane& given, float scale) {
  const Plane plane = given;
  const Vector factor = hn::Set(Floats(), scale);
  const auto apply = [&](Vector operand, float* to, auto count) HWY_ATTR {
    const Vector value = load(to, count);
    store(Multiplies ? hn::Mul(value, operand) : hn::MulAdd(operand, factor, value), to, count);
  };
  for_each_row<float, float>(plane, [&](const float* from, float* to) HWY_ATTR {
    if (plane.source_column_stride == 0) {
      const Vector operand = hn::Set(Floats(), *from);
      for_each_vector(plane.columns,
                      [&](Index at, auto count) HWY_ATTR { apply(operand, to + at, count); });
    } else {
      for_each_vector(plane.columns, [&](Index at, auto count) HWY_ATTR {
        apply(load(from + at, count), to + at, count);
      });
    }
  });
}

CopyKernel find_copy(DataType source, DataType destination) {
  if (source == DataType::int64) return copy_scattered<std::int64_t, std::int64_t>;
  const bool narrows = destination == DataType::bfloat16;
  if (source == DataType::float32) return narrows ? copy<float, BFloat16> : copy<float, float>;
  return narrows ? copy<BFloat16, BFloat16> : copy<BFloat16, float>;
}

CombineKernel find_combine(StepKind kind) {
  return kind == StepKind::mul ? combine<true> : combine<false>;
}

int count_lanes() { return fixed_lanes; }

}  // namespace
}  // namespace ranvier::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::kernels {

CopyKernel copy_kernel(Isa isa, DataType source, DataType destination) {
  return RANVIER_CHOOSE(isa, find_copy)(source, destination);
}

CombineKernel combine_kernel(Isa isa, StepKind kind) {
  return RANVIER_CHOOSE(isa, find_combine)(kind);
}

int copy_lanes(Isa isa) { return RANVIER_CHOOSE(isa, count_lanes)(); }

}  // namespace ranvier::kernels
#endif
