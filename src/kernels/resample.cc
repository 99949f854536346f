#include "kernels/resample.h"

// Sums are arrays of vectors, which SVE does not allow. NEON's version serves it.
#define RANVIER_SKIPPED_TARGETS HWY_SVE
#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/resample.cc"
#include <hwy/foreach_target.h>

#include "kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ranvier::kernels::HWY_NAMESPACE {
namespace {

using Ints = hn::RebindToSigned<Floats>;
constexpr Index lanes = HWY_MAX_BYTES / sizeof(float);

/// The destination of a plane, with the steps that come before each store.
class Output {
 public:
  HWY_INLINE Output(const Plane& plane, const Finish& finish)
      : values_(static_cast<float*>(plane.destination)), finish_(finish) {}

  /// Calls `body(put)`, where `put(value, offset, count)` finishes and stores a vector.
  HWY_INLINE void with_store(const auto& body) const {
    if (finish_.addend == nullptr && !finish_.clamps) {
      return body([&](Vector value, Index offset, auto count)
                      HWY_ATTR { store(value, values_ + offset, count); });
    }
    body([&](Vector value, Index offset, auto count) HWY_ATTR {
      if (finish_.addend != nullptr) value = hn::Add(value, load(finish_.addend + offset, count));
      store(clamp(value, finish_), values_ + offset, count);
    });
  }

 private:
  float* values_;
  Finish finish_;
};

/// Sums `taps` terms for each of `sums`. `add_tap(tap, add)` calls `add(i, value, weight)` for
/// each.
template <int Count>
HWY_INLINE void sum_taps(Vector (&sums)[Count], Index taps, const auto& add_tap) {
  constexpr Index chain = 64;
  const auto sum_chain = [&](Vector(&parts)[Count], Index tap) HWY_ATTR {
    // The one zero that changes nothing it is added to.
    unrolled<Count>([&](int i) HWY_ATTR { parts[i] = hn::Set(Floats(), -0.0F); });
    const Index end = std::min(tap + chain, taps);
    do {
      add_tap(tap, [&](int i, Vector value, Vector weight)
                       HWY_ATTR { parts[i] = hn::MulAdd(value, weight, parts[i]); });
    } while (++tap < end);
  };
  sum_chain(sums, 0);
  for (Index tap = chain; tap < taps; tap += chain) [[unlikely]] {
    Vector parts[Count];
    sum_chain(parts, tap);
    unrolled<Count>([&](int i) HWY_ATTR { sums[i] = hn::Add(sums[i], parts[i]); });
  }
}

/// One output's run, from a few taps whose weights stay in registers.
template <int Outer, int Inner>
HWY_INLINE void blend_run(const float* const (&slices)[Outer], const float* outer_weights,
                          const RunTaps& inner, Index output, Index columns, Index to,
                          const auto& put) {
  const float* runs[Outer * Inner];
  Vector weights[Outer * Inner];
  unrolled<Outer * Inner>([&](int i) HWY_ATTR {
    const Index tap = output * Inner + i % Inner;
    runs[i] = slices[i / Inner] + (inner.indices[tap] - inner.origin) * inner.source_stride;
    weights[i] = hn::Set(Floats(), inner.weights[tap]);
    weights[i] = hn::Mul(weights[i], hn::Set(Floats(), outer_weights[i / Inner]));
  });
  for_each_vector(columns, [&](Index at, auto count) HWY_ATTR {
    Vector sum = hn::Mul(load(runs[0] + at, count), weights[0]);
    unrolled<Outer * Inner - 1>([&](int i) HWY_ATTR {
      sum = hn::MulAdd(load(runs[i + 1] + at, count), weights[i + 1], sum);
    });
    put(sum, to + at, count);
  });
}

/// The same from any number of taps.
HWY_INLINE void blend_long_run(const float* slice, const RunTaps& inner, Index output,
                               Index columns, Index to, const auto& put) {
  const auto strip = [&](auto vectors, Index at, auto count) HWY_ATTR {
    Vector sums[vectors()];
    sum_taps(sums, inner.count, [&](Index each, const auto& add) HWY_ATTR {
      const Index tap = output * inner.count + each;
      const float* const run = slice + (inner.indices[tap] - inner.origin) * inner.source_stride;
      const Vector weight = hn::Set(Floats(), inner.weights[tap]);
      unrolled<decltype(vectors)::value>(
          [&](int v) HWY_ATTR { add(v, load(run + at + v * lanes, count), weight); });
    });
    unrolled<decltype(vectors)::value>([&](int v)
                                           HWY_ATTR { put(sums[v], to + at + v * lanes, count); });
  };
  Index at = 0;
  for (; at + 4 * lanes <= columns; at += 4 * lanes)
    strip(std::integral_constant<int, 4>(), at, Whole{});
  for (; at < columns; at += lanes)
    strip(std::integral_constant<int, 1>(), at, std::min(lanes, columns - at));
}

/// `Inner` is 0 for any number of taps.
template <int Outer, int Inner>
HWY_FLATTEN void blend_runs(const Plane& given, const RunTaps& given_outer,
                            const RunTaps& given_inner, const Finish& finish) {
  const Plane plane = given;
  const RunTaps outer = given_outer;
  const RunTaps inner = given_inner;
  Output(plane, finish).with_store([&](const auto& put) HWY_ATTR {
    for (Index row = 0; row < plane.rows; ++row) {
      const float* const from =
          static_cast<const float*>(plane.source) + row * plane.source_row_stride;
      for (Index y = 0; y < outer.outputs; ++y) {
        const float* slices[Outer];
        unrolled<Outer>([&](int i) {
          slices[i] = from + (outer.indices[y * Outer + i] - outer.origin) * outer.source_stride;
        });
        Index to = row * plane.destination_row_stride + y * outer.destination_stride;
        for (Index x = 0; x < inner.outputs; ++x, to += inner.destination_stride) {
          if constexpr (Inner == 0) {
            blend_long_run(slices[0], inner, x, plane.columns, to, put);
          } else {
            blend_run<Outer, Inner>(slices, outer.weights + y * Outer, inner, x, plane.columns, to,
                                    put);
          }
        }
      }
    }
  });
}

/// How a tap's lanes are picked from a row.
enum class Reach : std::uint8_t { short_row, one_vector, two_vectors, many_vectors, gathered };

template <Reach Kind>
HWY_INLINE Vector pick(const float* window, hn::Vec<Ints> picks, const LaneTaps& taps) {
  const Floats d;
  const auto from_pair = [&](Index first, hn::Vec<Ints> within) HWY_ATTR {
    return hn::TwoTablesLookupLanes(d, load(window + std::min(first, taps.length - lanes)),
                                    load(window + std::min(first + lanes, taps.length - lanes)),
                                    hn::IndicesFromVec(d, within));
  };
  if constexpr (Kind == Reach::short_row) {
    return hn::TableLookupLanes(load(window, taps.length), hn::IndicesFromVec(d, picks));
  } else if constexpr (Kind == Reach::one_vector) {
    return hn::TableLookupLanes(load(window), hn::IndicesFromVec(d, picks));
  } else if constexpr (Kind == Reach::two_vectors) {
    return from_pair(0, picks);
  } else if constexpr (Kind == Reach::many_vectors) {
    const auto within = hn::And(picks, hn::Set(Ints(), 2 * lanes - 1));
    Vector picked = from_pair(0, within);
    for (int first = 2 * lanes; first < taps.vectors * lanes; first += 2 * lanes) {
      const auto earlier = hn::RebindMask(d, hn::Lt(picks, hn::Set(Ints(), first)));
      picked = hn::IfThenElse(earlier, picked, from_pair(first, within));
    }
    return picked;
  } else {
    return hn::GatherIndex(d, window, picks);
  }
}

/// Several rows share each record's loads.
template <Reach Kind, int Rows>
HWY_INLINE void blend_rows(const Plane& plane, Index row, const LaneTaps& taps, const auto& put) {
  const float* const from = static_cast<const float*>(plane.source) + row * plane.source_row_stride;
  for (Index at = 0, first = 0; at < plane.columns; at += lanes, first += taps.count) {
    Vector sums[Rows];
    sum_taps(sums, taps.count, [&](Index tap, const auto& add) HWY_ATTR {
      const Index record = first + tap;
      const float* const window = from + (taps.windows[record] - taps.origin);
      const auto picks = hn::LoadU(Ints(), taps.picks + record * lanes);
      const Vector weights = load(taps.weights + record * lanes);
      unrolled<Rows>([&](int r) HWY_ATTR {
        add(r, pick<Kind>(window + r * plane.source_row_stride, picks, taps), weights);
      });
    });
    const auto put_all = [&](auto count) HWY_ATTR {
      unrolled<Rows>([&](int r) HWY_ATTR {
        put(sums[r], (row + r) * plane.destination_row_stride + at, count);
      });
    };
    if (at + lanes <= plane.columns) {
      put_all(Whole{});
    } else {
      put_all(plane.columns - at);
    }
  }
}

template <Reach Kind>
HWY_FLATTEN void blend_lanes(const Plane& given, const LaneTaps& given_taps, const Finish& finish) {
  const Plane plane = given;
  const LaneTaps taps = given_taps;
  constexpr int together = Kind == Reach::gathered ? 1 : 4;
  Output(plane, finish).with_store([&](const auto& put) HWY_ATTR {
    Index row = 0;
    for (; together > 1 && row + together <= plane.rows; row += together)
      blend_rows<Kind, together>(plane, row, taps, put);
    for (; row < plane.rows; ++row) blend_rows<Kind, 1>(plane, row, taps, put);
  });
}

RunsKernel find_runs(Index outer_taps, Index inner_taps) {
  if (outer_taps == 2) return blend_runs<2, 2>;
  switch (inner_taps) {
    case 1: return blend_runs<1, 1>;
    case 2: return blend_runs<1, 2>;
    case 4: return blend_runs<1, 4>;
    default: return blend_runs<1, 0>;
  }
}

LanesKernel find_lanes(int vectors, Index length) {
  if (length < lanes) return blend_lanes<Reach::short_row>;
  switch (vectors) {
    case 0: return blend_lanes<Reach::gathered>;
    case 1: return blend_lanes<Reach::one_vector>;
    case 2: return blend_lanes<Reach::two_vectors>;
    default: return blend_lanes<Reach::many_vectors>;
  }
}

}  // namespace
}  // namespace ranvier::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::kernels {

RunsKernel runs_kernel(Isa isa, Index outer_taps, Index inner_taps) {
  return RANVIER_CHOOSE(isa, find_runs)(outer_taps, inner_taps);
}

LanesKernel lanes_kernel(Isa isa, int vectors, Index length) {
  return RANVIER_CHOOSE(isa, find_lanes)(vectors, length);
}

}  // namespace ranvier::kernels
#endif
