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

template <class To, class From>
HWY_INLINE To cast_one(From value) {
  if constexpr (NarrowFloat<From>) {
    return cast_one<To>(value.to_float());
  } else if constexpr (NarrowFloat<To>) {
    return To::from_float(cast_one<float>(value));
  } else if constexpr (std::is_same_v<From, Byte> || std::is_same_v<To, Byte>) {
    return static_cast<To>(value != 0);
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
using Lane = std::conditional_t<NarrowFloat<T>, float, T>;

/// Casts as many elements as `Wide` has lanes.
template <class Wide, class From, class To>
HWY_INLINE void cast_vector(const From* from, To* to) {
  using Source = hn::Rebind<Lane<From>, Wide>;
  const hn::Rebind<Lane<To>, Wide> d;
  hn::Vec<Source> x;
  if constexpr (std::is_floating_point_v<Lane<From>>) {
    x = load<Source>(from);
  } else {
    x = hn::LoadU(Source(), from);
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
  if constexpr (std::is_integral_v<From>) {
    if (destination == DataType::float32) return copy<From, float>;
    if (destination == DataType::bfloat16) return copy<From, BFloat16>;
    if (destination == DataType::float16) return copy<From, Float16>;
  }
  return destination == DataType::int64 ? copy<From, Index> : copy<From, Byte>;
}

CopyKernel find_integer_copy(DataType source, DataType destination) {
  if (source == DataType::float32) return find_from<float>(destination);
  if (source == DataType::bfloat16) return find_from<BFloat16>(destination);
  if (source == DataType::float16) return find_from<Float16>(destination);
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
