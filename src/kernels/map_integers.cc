#include "kernels/map.h"

#define RANVIER_SKIPPED_TARGETS HWY_SVE  // As for floats.
#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/map_integers.cc"
#include <hwy/foreach_target.h>

#include <cstdint>

#include "kernels/map-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ranvier::kernels::HWY_NAMESPACE {
namespace {

using Longs = hn::ScalableTag<Index>;
using Unsigned = hn::RebindToUnsigned<Longs>;
using V = Lanes<Index>;

HWY_INLINE V constant(Index value) { return hn::Set(Longs(), value); }

// These go through unsigned lanes, where wrapping is defined on every target.
HWY_INLINE auto bits(V x) { return hn::BitCast(Unsigned(), x); }
HWY_INLINE V plus(V a, V b) { return hn::BitCast(Longs(), hn::Add(bits(a), bits(b))); }
HWY_INLINE V minus(V a, V b) { return hn::BitCast(Longs(), hn::Sub(bits(a), bits(b))); }
HWY_INLINE V mul(V a, V b) { return hn::BitCast(Longs(), hn::Mul(bits(a), bits(b))); }

HWY_INLINE V add(const MapConstants& constants, V a, V b) {
  const Index factor = constants.integers[0];
  return plus(a, factor == 1 ? b : mul(b, constant(factor)));
}

HWY_INLINE V abs(V x) { return hn::IfNegativeThenElse(x, minus(constant(0), x), x); }

HWY_INLINE V clip(const MapConstants& constants, V x) {
  return hn::Min(hn::Max(x, constant(constants.integers[0])), constant(constants.integers[1]));
}

HWY_NOINLINE V div_trunc(V a, V b) {
  // Below 2^52, a quotient of doubles cannot round up to the next integer.
  if (hn::AllTrue(Unsigned(), hn::Eq(hn::ShiftRight<52>(bits(abs(a))), hn::Zero(Unsigned())))) {
    const hn::RebindToFloat<Longs> doubles;
    return hn::ConvertTo(Longs(), hn::Div(hn::ConvertTo(doubles, a), hn::ConvertTo(doubles, b)));
  }
  HWY_ALIGN Index quotients[hn::MaxLanes(Longs())];
  HWY_ALIGN Index divisors[hn::MaxLanes(Longs())];
  // The instruction traps for a zero, and for the lowest number over -1.
  const auto negates = hn::Eq(b, constant(-1));
  const auto traps = hn::Or(negates, hn::Eq(b, constant(0)));
  hn::Store(hn::IfThenElse(negates, minus(constant(0), a), a), Longs(), quotients);
  hn::Store(hn::IfThenElse(traps, constant(1), b), Longs(), divisors);
  for (std::size_t i = 0; i < hn::Lanes(Longs()); ++i) quotients[i] /= divisors[i];
  return hn::Load(Longs(), quotients);
}

HWY_INLINE V fmod(V a, V b) { return minus(a, mul(div_trunc(a, b), b)); }

/// -1 where a division that leaves `rest` has rounded its quotient up, and 0 elsewhere.
HWY_INLINE V rounded_up(V rest, V divisor) {
  const V signs_differ = hn::BroadcastSignBit(hn::Xor(rest, divisor));
  return hn::IfThenZeroElse(hn::Eq(rest, constant(0)), signs_differ);
}

HWY_INLINE V remainder(V a, V b) {
  const V rest = fmod(a, b);
  return plus(rest, hn::And(rounded_up(rest, b), b));
}

HWY_INLINE V div_floor(V a, V b) {
  const V quotient = div_trunc(a, b);
  return plus(quotient, rounded_up(minus(a, mul(quotient, b)), b));
}

/// A negative exponent gives the whole part of the power, and 0 for a base of 0.
HWY_NOINLINE V pow(V base, V exponent) {
  const V one = constant(1);
  const auto vanishes = hn::AndNot(hn::Eq(abs(base), one), hn::Lt(exponent, constant(0)));
  V power = hn::IfThenZeroElse(vanishes, one);
  for (V left = hn::IfNegativeThenElse(exponent, hn::And(exponent, one), exponent);
       !hn::AllTrue(Longs(), hn::Eq(left, constant(0))); left = hn::ShiftRight<1>(left)) {
    power = hn::IfThenElse(hn::TestBit(left, one), mul(power, base), power);
    base = mul(base, base);
  }
  return power;
}

HWY_INLINE Lanes<Byte> logical_not(Lanes<Byte> x) {
  return hn::Xor(x, hn::Set(hn::ScalableTag<Byte>(), 1));
}

template <class T>
HWY_INLINE Lanes<T> minimum(Lanes<T> a, Lanes<T> b) {
  return hn::Min(a, b);
}
template <class T>
HWY_INLINE Lanes<T> maximum(Lanes<T> a, Lanes<T> b) {
  return hn::Max(a, b);
}

template <class T>
MapKernel find_for_both(MapFunction function) {
  if (function == MapFunction::minimum) return BinaryLoop<minimum<T>, T>::run;
  if (function == MapFunction::maximum) return BinaryLoop<maximum<T>, T>::run;
  return Common<T>::find(function);
}

MapKernel find_integer_map(MapFunction function, DataType type) {
  if (type == DataType::boolean) {
    return function == MapFunction::logical_not ? UnaryLoop<logical_not, Byte>::run
                                                : find_for_both<Byte>(function);
  }
  switch (function) {
    case MapFunction::add: return BinaryLoop<add, Index>::run;
    case MapFunction::mul: return BinaryLoop<mul, Index>::run;
    case MapFunction::div_trunc: return BinaryLoop<div_trunc, Index>::run;
    case MapFunction::div_floor: return BinaryLoop<div_floor, Index>::run;
    case MapFunction::remainder: return BinaryLoop<remainder, Index>::run;
    case MapFunction::fmod: return BinaryLoop<fmod, Index>::run;
    case MapFunction::pow: return BinaryLoop<pow, Index>::run;
    case MapFunction::abs: return UnaryLoop<abs, Index>::run;
    case MapFunction::clip: return UnaryLoop<clip, Index>::run;
    default: return find_for_both<Index>(function);
  }
}

}  // namespace
}  // namespace ranvier::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::kernels {

MapKernel integer_map_kernel(Isa isa, MapFunction function, DataType type) {
  return RANVIER_CHOOSE(isa, find_integer_map)(function, type);
}

}  // namespace ranvier::kernels
#endif
