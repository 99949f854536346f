#include "kernels/correlate.h"

#define RANVIER_SKIPPED_TARGETS HWY_SVE  // It keeps an array of vectors.
#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/correlate.cc"
#include <hwy/foreach_target.h>

#include <bit>

#include "kernels/fetch.h"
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
      if (inputs < float_lanes() || groups.outputs > 1) {
        add_positions<Taps>(given, filter, input, count, [&](const float* from) HWY_ATTR {
          return hn::TableLookupLanes(load(from, inputs), lanes);
        });
      } else {
        add_positions<Taps>(given, filter, input, Whole{},
                            [](const float* from) HWY_ATTR { return load(from); });
      }
    }
  }
}

/// `for_each_vector`, with one copy of `body` where masks cost nothing.
HWY_INLINE void for_each_masked(Index length, const auto& body) {
  if constexpr (HWY_TARGET == HWY_AVX3) {
    for (Index at = 0; at < length; at += float_lanes()) body(at, length - at);
  } else {
    for_each_vector(length, body);
  }
}

/// The filters of each group whose sums, shuffles and factors fit the registers.
constexpr int filters_at_once = vector_registers / 8;

/// One vector of inputs, with some filters of each of its groups.
template <int Taps>
HWY_INLINE void add_group_positions(const CorrelateArguments& given, Index channel,
                                    int first_filter, auto count) {
  const hn::RebindToSigned<Floats> d;
  const auto group_starts = hn::And(hn::Iota(d, 0), hn::Set(d, -given.groups.outputs));
  const auto sums_of = [&](int tap, int filter) {
    return given.sums[tap] + (first_filter + filter) * given.input_stride + channel;
  };
  const std::byte* images[Taps];
  Vector sums[Taps][filters_at_once];
  unrolled<Taps>([&](int tap) HWY_ATTR {
    images[tap] = given.image + given.tap_offsets[tap] + channel * Index{sizeof(float)};
    unrolled<filters_at_once>([&](int i) HWY_ATTR { sums[tap][i] = load(sums_of(tap, i)); });
  });
  const float* const factors = given.factors + channel;
  for (Index position = 0; position < given.positions; ++position) {
    const Vector all = load(factors + given.factor_offsets[position], count);
    Vector own[filters_at_once];
    unrolled<filters_at_once>([&](int i) HWY_ATTR {
      const auto lanes = hn::Add(group_starts, hn::Set(d, first_filter + i));
      own[i] = hn::TableLookupLanes(all, hn::IndicesFromVec(Floats(), lanes));
    });
    const Index window = given.image_offsets[position];
    unrolled<Taps>([&](int tap) HWY_ATTR {
      const Vector pixel = load(reinterpret_cast<const float*>(images[tap] + window), count);
      unrolled<filters_at_once>(
          [&](int i) HWY_ATTR { sums[tap][i] = hn::MulAdd(own[i], pixel, sums[tap][i]); });
    });
  }
  unrolled<Taps>([&](int tap) HWY_ATTR {
    unrolled<filters_at_once>([&](int i) HWY_ATTR { store(sums[tap][i], sums_of(tap, i)); });
  });
}

template <int Taps>
HWY_FLATTEN void correlate_group_taps(const CorrelateArguments& original) {
  const CorrelateArguments given = original;  // Vector stores may alias anything but a local copy.
  for_each_masked(given.filters, [&](Index channel, auto count) HWY_ATTR {
    if (given.lookahead != nullptr) given.lookahead->fetch_some();
    for (int filter = 0; filter < given.groups.outputs; filter += filters_at_once)
      add_group_positions<Taps>(given, channel, filter, count);
  });
}

/// Several rows share their pixels, of which each keeps two columns in registers.
constexpr int max_band_rows = vector_registers == 32 ? 4 : 1;

/// A column of a band's pixels, to be read from the top. One of padding reads zeros.
class PixelColumn {
 public:
  HWY_INLINE PixelColumn(const CorrelateBand& band, Index filter, Index column) {
    if (HWY_UNLIKELY(column < band.across.first_inside || column >= band.across.end_inside)) return;
    pixels_ = band.image;
    at_ = band.first_tap + filter + column * band.across.pixel_stride;
    stride_ = band.down.pixel_stride;
  }

  HWY_INLINE Vector next(bool inside, Index ahead, auto count) {
    fetch<Cache::first>(pixels_, at_ + ahead);
    const Vector value = HWY_LIKELY(inside) ? load(pixels_ + at_, count) : hn::Zero(Floats());
    advance(at_, stride_);
    return value;
  }

 private:
  alignas(64) static constexpr float zeros[hn::MaxLanes(Floats())] = {};
  const float* pixels_ = zeros;
  Index at_ = 0;
  Index stride_ = 0;
};

template <int Stride, int Rows>
HWY_INLINE void slide(const CorrelateBand& band, Index filter, auto count) {
  constexpr int span = (Rows - 1) * Stride + 3;
  constexpr int kept = 3 - Stride;
  const auto inside = [&](int line) {
    return (Rows > 1 && line > 0 && line < span - 1) ||
           (line >= band.down.first_inside && line < band.down.end_inside);
  };
  Vector sums[9];
  HWY_UNROLL(16)
  for (Vector& sum : sums) sum = hn::Zero(Floats());
  Vector window[span][3];
  HWY_UNROLL(2)
  for (int tap = 0; tap < kept; ++tap) {
    PixelColumn column(band, filter, tap);
    HWY_UNROLL(16)
    for (int line = 0; line < span; ++line)
      window[line][tap] = column.next(inside(line), band.pixels_ahead, count);
  }
  for (Index position = 0; position < band.across.positions; ++position) {
    Vector factors[Rows];
    Index at = filter + position * band.across.factor_stride;
    HWY_UNROLL(4)
    for (int row = 0; row < Rows; ++row, advance(at, band.down.factor_stride)) {
      fetch<Cache::first>(band.factors, at + band.factors_ahead);
      factors[row] = load(band.factors + at, count);
    }
    // NOLINTNEXTLINE(misc-const-correctness): only a stride of 2 reads it.
    PixelColumn middle(band, filter, position * Stride + 1);
    PixelColumn last(band, filter, position * Stride + 2);
    HWY_UNROLL(16)
    for (int line = 0; line < span; ++line) {
      if constexpr (Stride == 2)
        window[line][1] = middle.next(inside(line), band.pixels_ahead, count);
      window[line][2] = last.next(inside(line), band.pixels_ahead, count);
      HWY_UNROLL(16)
      for (int tap = 0; tap < 9; ++tap) {
        const int top = line - tap / 3;
        if (top >= 0 && top % Stride == 0 && top / Stride < Rows)
          sums[tap] = hn::MulAdd(factors[top / Stride], window[line][tap % 3], sums[tap]);
      }
      HWY_UNROLL(2)
      for (int tap = 0; tap < kept; ++tap) window[line][tap] = window[line][tap + Stride];
    }
  }
  float* total = band.sums + filter;
  HWY_UNROLL(16)
  for (const Vector sum : sums)
    store_and_advance(hn::Add(load(total), sum), total, band.tap_stride);
}

template <int Stride, int Rows = max_band_rows>
HWY_NOINLINE void correlate_band(const CorrelateBand& given) {
  if constexpr (Rows > 1) {
    if (given.down.positions < Rows) return correlate_band<Stride, Rows - 1>(given);
  }
  const CorrelateBand band = given;
  for_each_masked(band.filters, [&](Index filter, auto count)
                                    HWY_ATTR { slide<Stride, Rows>(band, filter, count); });
}

CorrelateSquare find_square(Index stride) {
  return {stride == 1 ? correlate_band<1> : correlate_band<2>, max_band_rows};
}

template <bool Groups>
void correlate_any(const CorrelateArguments& given) {
  static constexpr auto by_taps = []<int... I>(std::integer_sequence<int, I...>) {
    return std::array<Correlate, sizeof...(I)>{
        (Groups ? correlate_group_taps<I + 1> : correlate_taps<I + 1>)...};
  }(std::make_integer_sequence<int, max_correlated_taps>());
  by_taps[given.taps - 1](given);
}

Correlate find_correlate() { return correlate_any<false>; }

Correlate find_groups([[maybe_unused]] LaneGroups groups) {
  // Few CPUs run x86's baseline, so it gets less code.
  if constexpr (HWY_TARGET != HWY_SSE2) {
    if (groups.inputs == groups.outputs && groups.outputs >= filters_at_once)
      return correlate_any<true>;
  }
  return nullptr;
}

}  // namespace
}  // namespace ranvier::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::kernels {

CorrelateSquare correlate_square_kernel(Isa isa, Index stride) {
  return RANVIER_CHOOSE(isa, find_square)(stride);
}

Correlate correlate_kernel(Isa isa) { return RANVIER_CHOOSE(isa, find_correlate)(); }

Correlate correlate_groups_kernel(Isa isa, LaneGroups groups) {
  return RANVIER_CHOOSE(isa, find_groups)(groups);
}

}  // namespace ranvier::kernels
#endif
