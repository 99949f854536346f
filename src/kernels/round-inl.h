// Stores that round with the CPU's bfloat16 instruction where it gives the right bits, which is for
// all but subnormals. Highway includes this once for each target.

#if defined(RANVIER_KERNELS_ROUND_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef RANVIER_KERNELS_ROUND_INL_H
#undef RANVIER_KERNELS_ROUND_INL_H
#else
#define RANVIER_KERNELS_ROUND_INL_H
#endif

#include <type_traits>

#include "kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ranvier::kernels::HWY_NAMESPACE {

#if HWY_TARGET == HWY_AVX3_ZEN4 && HWY_NATIVE_DOT_BF16
HWY_INLINE __mmask16 subnormal_lanes(Vector value) {
  constexpr int subnormal = 0x20;
  return _mm512_fpclass_ps_mask(value.raw, subnormal);
}
#endif

/// Gives the same bits as `store`.
template <class To, class Count>
HWY_INLINE void store_rounded(Vector value, To* to, Count count) {
#if HWY_TARGET == HWY_AVX3_ZEN4 && HWY_NATIVE_DOT_BF16
  if constexpr (std::is_same_v<To, BFloat16>) {
    if (HWY_LIKELY(subnormal_lanes(value) == 0)) {
      const auto rounded = hn::DemoteTo(hn::Rebind<hwy::bfloat16_t, Floats>(), value);
      store_lanes(hn::BitCast(Halves<Floats>(), rounded), Halves<Floats>(), &to->bits, count);
      return;
    }
  }
#endif
  store(value, to, count);
}

}  // namespace ranvier::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
