// What the leaves of kernels/reduce.h share. Highway includes this once for each target.

#if defined(RANVIER_KERNELS_REDUCE_LANES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef RANVIER_KERNELS_REDUCE_LANES_INL_H
#undef RANVIER_KERNELS_REDUCE_LANES_INL_H
#else
#define RANVIER_KERNELS_REDUCE_LANES_INL_H
#endif

#include <type_traits>

#include "kernels/reduce.h"
#include "kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ranvier::kernels::HWY_NAMESPACE {

template <class T>
inline constexpr Index lanes_of = HWY_MAX_BYTES / sizeof(T);

/// Loads elements into lanes that may be wider.
template <class D, class T>
HWY_INLINE hn::Vec<D> load_as(D d, const T* from, auto count) {
  const auto elements = load_lanes(hn::Rebind<T, D>(), from, count);
  if constexpr (std::is_same_v<T, hn::TFromD<D>>) {
    return elements;
  } else {
    return hn::PromoteTo(d, elements);
  }
}

/// Stores lanes as elements that may be narrower.
template <class V, class T>
HWY_INLINE void store_as(V value, T* to, auto count) {
  const hn::Rebind<T, hn::DFromV<V>> d;
  if constexpr (std::is_same_v<T, hn::TFromV<V>>) {
    store_lanes(value, d, to, count);
  } else {
    store_lanes(hn::DemoteTo(d, value), d, to, count);
  }
}

/// `for_each_vector` for lanes of any type.
template <class Lane, class Body>
HWY_INLINE void for_each_vector_of(Index length, const Body& body) {
  Index at = 0;
  for (; at + lanes_of<Lane> <= length; at += lanes_of<Lane>) body(at, Whole{});
  if (at < length) body(at, length - at);
}

}  // namespace ranvier::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
