// The arithmetic interface of core/formulas.h on Highway's vectors, and those formulas compiled
// for it. Highway includes this once for each target.

#if defined(RANVIER_KERNELS_ARITHMETIC_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef RANVIER_KERNELS_ARITHMETIC_INL_H
#undef RANVIER_KERNELS_ARITHMETIC_INL_H
#else
#define RANVIER_KERNELS_ARITHMETIC_INL_H
#endif

#include <hwy/highway.h>

#include <cstddef>
#include <cstdint>
#include <type_traits>

#define RANVIER_ARITHMETIC ranvier::kernels::HWY_NAMESPACE::math
#define RANVIER_FORMULA HWY_ATTR HWY_INLINE

namespace RANVIER_ARITHMETIC {  // NOLINT(modernize-concat-nested-namespaces): it is one macro.

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Ints = hn::RebindToSigned<Floats>;
using Real = hn::Vec<Floats>;
using Mask = hn::Mask<Floats>;
using Bits = hn::Vec<Ints>;

template <class T>
RANVIER_FORMULA Real real(T value) {
  if constexpr (std::is_arithmetic_v<T>) {
    return hn::Set(Floats(), static_cast<float>(value));
  } else {
    return value;
  }
}

RANVIER_FORMULA Real add(auto a, auto b) { return hn::Add(real(a), real(b)); }
RANVIER_FORMULA Real sub(auto a, auto b) { return hn::Sub(real(a), real(b)); }
RANVIER_FORMULA Real mul(auto a, auto b) { return hn::Mul(real(a), real(b)); }
RANVIER_FORMULA Real div(auto a, auto b) { return hn::Div(real(a), real(b)); }
RANVIER_FORMULA Real mul_add(auto a, auto b, auto c) {
  return hn::MulAdd(real(a), real(b), real(c));
}

RANVIER_FORMULA Real fused_mul_add(auto a, auto b, auto c) {
#if HWY_NATIVE_FMA
  return mul_add(a, b, c);
#else
  // A double holds the product of two floats exactly.
  const hn::Repartition<double, Floats> wide;
  const hn::Half<Floats> half;
  const auto lower =
      hn::MulAdd(hn::PromoteLowerTo(wide, real(a)), hn::PromoteLowerTo(wide, real(b)),
                 hn::PromoteLowerTo(wide, real(c)));
  const auto upper =
      hn::MulAdd(hn::PromoteUpperTo(wide, real(a)), hn::PromoteUpperTo(wide, real(b)),
                 hn::PromoteUpperTo(wide, real(c)));
  return hn::Combine(Floats(), hn::DemoteTo(half, upper), hn::DemoteTo(half, lower));
#endif
}

RANVIER_FORMULA Mask less(auto a, auto b) { return hn::Lt(real(a), real(b)); }
RANVIER_FORMULA Mask equal(auto a, auto b) { return hn::Eq(real(a), real(b)); }
RANVIER_FORMULA bool all(Mask mask) { return hn::AllTrue(Floats(), mask); }
RANVIER_FORMULA bool any(Mask mask) { return !hn::AllFalse(Floats(), mask); }
RANVIER_FORMULA Real select(Mask mask, auto yes, auto no) {
  return hn::IfThenElse(mask, real(yes), real(no));
}

// x86's minimum and maximum give their second operand when either is NaN. Arm's drop the NaN.
RANVIER_FORMULA Real at_least(Real x, auto bound) {
  return HWY_ARCH_X86 ? hn::Max(real(bound), x) : select(less(x, bound), bound, x);
}
RANVIER_FORMULA Real at_most(Real x, auto bound) {
  return HWY_ARCH_X86 ? hn::Min(real(bound), x) : select(less(bound, x), bound, x);
}

RANVIER_FORMULA Real negate(Real x) { return hn::Neg(x); }
RANVIER_FORMULA Real abs(Real x) { return hn::Abs(x); }
RANVIER_FORMULA Real sqrt(Real x) { return hn::Sqrt(x); }
RANVIER_FORMULA Real copy_sign(Real magnitude, Real sign) { return hn::CopySign(magnitude, sign); }
RANVIER_FORMULA Real round(Real x) { return hn::Round(x); }
// Highway's emulations for SSE2 lose the sign of a zero.
RANVIER_FORMULA Real floor(Real x) { return copy_sign(hn::Floor(x), x); }
RANVIER_FORMULA Real ceil(Real x) { return copy_sign(hn::Ceil(x), x); }

HWY_ATTR HWY_NOINLINE inline Real each_lane(Real x, double (*function)(double)) {
  HWY_ALIGN float lanes[hn::MaxLanes(Floats())];
  hn::Store(x, Floats(), lanes);
  for (std::size_t i = 0; i < hn::Lanes(Floats()); ++i)
    lanes[i] = static_cast<float>(function(lanes[i]));
  return hn::Load(Floats(), lanes);
}

inline constexpr int mantissa_bits = 23;
inline constexpr int exponent_bias = 127;

RANVIER_FORMULA Bits bits_of(Real x) { return hn::BitCast(Ints(), x); }
RANVIER_FORMULA Real from_bits(Bits bits) { return hn::BitCast(Floats(), bits); }

/// A word whose low bits hold the whole number n + offset.
RANVIER_FORMULA Bits low_bits(Real n, int offset = 0) { return bits_of(add(n, 0x1.8p23 + offset)); }

RANVIER_FORMULA Mask has_bit(Real n, int bit) {
  return hn::RebindMask(Floats(), hn::TestBit(low_bits(n), hn::Set(Ints(), 1 << bit)));
}

RANVIER_FORMULA Real power_of_two(Real n, int offset = 0) {
  return from_bits(hn::ShiftLeft<mantissa_bits>(low_bits(n, exponent_bias + offset)));
}

RANVIER_FORMULA Real split(Real x, Real& exponent) {
  const Bits above_root = hn::Sub(bits_of(x), bits_of(real(0.70710678F)));
  const Bits whole = hn::ShiftRight<mantissa_bits>(above_root);
  exponent = hn::ConvertTo(Floats(), whole);
  return from_bits(hn::Sub(bits_of(x), hn::ShiftLeft<mantissa_bits>(whole)));
}

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3

inline constexpr bool look_up_is_fast = true;

RANVIER_FORMULA Real look_up(const float (&table)[32], Real index) {
  return Real{_mm512_permutex2var_ps(_mm512_loadu_ps(table), low_bits(index).raw,
                                     _mm512_loadu_ps(table + 16))};
}

RANVIER_FORMULA Real scale(Real x, Real n) {
  return Real{_mm512_maskz_scalef_ps(0xFFFF, x.raw, n.raw)};
}
RANVIER_FORMULA Real scale_bounded(Real x, Real n) { return scale(x, n); }
RANVIER_FORMULA Real scale_normal(Real x, Real n) { return scale(x, n); }

#else

inline constexpr bool look_up_is_fast = false;

RANVIER_FORMULA Real look_up(const float (&table)[32], Real index) {
  return hn::GatherIndex(Floats(), table, hn::And(low_bits(index), hn::Set(Ints(), 31)));
}

RANVIER_FORMULA Real scale(Real x, Real n) {
  const Real half = round(mul(n, 0.5F));
  return mul(mul(x, power_of_two(half)), power_of_two(sub(n, half)));
}
RANVIER_FORMULA Real scale_bounded(Real x, Real n) {
  return mul(mul(x, power_of_two(n, 64)), 0x1p-64F);
}
RANVIER_FORMULA Real scale_normal(Real x, Real n) {
  return from_bits(hn::Add(bits_of(x), hn::ShiftLeft<mantissa_bits>(low_bits(n))));
}

#endif

}  // namespace RANVIER_ARITHMETIC

#include "core/formulas.h"
#include "core/formulas_binary.h"

#undef RANVIER_ARITHMETIC
#undef RANVIER_FORMULA

#endif
