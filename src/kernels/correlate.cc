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

/// One vector of filters. `pixel` loads each lane's input. Inlined, it would run out of registers.
template <int Taps, class Count>
HWY_NOINLINE HWY_FLATTEN void add_positions(const CorrelateArguments& given, Index filter,
                                            Index input, Count count, const auto& pixel) {
  const std::byte* const image =
      given.image + filter / given.groups.outputs * given.groups.inputs * Index{sizeof(float)};
  Index taps[Taps];
  Vector sums[Taps];
  unrolled<Taps>([&](int tap) HWY_ATTR {
    taps[tap] = given.tap_offsets[tap];
    sums[tap] = load(given.sums[tap] + input * given.input_stride + filter);
  });
  const float* const factors = given.factors + filter;
  for (Index position = 0; position < given.positions; ++position) {
    const Vector factor = load(factors + given.factor_offsets[position], count);
    const std::byte* window = image;
    advance(window, given.image_offsets[position]);
    unrolled<Taps>([&](int tap) HWY_ATTR {
      sums[tap] =
          hn::MulAdd(factor, pixel(reinterpret_cast<const float*>(window + taps[tap])), sums[tap]);
    });
  }
  unrolled<Taps>([&](int tap) HWY_ATTR {
    store(sums[tap], given.sums[tap] + input * given.input_stride + filter);
  });
}

template <int Taps>
void correlate_taps(const CorrelateArguments& given) {
  const LaneGroups groups = given.groups;
  const hn::RebindToSigned<Floats> d;
  const auto group_of_lane =
      hn::ShiftRightSame(hn::Iota(d, 0), std::countr_zero(static_cast<unsigned>(groups.outputs)));
  const auto first_inputs = hn::Mul(group_of_lane, hn::Set(d, groups.inputs));
  for (Index filter = 0; filter < given.filters; filter += float_lanes()) {
    const Index count = std::min(float_lanes(), given.filters - filter);
    const Index inputs = count / groups.outputs * groups.inputs;
    if (given.lookahead != nullptr) given.lookahead->fetch_some();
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

template <int Stride, class Count>
HWY_INLINE void slide(const CorrelateRow& row, Index filter, Count count) {
  alignas(64) static constexpr float zeros[hn::MaxLanes(Floats())] = {};
  const float* next[3];
  Index steps[3];
  Vector sums[9];
  Vector window[3][3];
  unrolled<3>([&](int i) HWY_ATTR {
    next[i] = row.rows[i] == nullptr ? zeros : row.rows[i] + filter;
    steps[i] = row.rows[i] == nullptr ? 0 : row.pixel_stride;
    unrolled<3>([&](int j) HWY_ATTR {
      sums[3 * i + j] = load(row.sums + (3 * i + j) * row.tap_stride + filter);
      window[i][j] = hn::Zero(Floats());
    });
  });
  Index column = -row.padding;
  const auto take_column = [&]() HWY_ATTR {
    const bool inside = static_cast<std::size_t>(column++) < static_cast<std::size_t>(row.pixels);
    unrolled<3>([&](int i) HWY_ATTR {
      window[i][0] = window[i][1];
      window[i][1] = window[i][2];
      window[i][2] = inside ? load_and_advance(next[i], steps[i], count) : hn::Zero(Floats());
    });
  };
  unrolled<3 - Stride>([&](int) HWY_ATTR { take_column(); });
  const float* factors = row.factors + filter;
  for (Index left = row.positions; left > 0; --left) {
    unrolled<Stride>([&](int) HWY_ATTR { take_column(); });
    const Vector factor = load_and_advance(factors, row.factor_stride, count);
    unrolled<9>([&](int tap) HWY_ATTR {
      sums[tap] = hn::MulAdd(factor, window[tap / 3][tap % 3], sums[tap]);
    });
  }
  unrolled<9>([&](int tap)
                  HWY_ATTR { store(sums[tap], row.sums + tap * row.tap_stride + filter); });
}

template <int Stride>
HWY_FLATTEN void correlate_square(const CorrelateRow& given) {
  const CorrelateRow row = given;
  for_each_vector(row.filters,
                  [&](Index filter, auto count) HWY_ATTR { slide<Stride>(row, filter, count); });
}

CorrelateSquare find_square(Index stride) {
  return stride == 1 ? correlate_square<1> : correlate_square<2>;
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

CorrelateSquare correlate_square_kernel(Isa isa, Index stride) {
  return RANVIER_CHOOSE(isa, find_square)(stride);
}

Correlate correlate_kernel(Isa isa) { return RANVIER_CHOOSE(isa, correlate); }

}  // namespace ranvier::kernels
#endif
