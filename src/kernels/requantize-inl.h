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

/// Adding this rounds a small float, and leaves the integer in its low bits.
inline constexpr float rounding_addend = 0x1.8p23F;

HWY_INLINE Vector between(Vector value, float lower, float upper) {
  return hn::Min(hn::Max(value, hn::Set(Floats(), lower)), hn::Set(Floats(), upper));
}

/// The second half of `ByteSteps`. `addend` may be null.
template <class Count>
HWY_INLINE Vector continue_steps(Vector value, const ByteSteps& steps, const std::uint8_t* addend,
                                 Count count) {
  const Floats d;
  const Vector rounder = hn::Set(d, steps.rounds_first ? rounding_addend : 0.0F);
  value = hn::Sub(hn::Add(between(value, steps.lower, steps.upper), rounder), rounder);
  Vector other = hn::Set(d, steps.shift);
  if (addend != nullptr) {
    const auto bytes = load_lanes(hn::Rebind<std::uint8_t, Floats>(), addend, count);
    const auto levels = hn::Xor(hn::PromoteTo(Sums(), bytes), hn::Set(Sums(), steps.addend_flip));
    other = hn::MulAdd(hn::ConvertTo(d, levels), hn::Set(d, steps.addend_scale), other);
  }
  return between(hn::MulAdd(value, hn::Set(d, steps.rescale), other), steps.second_lower,
                 steps.second_upper);
}

/// Rounds up to four vectors of values that are within their bounds, and stores `count` bytes.
template <std::size_t Vectors, class Count>
HWY_INLINE void store_levels(const std::array<Vector, Vectors>& values, std::uint8_t zero_point,
                             std::uint8_t* to, Count count) {
  const auto word = [&](std::size_t i) HWY_ATTR {
    const Vector value = values[std::min(i, Vectors - 1)];
    return hn::BitCast(hn::RebindToUnsigned<Floats>(),
                       hn::Add(value, hn::Set(Floats(), rounding_addend)));
  };
  const hn::Repartition<std::uint16_t, Floats> halves;
  const auto first = hn::OrderedTruncate2To(halves, word(0), word(1));
  const auto second = Vectors > 2 ? hn::OrderedTruncate2To(halves, word(2), word(3)) : first;
  const auto bytes =
      hn::Add(hn::OrderedTruncate2To(Bytes(), first, second), hn::Set(Bytes(), zero_point));
  constexpr std::size_t whole = Vectors * hn::MaxLanes(Floats());
  const hn::CappedTag<std::uint8_t, std::bit_ceil(whole)> d;
  if constexpr (std::is_same_v<Count, Whole> && Vectors == 3) {
    hn::StoreN(bytes, Bytes(), to, whole);
  } else {
    store_lanes(hn::ResizeBitCast(d, bytes), d, to, count);
  }
}

}  // namespace ranvier::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
