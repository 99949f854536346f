// The leaves of kernels/reduce.h that follow each element's position: searches and scans.

#define RANVIER_SKIPPED_TARGETS HWY_SVE
#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/reduce_scan.cc"
#include <hwy/foreach_target.h>

#include "kernels/reduce_lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ranvier::kernels::HWY_NAMESPACE {
namespace {

/// An extreme is NaN if any element is, so a NaN always matches.
template <class V>
HWY_INLINE auto matches(V elements, V extreme) {
  if constexpr (hwy::IsFloat<hn::TFromV<V>>()) {
    return hn::Or(hn::Eq(elements, extreme), hn::IsNaN(elements));
  } else {
    return hn::Eq(elements, extreme);
  }
}

/// The first column that matches, or `length` or more if none does.
template <class T>
HWY_INLINE Index first_match(const T* row, Index length, T extreme) {
  const hn::ScalableTag<T> d;
  const auto wanted = hn::Set(d, extreme);
  Index at = 0;
  for (; at + lanes_of<T> < length; at += lanes_of<T>) {
    const Index lane = hn::FindFirstTrue(d, matches(hn::LoadU(d, row + at), wanted));
    if (lane >= 0) return at + lane;
  }
  const Index lane = hn::FindFirstTrue(d, matches(load_lanes(d, row + at, length - at), wanted));
  return lane < 0 ? length : at + lane;
}

template <class T>
HWY_INLINE void search_along(const Slab& slab, const T* input, const T* states, Index* positions,
                             Index first) {
  for (Index row = 0; row < slab.rows.count; ++row, first += slab.rows.position) {
    const Index state = row * slab.rows.state;
    if (positions[state] < first) continue;
    const Index at = first_match(input + row * slab.rows.input, slab.columns.count, states[state]);
    if (at < slab.columns.count)
      positions[state] = std::min(positions[state], first + at * slab.columns.position);
  }
}

template <class T>
HWY_INLINE void search_across(const Slab& slab, const T* input, const T* states, Index* positions,
                              Index first) {
  const hn::ScalableTag<T> d;
  constexpr Index sweep = 32;
  for (Index top = 0; top < slab.rows.count; top += sweep) {
    const Index rows = std::min(sweep, slab.rows.count - top);
    for_each_vector_of<T>(slab.columns.count, [&](Index at, auto count) HWY_ATTR {
      const auto wanted = hn::LoadU(d, states + at);
      const auto none = hn::Set(d, T{sweep});
      auto found = none;
      auto number = hn::Set(d, static_cast<T>(rows));
      for (Index row = top + rows - 1; row >= top; --row) {
        number = hn::Sub(number, hn::Set(d, T{1}));
        const auto elements = load_lanes(d, input + row * slab.rows.input + at, count);
        found = hn::IfThenElse(matches(elements, wanted), number, found);
      }
      if (hn::AllTrue(d, hn::Eq(found, none))) return;
      HWY_ALIGN T numbers[lanes_of<T>];
      hn::Store(found, d, numbers);
      for (Index lane = 0; lane < lanes_of<T> && is_within(lane, count); ++lane) {
        const auto row = static_cast<Index>(numbers[lane]);
        const Index position = first + (top + row) * slab.rows.position;
        positions[at + lane] = std::min(positions[at + lane], position + row / sweep * max_size);
      }
    });
  }
}

template <class T>
HWY_FLATTEN void search(const Slab& given, const void* input, const void* states, Index* positions,
                        Index first) {
  const Slab slab = given;
  for (Index plane = 0; plane < slab.planes.count; ++plane, first += slab.planes.position) {
    const T* const from = static_cast<const T*>(input) + plane * slab.planes.input;
    const Index state = plane * slab.planes.state;
    const T* const extremes = static_cast<const T*>(states) + state;
    if (slab.columns.state == 0) {
      search_along(slab, from, extremes, positions + state, first);
    } else {
      search_across(slab, from, extremes, positions + state, first);
    }
  }
}

/// Each lane plus all those below it.
template <int Distance = 1, class V>
HWY_INLINE V running_sums(V value) {
  if constexpr (Distance == lanes_of<hn::TFromV<V>>) {
    return value;
  } else {
    const V below = hn::SlideUpLanes(hn::DFromV<V>(), value, Distance);
    return running_sums<2 * Distance>(hn::Add(value, below));
  }
}

template <class T, class State>
HWY_INLINE void scan_along(const Slab& slab, const T* from, State* states, T* to) {
  const hn::ScalableTag<State> d;
  for (Index row = 0; row < slab.rows.count; ++row) {
    auto carry = hn::Set(d, states[row]);
    for_each_vector_of<State>(slab.columns.count, [&](Index at, auto count) HWY_ATTR {
      const auto sums = running_sums(load_as(d, from + row * slab.rows.input + at, count));
      store_as(hn::Add(sums, carry), to + row * slab.rows.position + at, count);
      carry = hn::Add(carry, hn::BroadcastLane<lanes_of<State> - 1>(sums));
    });
    states[row] = hn::GetLane(carry);
  }
}

constexpr Index longest_short_row = 7;

/// For rows that are over before a vector's steps would be. Integers wrap around.
template <class T, class State>
HWY_INLINE void scan_short_rows(const Slab& slab, const T* from, State* states, T* to) {
  using Sum = std::conditional_t<std::is_integral_v<State>, std::uint64_t, State>;
  for (Index row = 0; row < slab.rows.count; ++row) {
    auto sum = static_cast<Sum>(states[row]);
#pragma GCC unroll 7
    for (Index at = 0; at < longest_short_row; ++at) {
      if (at == slab.columns.count) break;
      sum += static_cast<Sum>(from[at]);
      to[at] = static_cast<T>(sum);
    }
    states[row] = static_cast<State>(sum);
    from += slab.rows.input;
    to += slab.rows.position;
  }
}

template <class T, class State>
HWY_INLINE void scan_across(const Slab& slab, const T* from, State* states, T* to) {
  const hn::ScalableTag<State> d;
  // Wide rows go one by one, since both tensors' lines of many rows would share a set of the cache.
  const Index sweep = slab.columns.count > 8 * lanes_of<State> ? 1 : 32;
  for (Index top = 0; top < slab.rows.count; top += sweep) {
    const Index end = std::min(top + sweep, slab.rows.count);
    for_each_vector_of<State>(slab.columns.count, [&](Index at, auto count) HWY_ATTR {
      auto sums = hn::LoadU(d, states + at);
      for (Index row = top; row < end; ++row) {
        sums = hn::Add(sums, load_as(d, from + row * slab.rows.input + at, count));
        store_as(sums, to + row * slab.rows.position + at, count);
      }
      hn::StoreU(sums, d, states + at);
    });
  }
}

template <class T, class State>
HWY_FLATTEN void scan(const Slab& given, const void* input, void* states, void* output) {
  const Slab slab = given;
  for (Index plane = 0; plane < slab.planes.count; ++plane) {
    const T* const from = static_cast<const T*>(input) + plane * slab.planes.input;
    State* const sums = static_cast<State*>(states) + plane * slab.planes.state;
    T* const to = static_cast<T*>(output) + plane * slab.planes.position;
    if (slab.columns.state != 0) {
      scan_across(slab, from, sums, to);
    } else if (slab.columns.count <= longest_short_row) {
      scan_short_rows(slab, from, sums, to);
    } else {
      scan_along(slab, from, sums, to);
    }
  }
}

SearchKernel find_search(DataType type) {
  return type == DataType::int64 ? search<Index> : search<float>;
}

ScanKernel find_scan(DataType type) {
  return type == DataType::int64 ? scan<Index, Index> : scan<float, double>;
}

}  // namespace
}  // namespace ranvier::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::kernels {

SearchKernel search_kernel(Isa isa, DataType type) {
  return RANVIER_CHOOSE(isa, find_search)(type);
}

ScanKernel scan_kernel(Isa isa, DataType type) { return RANVIER_CHOOSE(isa, find_scan)(type); }

}  // namespace ranvier::kernels
#endif
