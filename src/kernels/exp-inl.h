// The exponential of softmax and attention. Highway includes this once for each target.

#if defined(RANVIER_KERNELS_EXP_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef RANVIER_KERNELS_EXP_INL_H
#undef RANVIER_KERNELS_EXP_INL_H
#else
#define RANVIER_KERNELS_EXP_INL_H
#endif

#include <cstddef>
#include <iterator>

#include "kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ranvier::kernels::HWY_NAMESPACE {

/// The terms of 2^f for |f| <= 1/2, which are those of exp(f ln 2).
inline constexpr auto exp2_near_zero = [] {
  struct {
    float terms[1 + std::size(coefficients::expm1_ratio)] = {1};
  } result;
  double power = 1;
  for (std::size_t i = 0; const float term : coefficients::expm1_ratio) {
    power *= math::ln2;
    result.terms[++i] = static_cast<float>(term * power);
  }
  return result;
}();

/// exp(x) for x <= 0, -infinity and NaN. Its relative error grows as 1e-7 |x|, like that of the
/// subtraction that gave x. Results below the smallest normal number may be zero.
HWY_INLINE Vector exp_nonpositive(Vector x) {
  const Vector power = math::mul(x, math::log2e);
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  // The fraction of -infinity is zero here, so nothing needs clamping.
  const Vector fraction{_mm512_reduce_ps(power.raw, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC)};
  return math::scale(math::polynomial(fraction, exp2_near_zero.terms), hn::Sub(power, fraction));
#else
  const Vector bounded = math::at_least(power, -math::exponent_bias);
  const Vector whole = math::round(bounded);
  return hn::Mul(math::polynomial(hn::Sub(bounded, whole), exp2_near_zero.terms),
                 math::power_of_two(whole));
#endif
}

}  // namespace ranvier::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
