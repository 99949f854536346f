#include "kernels/map.h"

// These loops are bound by memory, so longer vectors would gain little. NEON's serve SVE.
#define RANVIER_SKIPPED_TARGETS HWY_SVE
#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/map_floats.cc"
#include <hwy/foreach_target.h>

#include <cmath>

#include "kernels/map-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ranvier::kernels::HWY_NAMESPACE {
namespace {

using math::less;
using math::Mask;
using math::select;

HWY_INLINE Vector add(const MapConstants& constants, Vector a, Vector b) {
  return math::mul_add(b, constants.scales[0], a);
}
HWY_INLINE Vector mul(Vector a, Vector b) { return hn::Mul(a, b); }
HWY_INLINE Vector div(Vector a, Vector b) { return hn::Div(a, b); }

HWY_INLINE Vector div_trunc(Vector a, Vector b) {
  const Vector quotient = hn::Div(a, b);
  return hn::CopySign(hn::Trunc(quotient), quotient);
}

HWY_NOINLINE Vector fmod_by_lanes(Vector a, Vector b) {
  HWY_ALIGN float dividends[hn::MaxLanes(Floats())];
  HWY_ALIGN float divisors[hn::MaxLanes(Floats())];
  store(a, dividends);
  store(b, divisors);
  for (Index i = 0; i < float_lanes(); ++i) dividends[i] = std::fmod(dividends[i], divisors[i]);
  return load(dividends);
}

/// Exact. While the quotient's whole part fits a float, rounding can only make it one too large.
HWY_NOINLINE Vector fmod(Vector a, Vector b) {
  const Vector dividend = hn::Abs(a);
  const Vector divisor = hn::Abs(b);
  const Vector quotient = hn::Div(dividend, divisor);
  if (math::any(less(0x1p23F, quotient))) [[unlikely]] {
    return fmod_by_lanes(a, b);
  }
  const Vector rest = math::fused_mul_add(hn::Neg(hn::Trunc(quotient)), divisor, dividend);
  const Vector size = select(less(rest, 0), hn::Add(rest, divisor), rest);
  return hn::CopySign(select(less(dividend, divisor), dividend, size), a);
}

HWY_INLINE Vector remainder(Vector a, Vector b) { return math::floored_rest(fmod(a, b), b); }
HWY_NOINLINE Vector div_floor(Vector a, Vector b) {
  return math::floored_quotient(a, b, fmod(a, b));
}
HWY_NOINLINE Vector pow(Vector a, Vector b) { return math::power(a, b); }

HWY_INLINE Mask is_nan(Vector x) { return hn::IsNaN(x); }
HWY_INLINE Mask is_infinite(Vector x) { return hn::IsInf(x); }
HWY_INLINE Vector prelu(Vector x, Vector slope) { return math::leaky_relu(x, slope); }

HWY_INLINE Vector nearest_bfloat16(Vector x) {
  const auto upper_half = hn::Set(hn::RebindToUnsigned<Floats>(), 0xFFFF'0000);
  return hn::And(round_to_bfloat16(x), hn::BitCast(Floats(), upper_half));
}
HWY_INLINE Vector nearest_float16(Vector x) { return from_float16(Floats(), to_float16(x)); }

template <class... Others>
HWY_INLINE Vector sum(const MapConstants& constants, Vector first, Lanes<Others>... others) {
  const float* scale = constants.scales.data();
  Vector total = math::mul(first, *scale);
  ((total = math::mul_add(others, *++scale, total)), ...);
  return total;
}

template <class... Others>
using SumLoop = MapLoop<sum<Others...>, float, float, float, Others...>;

MapKernel find_float_map(MapFunction function) {
  switch (function) {
    case MapFunction::add: return BinaryLoop<add, float>::run_specialized;
    case MapFunction::mul: return BinaryLoop<mul, float>::run_specialized;
    case MapFunction::div: return BinaryLoop<div, float>::run;
    case MapFunction::div_trunc: return BinaryLoop<div_trunc, float>::run;
    case MapFunction::div_floor: return BinaryLoop<div_floor, float>::run;
    case MapFunction::remainder: return BinaryLoop<remainder, float>::run;
    case MapFunction::fmod: return BinaryLoop<fmod, float>::run;
    case MapFunction::pow: return BinaryLoop<pow, float>::run;
    case MapFunction::minimum: return BinaryLoop<math::minimum, float>::run;
    case MapFunction::maximum: return BinaryLoop<math::maximum, float>::run;
    case MapFunction::prelu: return BinaryLoop<prelu, float>::run_specialized;
    case MapFunction::isnan: return UnaryLoop<is_nan, float, Byte>::run;
    case MapFunction::isinf: return UnaryLoop<is_infinite, float, Byte>::run;
    case MapFunction::nearest_bfloat16: return UnaryLoop<nearest_bfloat16, float>::run;
    case MapFunction::nearest_float16: return UnaryLoop<nearest_float16, float>::run;
    case MapFunction::sum_of_1: return SumLoop<>::run;
    case MapFunction::sum_of_2: return SumLoop<float>::run;
    case MapFunction::sum_of_3: return SumLoop<float, float>::run;
    case MapFunction::sum_of_4: return SumLoop<float, float, float>::run;
    default: return Common<float>::find(function);
  }
}

}  // namespace
}  // namespace ranvier::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::kernels {

MapKernel float_map_kernel(Isa isa, MapFunction function) {
  return RANVIER_CHOOSE(isa, find_float_map)(function);
}

}  // namespace ranvier::kernels
#endif
