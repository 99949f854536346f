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

#include "kernels/copy_rows-inl.h"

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
    using Limits = std::numeric_limits<Index>;
    if (std::abs(value) < 0x1p63F) return static_cast<Index>(value);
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
    } else if constexpr (std::is_same_v<To, Index>) {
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
    } else {
      y = hn::ConvertTo(d, words);
    }
  } else if constexpr (SmallInteger<To>) {
    y = hn::BitCast(d, hn::TruncateTo(hn::RebindToUnsigned<decltype(d)>(), low_bits(x)));
  } else if constexpr (std::is_same_v<To, Index>) {
    y = hn::PromoteTo(d, hn::IfThenZeroElse(hn::IsNaN(x), x));
  } else {
    y = hn::DemoteTo(d, x);
  }

  if constexpr (std::is_floating_point_v<Lane<To>>) {
    store(y, to);
  } else {
    hn::StoreU(y, d, to);
  }
}

template <class From, class To>
HWY_FLATTEN void copy(const Stack& given) {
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
  const bool to_bool = destination == DataType::boolean;
  if constexpr (std::is_same_v<From, Byte>) {
    return copy<Byte, Byte>;
  } else if constexpr (SmallInteger<From>) {
    return to_bool ? copy<Byte, Byte> : copy<std::int8_t, std::int8_t>;
  } else {
    return to_bool ? copy<From, Byte> : copy<From, std::int8_t>;
  }
}

CopyKernel find_integer_copy(DataType source, DataType destination) {
  if (source == DataType::float32) return find_from<float>(destination);
  if (source == DataType::bfloat16) return find_from<BFloat16>(destination);
  if (source == DataType::float16) return find_from<Float16>(destination);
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
