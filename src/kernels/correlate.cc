#include "kernels/correlate.h"

#define RANVIER_SKIPPED_TARGETS HWY_SVE  // It keeps an array of vectors.
#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/correlate.cc"
#include <hwy/foreach_target.h>

#include <bit>

#include "kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ranvier::kernels::HWY_NAMESPACE {
namespace {

/// One vector of filters. `pixel` loads each lane's input.
template <int Taps, class Count>
HWY_INLINE void add_positions(const CorrelateArguments& given, Index filter, Index input,
                              Count count, const auto& pixel) {
  const std::byte* const image =
      given.image + filter / given.groups.outputs * given.groups.inputs * Index{sizeof(float)};
  const std::byte* taps[Taps];
  Vector sums[Taps];
  unrolled<Taps>([&](int tap) HWY_ATTR {
    taps[tap] = image + given.tap_offsets[tap];
    sums[tap] = hn::Zero(Floats());
  });
  const float* const factors = given.factors + filter;
  for (Index position = 0; position < given.positions; ++position) {
    if (position % correlated_stretch == 0) given.lookahead->fetch_some();
    const Vector factor = load(factors + given.factor_offsets[position], count);
    const Index at = given.image_offsets[position];
    unrolled<Taps>([&](int tap) HWY_ATTR {
      sums[tap] =
          hn::MulAdd(factor, pixel(reinterpret_cast<const float*>(taps[tap] + at)), sums[tap]);
    });
  }
  unrolled<Taps>([&](int tap) HWY_ATTR {
    float* const to = given.sums[tap] + input * given.input_stride + filter;
    store(hn::Add(load(to), sums[tap]), to);
  });
}

template <int Taps>
HWY_FLATTEN void correlate_taps(const CorrelateArguments& given) {
  const LaneGroups groups = given.groups;
  const hn::RebindToSigned<Floats> d;
  const auto group_of_lane =
      hn::ShiftRightSame(hn::Iota(d, 0), std::countr_zero(static_cast<unsigned>(groups.outputs)));
  const auto first_inputs = hn::Mul(group_of_lane, hn::Set(d, groups.inputs));
  for (Index filter = 0; filter < given.filters; filter += float_lanes()) {
    const Index count = std::min(float_lanes(), given.filters - filter);
    const Index inputs = count / groups.outputs * groups.inputs;
    for (int input = 0; input < groups.inputs; ++input) {
      const auto lanes = hn::IndicesFromVec(Floats(), hn::Add(first_inputs, hn::Set(d, input)));
      if (inputs < float_lanes()) {
        add_positions<Taps>(given, filter, input, count, [&](const float* from) HWY_ATTR {
          return hn::TableLookupLanes(load(from, inputs), lanes);
        });
      } else if (groups.outputs > 1) {
        add_positions<Taps>(given, filter, input, Whole{}, [&](const float* from) HWY_ATTR {
          return hn::TableLookupLanes(load(from), lanes);
        });
      } else {
        add_positions<Taps>(given, filter, input, Whole{},
                            [](const float* from) HWY_ATTR { return load(from); });
      }
    }
  }
}

void correlate(const CorrelateArguments& given) {
  static constexpr auto by_taps = []<int... I>(std::integer_sequence<int, I...>) {
    return std::array<Correlate, sizeof...(I)>{correlate_taps<I + 1>...};
  }(std::make_integer_sequence<int, max_correlated_taps>());
  by_taps[given.taps - 1](given);
}

}  // namespace
}  // namespace ranvier::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::kernels {

Correlate correlate_kernel(Isa isa) { return RANVIER_CHOOSE(isa, correlate); }

}  // namespace ranvier::kernels
#endif
