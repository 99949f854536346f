#pragma once

// The arithmetic interface of core/formulas.h on one float, and those formulas compiled for it
// twice: `precise` keeps float32's bounds, and `quick` is for results of 16 bits.

#include <cmath>

#include "backends/cuda/kernels/elements.cuh"

#define RANVIER_FORMULA RANVIER_DEVICE

// Both are within this namespace, so its functions hide C's of the same names.
namespace ranvier::backends::cuda::math {

using Real = float;
using Mask = bool;

RANVIER_FORMULA Real real(auto value) { return static_cast<float>(value); }
// These intrinsics are never fused.
RANVIER_FORMULA Real add(auto a, auto b) { return __fadd_rn(real(a), real(b)); }
RANVIER_FORMULA Real sub(auto a, auto b) { return __fsub_rn(real(a), real(b)); }
RANVIER_FORMULA Real mul(auto a, auto b) { return __fmul_rn(real(a), real(b)); }
RANVIER_FORMULA Real mul_add(auto a, auto b, auto c) { return fmaf(real(a), real(b), real(c)); }
RANVIER_FORMULA Real fused_mul_add(auto a, auto b, auto c) { return mul_add(a, b, c); }

RANVIER_FORMULA Mask less(auto a, auto b) { return real(a) < real(b); }
RANVIER_FORMULA Mask equal(auto a, auto b) { return real(a) == real(b); }
RANVIER_FORMULA bool all(Mask mask) { return mask; }
RANVIER_FORMULA bool any(Mask mask) { return mask; }
RANVIER_FORMULA Real select(Mask mask, auto yes, auto no) { return mask ? real(yes) : real(no); }
RANVIER_FORMULA Real at_least(Real x, auto bound) { return select(less(x, bound), bound, x); }
RANVIER_FORMULA Real at_most(Real x, auto bound) { return select(less(bound, x), bound, x); }

RANVIER_FORMULA Real negate(Real x) { return -x; }
RANVIER_FORMULA Real abs(Real x) { return fabsf(x); }
RANVIER_FORMULA Real sqrt(Real x) { return __fsqrt_rn(x); }
RANVIER_FORMULA Real round(Real x) { return rintf(x); }
RANVIER_FORMULA Real floor(Real x) { return floorf(x); }
RANVIER_FORMULA Real ceil(Real x) { return ceilf(x); }
RANVIER_FORMULA Real copy_sign(Real magnitude, Real sign) { return copysignf(magnitude, sign); }

template <class Function>
__device__ __noinline__ Real each_lane(Real x, Function function) {
  return function(x);
}

inline constexpr int mantissa_bits = 23;
inline constexpr int exponent_bias = 127;

/// A word whose low bits hold the whole number n + offset.
RANVIER_FORMULA unsigned low_bits(Real n, int offset = 0) {
  return __float_as_uint(add(n, 0x1.8p23 + offset));
}

RANVIER_FORMULA Mask has_bit(Real n, int bit) { return (low_bits(n) >> bit & 1) != 0; }

RANVIER_FORMULA Real power_of_two(Real n, int offset = 0) {
  return __uint_as_float(low_bits(n, exponent_bias + offset) << mantissa_bits);
}

RANVIER_FORMULA Real split(Real x, Real& exponent) {
  const int whole = (__float_as_int(x) - __float_as_int(0.70710678F)) >> mantissa_bits;
  exponent = static_cast<float>(whole);
  return __int_as_float(__float_as_int(x) - (whole << mantissa_bits));
}

RANVIER_FORMULA Real scale(Real x, Real n) {
  const Real half = round(mul(n, 0.5F));
  return mul(mul(x, power_of_two(half)), power_of_two(sub(n, half)));
}
RANVIER_FORMULA Real scale_bounded(Real x, Real n) {
  return mul(mul(x, power_of_two(n, 64)), 0x1p-64F);
}
RANVIER_FORMULA Real scale_normal(Real x, Real n) {
  return __uint_as_float(__float_as_uint(x) + (low_bits(n) << mantissa_bits));
}

inline constexpr bool look_up_is_fast = false;
RANVIER_FORMULA Real look_up(const float (&table)[32], Real index) {
  return table[low_bits(index) % 32];
}

namespace precise {
RANVIER_FORMULA Real div(auto a, auto b) { return __fdiv_rn(real(a), real(b)); }
}  // namespace precise

namespace quick {
RANVIER_FORMULA Real div(auto a, auto b) { return __fdividef(real(a), real(b)); }
}  // namespace quick

}  // namespace ranvier::backends::cuda::math

#define RANVIER_ARITHMETIC ranvier::backends::cuda::math::precise
#include "core/formulas.h"
#include "core/formulas_binary.h"
#undef RANVIER_ARITHMETIC

#define RANVIER_ARITHMETIC ranvier::backends::cuda::math::quick
#define RANVIER_QUICK_EXP __expf
#include "core/formulas.h"  // NOLINT(readability-duplicate-include)
#undef RANVIER_QUICK_EXP
#undef RANVIER_ARITHMETIC
#undef RANVIER_FORMULA
