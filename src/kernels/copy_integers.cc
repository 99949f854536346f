#include "kernels/copy_integers.h"

#define RANVIER_SKIPPED_TARGETS HWY_SVE  // As for the other copies.
#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/copy_integers.cc"
#include <hwy/foreach_target.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "kernels/copy_bytes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ranvier::kernels::HWY_NAMESPACE {
namespace {

/// A bool in memory, where it may hold any value.
using Byte = std::uint8_t;
/// A uint8. Only a source needs it: both 8-bit types are written as int8, with the same bits.
enum class Unsigned : std::uint8_t {};

template <class T>
concept SmallInteger = std::is_same_v<T, std::int8_t> || std::is_same_v<T, Unsigned>;

/// From here on a float is a multiple of 256, so its low byte is 0. So is that of NaN, in PyTorch.
constexpr float int32_limit = 0x1p31F;

template <class To, class From>
HWY_INLINE To cast_one(From value) {
  if constexpr (NarrowFloat<From>) {
    return cast_one<To>(value.to_float());
  } else if constexpr (SmallInteger<From>) {
    return cast_one<To>(static_cast<Index>(value));  // NOLINT(bugprone-signed-char-misuse)
  } else if constexpr (NarrowFloat<To>) {
    return To::from_float(cast_one<float>(value));
  } else if constexpr (std::is_same_v<From, Byte> || std::is_same_v<To, Byte>) {
    return static_cast<To>(value != 0);
  } else if constexpr (std::is_same_v<From, float> && SmallInteger<To>) {
    return static_cast<To>(std::abs(value) < int32_limit ? static_cast<std::int32_t>(value) : 0);
  } else if constexpr (std::is_same_v<From, float>) {
    using Limits = std::numeric_limits<To>;
    if (std::abs(value) < -static_cast<float>(Limits::min())) return static_cast<To>(value);
    if (std::isnan(value)) return 0;
    return value > 0 ? Limits::max() : Limits::min();
  } else {
    return static_cast<To>(value);
  }
}

/// The lane that holds a T.
template <class T>
using Lane = std::conditional_t<NarrowFloat<T>, float,
                                std::conditional_t<std::is_same_v<T, Unsigned>, std::uint8_t, T>>;

/// Unsigned lanes whose low byte is that of the integer part of `x`.
template <class V, class D = hn::DFromV<V>>
HWY_INLINE auto low_bits(V x) {
  if constexpr (std::is_floating_point_v<hn::TFromD<D>>) {
    const V small = hn::IfThenElseZero(hn::Lt(hn::Abs(x), hn::Set(D(), int32_limit)), x);
    return low_bits(hn::ConvertTo(hn::RebindToSigned<D>(), small));
  } else {
    return hn::BitCast(hn::RebindToUnsigned<D>(), x);
  }
}

/// Casts as many elements as `Wide` has lanes.
template <class Wide, class From, class To>
HWY_INLINE void cast_vector(const From* from, To* to) {
  using Source = hn::Rebind<Lane<From>, Wide>;
  const hn::Rebind<Lane<To>, Wide> d;
  hn::Vec<Source> x;
  if constexpr (std::is_floating_point_v<Lane<From>>) {
    x = load<Source>(from);
  } else {
    x = hn::LoadU(Source(), reinterpret_cast<const Lane<From>*>(from));
  }

  hn::Vec<decltype(d)> y;
  if constexpr (std::is_same_v<From, Byte>) {
    const auto bit = hn::Min(x, hn::Set(Source(), 1));
    if constexpr (std::is_same_v<To, Byte>) {
      y = bit;
    } else if constexpr (std::is_integral_v<To>) {
      y = hn::PromoteTo(d, bit);
    } else {
      y = hn::ConvertTo(d, hn::PromoteTo(hn::Rebind<std::int32_t, Wide>(), bit));
    }
  } else if constexpr (std::is_same_v<To, Byte>) {
    const hn::RebindToUnsigned<Source> words;
    const auto zero = hn::RebindMask(words, hn::Eq(x, hn::Zero(Source())));
    y = hn::TruncateTo(d, hn::IfThenZeroElse(zero, hn::Set(words, 1)));
  } else if constexpr (std::is_same_v<From, To>) {
    y = x;
  } else if constexpr (SmallInteger<From>) {
    const auto words = hn::PromoteTo(hn::Rebind<std::int32_t, Wide>(), x);
    if constexpr (std::is_same_v<To, Index>) {
      y = hn::PromoteTo(d, words);
    } else if constexpr (std::is_same_v<To, std::int32_t>) {
      y = words;
    } else {
      y = hn::ConvertTo(d, words);
    }
  } else if constexpr (SmallInteger<To> ||
                       (std::is_integral_v<To> && std::is_same_v<From, Index>)) {
    y = hn::BitCast(d, hn::TruncateTo(hn::RebindToUnsigned<decltype(d)>(), low_bits(x)));
  } else if constexpr (std::is_same_v<From, std::int32_t>) {
    if constexpr (std::is_same_v<To, Index>) {
      y = hn::PromoteTo(d, x);
    } else {
      y = hn::ConvertTo(d, x);
    }
  } else if constexpr (std::is_same_v<To, Index>) {
    y = hn::PromoteTo(d, hn::IfThenZeroElse(hn::IsNaN(x), x));
  } else if constexpr (std::is_same_v<To, std::int32_t>) {
    y = hn::ConvertTo(d, hn::IfThenZeroElse(hn::IsNaN(x), x));
  } else {
    y = hn::DemoteTo(d, x);
  }

  if constexpr (std::is_floating_point_v<Lane<To>>) {
    store(y, to);
  } else {
    hn::StoreU(y, d, to);
  }
}

/// A cast that also transposes, of which one side is bytes. That side is transposed, a piece at a
/// time, and `cast` goes along rows.
HWY_NOINLINE void cast_transposed(const Stack& stack, CopyKernel cast, Index from_size,
                                  Index to_size) {
  constexpr Index side = 128;
  HWY_ALIGN Byte piece[side * side];
  const Plane& plane = stack.first;
  const Index from_stride = plane.source_column_stride;
  const Index to_stride = plane.destination_row_stride;
  for (Index i = 0; i < stack.planes; ++i) {
    for (Index row = 0; row < plane.rows; row += side) {
      for (Index column = 0; column < plane.columns; column += side) {
        const Index rows = std::min(side, plane.rows - row);
        const Index columns = std::min(side, plane.columns - column);
        const Byte* const from =
            static_cast<const Byte*>(plane.source) +
            (i * stack.source_plane_stride + row + column * from_stride) * from_size;
        Byte* const to = static_cast<Byte*>(plane.destination) +
                         (i * stack.destination_plane_stride + row * to_stride + column) * to_size;
        if (from_size == 1) {
          copy_bytes({{rows, columns, from, 1, from_stride, piece, columns, 1}});
          cast({to_stride == columns ? Plane{1, rows * columns, piece, 0, 1, to, 0, 1}
                                     : Plane{rows, columns, piece, columns, 1, to, to_stride, 1}});
        } else {
          cast({from_stride == rows ? Plane{1, rows * columns, from, 0, 1, piece, 0, 1}
                                    : Plane{columns, rows, from, from_stride, 1, piece, rows, 1}});
          copy_bytes({{rows, columns, piece, 1, rows, to, to_stride, 1}});
        }
      }
    }
  }
}

template <class From, class To>
HWY_FLATTEN void copy(const Stack& given) {
  if constexpr (sizeof(From) == 1 || sizeof(To) == 1) {
    const Plane& plane = given.first;
    if (plane.destination_column_stride == 1 && plane.source_row_stride == 1 &&
        plane.source_column_stride > 1 && plane.rows > 1) {
      cast_transposed(given, copy<From, To>, sizeof(From), sizeof(To));
      return;
    }
  }
  using Widest = std::conditional_t<(sizeof(From) > sizeof(To)), From, To>;
  using Wide = hn::CappedTag<Lane<Widest>, 32>;
  constexpr int lanes = hn::MaxLanes(Wide());
  const Stack stack = given;
  const Index columns = stack.first.columns;
  const Index from_step = stack.first.source_column_stride;
  const Index to_step = stack.first.destination_column_stride;
  const bool vectors = to_step == 1 && columns >= lanes;
  for_each_plane<From, To>(stack, [&](const Plane& plane) HWY_ATTR {
    for_each_row<From, To>(plane, [&](const From* from, To* to) HWY_ATTR {
      if (vectors && from_step == 1) {
        cover<lanes>(columns, [&](Index at) HWY_ATTR { cast_vector<Wide>(from + at, to + at); });
      } else if (vectors && from_step == 0) {
        const To value = cast_one<To>(*from);
        cover<lanes>(columns, [&](Index at) HWY_ATTR { std::fill_n(to + at, lanes, value); });
      } else {
        for (Index at = 0; at < columns; ++at)
          to[at * to_step] = cast_one<To>(from[at * from_step]);
      }
    });
  });
}

template <class From>
CopyKernel find_from(DataType destination) {
  if constexpr (!std::is_floating_point_v<Lane<From>>) {
    if (destination == DataType::float32) return copy<From, float>;
    if (destination == DataType::bfloat16) return copy<From, BFloat16>;
    if (destination == DataType::float16) return copy<From, Float16>;
  }
  if (destination == DataType::int64) return copy<From, Index>;
  if constexpr (!std::is_same_v<From, std::int32_t>) {
    if (destination == DataType::int32) return copy<From, std::int32_t>;
  }
  const bool to_bool = destination == DataType::boolean;
  if constexpr (std::is_same_v<From, Byte>) {
    return copy<Byte, Byte>;
  } else if constexpr (SmallInteger<From>) {
    return to_bool ? copy<Byte, Byte> : copy_bytes;
  } else {
    return to_bool ? copy<From, Byte> : copy<From, std::int8_t>;
  }
}

CopyKernel find_integer_copy(DataType source, DataType destination) {
  if (source == DataType::float32) return find_from<float>(destination);
  if (source == DataType::bfloat16) return find_from<BFloat16>(destination);
  if (source == DataType::float16) return find_from<Float16>(destination);
  if (source == DataType::int32) return find_from<std::int32_t>(destination);
  if (source == DataType::int8) return find_from<std::int8_t>(destination);
  if (source == DataType::uint8) return find_from<Unsigned>(destination);
  return source == DataType::int64 ? find_from<Index>(destination) : find_from<Byte>(destination);
}

}  // namespace
}  // namespace ranvier::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::kernels {

CopyKernel integer_copy_kernel(Isa isa, DataType source, DataType destination) {
  return RANVIER_CHOOSE(isa, find_integer_copy)(source, destination);
}

}  // namespace ranvier::kernels
#endif
