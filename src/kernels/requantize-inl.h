// From floats to bytes, in registers. Highway includes this once for each target.

#if defined(RANVIER_KERNELS_REQUANTIZE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef RANVIER_KERNELS_REQUANTIZE_INL_H
#undef RANVIER_KERNELS_REQUANTIZE_INL_H
#else
#define RANVIER_KERNELS_REQUANTIZE_INL_H
#endif

#include <array>
#include <bit>

#include "kernels/requantize.h"
#include "kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ranvier::kernels::HWY_NAMESPACE {

using Sums = hn::RebindToSigned<Floats>;
using Bytes = hn::Repartition<std::uint8_t, Floats>;

inline constexpr bool masks_bytes = HWY_ARCH_X86 && vector_registers == 32;

/// Adding this rounds a small float, and leaves the integer in its low bits.
inline constexpr float rounding_addend = 0x1.8p23F;

/// The integer nearest to `value` within the bounds, in the low bits of each lane. Those bits rise
/// with the value, so they are clamped as integers, for which a core has more units.
HWY_INLINE hn::Vec<Sums> level_between(Vector value, float lower, float upper) {
  const auto bits = [](Vector each) HWY_ATTR {
    return hn::BitCast(Sums(), hn::Add(each, hn::Set(Floats(), rounding_addend)));
  };
  return hn::Min(hn::Max(bits(value), bits(hn::Set(Floats(), lower))),
                 bits(hn::Set(Floats(), upper)));
}

/// The level of a value after all of `steps`, if they do not continue.
HWY_INLINE hn::Vec<Sums> first_level(Vector value, const ByteSteps& steps) {
  return level_between(value, steps.lower, steps.upper);
}

/// The same, if they do. `addend` may be null.
template <class Count>
HWY_INLINE hn::Vec<Sums> second_level(Vector value, const ByteSteps& steps,
                                      const std::uint8_t* addend, Count count) {
  const Floats d;
  value = steps.rounds_first
              ? hn::Sub(hn::BitCast(d, first_level(value, steps)), hn::Set(d, rounding_addend))
              : hn::Min(hn::Max(value, hn::Set(d, steps.lower)), hn::Set(d, steps.upper));
  Vector other = hn::Set(d, steps.shift);
  if (addend != nullptr) {
    const auto bytes = load_lanes(hn::Rebind<std::uint8_t, Floats>(), addend, count);
    const auto levels = hn::Xor(hn::PromoteTo(Sums(), bytes), hn::Set(Sums(), steps.addend_flip));
    other = hn::MulAdd(hn::ConvertTo(d, levels), hn::Set(d, steps.addend_scale), other);
  }
  return level_between(hn::MulAdd(value, hn::Set(d, steps.rescale), other), steps.second_lower,
                       steps.second_upper);
}

/// Without masks, this takes too much code to repeat for each row of a tile.
template <class V>
HWY_NOINLINE void store_some(V bytes, std::uint8_t* to, Index count) {
  store_lanes(bytes, hn::DFromV<V>(), to, count);
}

/// Stores `count` bytes of up to four vectors of levels.
template <std::size_t Vectors, class Count>
HWY_INLINE void store_levels(const std::array<hn::Vec<Sums>, Vectors>& levels,
                             std::uint8_t zero_point, std::uint8_t* to, Count count) {
  const auto word = [&](std::size_t i) HWY_ATTR {
    return hn::BitCast(hn::RebindToUnsigned<Floats>(), levels[std::min(i, Vectors - 1)]);
  };
  constexpr std::size_t whole = Vectors * hn::MaxLanes(Floats());
  const hn::CappedTag<std::uint8_t, std::bit_ceil(whole)> d;
  const hn::Repartition<std::uint16_t, Floats> halves;
  auto narrowed = hn::Set(d, zero_point);
  if constexpr (Vectors == 1) {
    narrowed = hn::Add(narrowed, hn::TruncateTo(d, word(0)));
  } else if constexpr (Vectors == 2) {
    narrowed =
        hn::Add(narrowed, hn::TruncateTo(d, hn::OrderedTruncate2To(halves, word(0), word(1))));
  } else {
    narrowed = hn::Add(narrowed,
                       hn::OrderedTruncate2To(d, hn::OrderedTruncate2To(halves, word(0), word(1)),
                                              hn::OrderedTruncate2To(halves, word(2), word(3))));
  }
  if constexpr (std::is_same_v<Count, Whole> && Vectors == 3) {
    store_lanes(narrowed, d, to, Index{whole});
  } else if constexpr (masks_bytes || std::is_same_v<Count, Whole>) {
    store_lanes(narrowed, d, to, count);
  } else if (Vectors != 3 && count == Index{whole}) {
    hn::StoreU(narrowed, d, to);
  } else {
    store_some(narrowed, to, count);
  }
}

}  // namespace ranvier::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
