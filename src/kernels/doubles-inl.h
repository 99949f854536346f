// Vectors of float64, for the few values that float32 cannot hold well enough. Highway includes
// this once for each target.

#if defined(RANVIER_KERNELS_DOUBLES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef RANVIER_KERNELS_DOUBLES_INL_H
#undef RANVIER_KERNELS_DOUBLES_INL_H
#else
#define RANVIER_KERNELS_DOUBLES_INL_H
#endif

#include "kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ranvier::kernels::HWY_NAMESPACE {

/// Calls `redo(lane)` for each of the first `count` lanes that is not `good`, which is rare.
template <class D>
HWY_INLINE void for_each_false(D d, hn::Mask<D> good, auto count, const auto& redo) {
  while (HWY_UNLIKELY(!hn::AllTrue(d, good))) {
    const std::size_t lane = hn::FindKnownFirstTrue(d, hn::Not(good));
    if (is_within(static_cast<Index>(lane), count)) redo(static_cast<Index>(lane));
    good = hn::Or(good, hn::FirstN(d, lane + 1));
  }
}

namespace doubles {

using Tag = hn::ScalableTag<double>;
using Narrow = hn::Rebind<float, Tag>;
using Vector = hn::Vec<Tag>;

HWY_INLINE Index lanes() { return static_cast<Index>(hn::Lanes(Tag())); }
HWY_INLINE Vector set(double value) { return hn::Set(Tag(), value); }

HWY_INLINE Vector load(const double* from, auto count) { return load_lanes(Tag(), from, count); }
HWY_INLINE Vector load(const float* from, auto count) {
  return hn::PromoteTo(Tag(), load_lanes(Narrow(), from, count));
}

HWY_INLINE void store(Vector value, double* to, auto count) {
  store_lanes(value, Tag(), to, count);
}
HWY_INLINE void store(Vector value, float* to, auto count) {
  store_lanes(hn::DemoteTo(Narrow(), value), Narrow(), to, count);
}

/// Calls `body(position, count)` for each vector of a run, with `Whole` for all but a short last.
HWY_INLINE void for_each(Index length, const auto& body) {
  Index at = 0;
  for (; at + lanes() <= length; at += lanes()) body(at, Whole{});
  if (at < length) body(at, length - at);
}

}  // namespace doubles
}  // namespace ranvier::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
