// Loads and stores that the kernels share. Highway includes this once for each target.

#if defined(RANVIER_KERNELS_VECTOR_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef RANVIER_KERNELS_VECTOR_INL_H
#undef RANVIER_KERNELS_VECTOR_INL_H
#else
#define RANVIER_KERNELS_VECTOR_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "core/integer.h"
#include "kernels/arithmetic-inl.h"
#include "kernels/finish.h"
#include "ranvier/data_type.h"

HWY_BEFORE_NAMESPACE();
namespace ranvier::kernels::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;

/// The bits of a 16-bit float for each lane of `D`.
template <class D>
using Halves = hn::Rebind<std::uint16_t, D>;

template <class T>
concept NarrowFloat = std::is_same_v<T, BFloat16> || std::is_same_v<T, Float16>;

HWY_INLINE float to_float(float value) { return value; }
HWY_INLINE float to_float(NarrowFloat auto value) { return value.to_float(); }

/// Calls `visit` with a value of the C++ type for float32, bfloat16 or float16.
template <class Visit>
auto with_float_type(DataType type, const Visit& visit) {
  if (type == DataType::bfloat16) return visit(BFloat16{});
  if (type == DataType::float16) return visit(Float16{});
  return visit(float{});
}

inline constexpr int vector_registers = HWY_ARCH_X86 && HWY_TARGET > HWY_AVX3 ? 16 : 32;

HWY_INLINE Index float_lanes() { return static_cast<Index>(hn::Lanes(Floats())); }

/// As a count of lanes: all of them, known at compile time.
struct Whole {};

constexpr bool is_within(Index /*lane*/, Whole /*count*/) { return true; }
constexpr bool is_within(Index lane, Index count) { return lane < count; }

template <class Body, int... I>
HWY_INLINE HWY_FLATTEN void unrolled(const Body& body,
                                     std::integer_sequence<int, I...> /*indices*/) {
  (body(std::integral_constant<int, I>()), ...);
}

/// Calls `body(i)` for each i below `Count`, as constants, so that arrays stay in registers.
template <int Count, class Body>
HWY_INLINE void unrolled(const Body& body) {
  unrolled(body, std::make_integer_sequence<int, Count>());
}

template <class D>
HWY_INLINE hn::Vec<D> load_lanes(D d, const hn::TFromD<D>* from, Whole /*count*/) {
  return hn::LoadU(d, from);
}
/// Touches only `count` elements. The other lanes are zero.
template <class D>
HWY_INLINE hn::Vec<D> load_lanes(D d, const hn::TFromD<D>* from, Index count) {
  return hn::LoadN(d, from, static_cast<std::size_t>(count));
}
template <class D>
HWY_INLINE void store_lanes(hn::Vec<D> value, D d, hn::TFromD<D>* to, Whole /*count*/) {
  hn::StoreU(value, d, to);
}
template <class D>
HWY_INLINE void store_lanes(hn::Vec<D> value, D d, hn::TFromD<D>* to, Index count) {
  hn::StoreN(value, d, to, static_cast<std::size_t>(count));
}

template <class D = Floats, class Count = Whole>
HWY_INLINE hn::Vec<D> load(const float* from, Count count = {}) {
  return load_lanes(D(), from, count);
}

template <class D = Floats, class Count = Whole>
HWY_INLINE hn::Vec<D> load(const BFloat16* from, Count count = {}) {
  const auto halves = load_lanes(Halves<D>(), &from->bits, count);
  const auto words = hn::PromoteTo(hn::RebindToUnsigned<D>(), halves);
  return hn::BitCast(D(), hn::ShiftLeft<16>(words));
}

#if HWY_TARGET == HWY_SSE2

// There are no instructions for these, and Highway's emulation loses infinities and NaN.

template <class D>
HWY_NOINLINE hn::Vec<D> from_float16(D d, hn::Vec<Halves<D>> halves) {
  std::uint16_t bits[hn::MaxLanes(d)];
  float values[hn::MaxLanes(d)];
  hn::StoreU(halves, Halves<D>(), bits);
  std::ranges::transform(bits, values, [](std::uint16_t x) { return Float16{x}.to_float(); });
  return hn::LoadU(d, values);
}

template <class V, class D = hn::DFromV<V>>
HWY_NOINLINE hn::Vec<Halves<D>> to_float16(V value) {
  float values[hn::MaxLanes(D())];
  std::uint16_t bits[hn::MaxLanes(D())];
  hn::StoreU(value, D(), values);
  std::ranges::transform(values, bits, [](float x) { return Float16::from_float(x).bits; });
  return hn::LoadU(Halves<D>(), bits);
}

#else

template <class D>
HWY_INLINE hn::Vec<D> from_float16(D d, hn::Vec<Halves<D>> halves) {
  return hn::PromoteTo(d, hn::BitCast(hn::Rebind<hwy::float16_t, D>(), halves));
}

template <class V, class D = hn::DFromV<V>>
HWY_INLINE hn::Vec<Halves<D>> to_float16(V value) {
  return hn::BitCast(Halves<D>(), hn::DemoteTo(hn::Rebind<hwy::float16_t, D>(), value));
}

#endif

template <class D = Floats, class Count = Whole>
HWY_INLINE hn::Vec<D> load(const Float16* from, Count count = {}) {
  return from_float16(D(), load_lanes(Halves<D>(), &from->bits, count));
}

template <class V, class Count = Whole>
HWY_INLINE void store(V value, Float16* to, Count count = {}) {
  store_lanes(to_float16(value), Halves<hn::DFromV<V>>(), &to->bits, count);
}

template <class V, class Count = Whole>
HWY_INLINE void store(V value, float* to, Count count = {}) {
  store_lanes(value, hn::DFromV<V>(), to, count);
}

/// Drops the lower half of each lane.
template <class V, class Count = Whole>
HWY_INLINE void store_truncated(V value, BFloat16* to, Count count = {}) {
  const Halves<hn::DFromV<V>> halves;
  const auto words = hn::ShiftRight<16>(hn::BitCast(hn::RebindToUnsigned<hn::DFromV<V>>(), value));
  store_lanes(hn::TruncateTo(halves, words), halves, &to->bits, count);
}

/// Leaves in the upper half of each lane what `BFloat16::from_float` gives. The CPUs' own
/// instructions would flush subnormals.
template <class V>
HWY_INLINE V round_to_bfloat16(V value) {
  const hn::DFromV<V> d;
  const hn::RebindToUnsigned<decltype(d)> words;
  const auto bits = hn::BitCast(words, value);
  const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(words, 1));
  const auto rounded = hn::Add(hn::Add(bits, hn::Set(words, 0x7FFF)), odd);
  const auto quiet = hn::Or(bits, hn::Set(words, 0x40'0000));
  return hn::BitCast(d, hn::IfThenElse(hn::RebindMask(words, hn::IsNaN(value)), quiet, rounded));
}

template <class V, class Count = Whole>
HWY_INLINE void store(V value, BFloat16* to, Count count = {}) {
  store_truncated(round_to_bfloat16(value), to, count);
}

/// Calls `body(position, count)` for each vector of a run, with `Whole` for all but a short last.
template <class Body>
HWY_INLINE void for_each_vector(Index length, const Body& body) {
  Index at = 0;
  for (; at + float_lanes() <= length; at += float_lanes()) body(at, Whole{});
  if (at < length) body(at, length - at);
}

/// Steps `position` on. The empty statement hides the step from the compiler, which in unrolled
/// code would otherwise keep each multiple of `stride` in a register, and spill them.
template <class T>
HWY_INLINE void advance(T& position, Index stride) {
  position += stride;
  asm volatile("" : "+r"(position));
}

template <class T>
HWY_INLINE Vector load_and_advance(const T*& from, Index stride, auto count) {
  const Vector value = load(from, count);
  advance(from, stride);
  return value;
}

template <class T>
HWY_INLINE void store_and_advance(Vector value, T*& to, Index stride) {
  store(value, to);
  advance(to, stride);
}

/// Calls `body(position)` for pieces of `Size` that cover a length of at least that. The last
/// overlaps the one before, which costs less than a mask, and far less below AVX-512.
template <int Size, class Body>
HWY_INLINE void cover(Index length, const Body& body) {
  for (Index at = 0; at < length; at += Size) body(std::min(at, length - Size));
}

HWY_INLINE Vector clamp(Vector value, const Finish& finish) {
  return math::at_most(math::at_least(value, finish.lower), finish.upper);
}

}  // namespace ranvier::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
