#include "kernels/pairs.h"

// Only the CPUs that multiply pairs need these.
#define RANVIER_SKIPPED_TARGETS (HWY_AVX2 | HWY_AVX3 | HWY_SVE)
#define RANVIER_EXTRA_TARGETS HWY_AVX3_ZEN4
#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/pairs.cc"
#include <hwy/foreach_target.h>

#include "kernels/copy_rows-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ranvier::kernels::HWY_NAMESPACE {
namespace {

using Bits = std::uint16_t;

template <int Channels>
HWY_INLINE void pad_vector(const Bits* from, Index channel_stride, bool planar, Bits* to) {
  const hn::ScalableTag<Bits> d;
  auto first = hn::LoadU(d, from);
  if constexpr (Channels == 1) {
    hn::StoreInterleaved2(first, hn::Zero(d), d, to);
  } else if (planar) {
    hn::StoreInterleaved4(first, hn::LoadU(d, from + channel_stride),
                          hn::LoadU(d, from + 2 * channel_stride), hn::Zero(d), d, to);
  } else {
    auto second = first;
    auto third = first;
    hn::LoadInterleaved3(d, from, first, second, third);
    hn::StoreInterleaved4(first, second, third, hn::Zero(d), d, to);
  }
}

template <int Channels>
HWY_FLATTEN void pad_pixels(const Plane& given, Index channel_stride) {
  constexpr int lanes = hn::MaxLanes(hn::ScalableTag<Bits>());
  const Plane plane = given;
  const Index step = plane.source_column_stride;
  const bool in_vectors = (step == 1 || (step == Channels && channel_stride == 1)) &&
                          plane.destination_column_stride == Channels + 1 && plane.columns >= lanes;
  for_each_row<Bits, Bits>(plane, [&](const Bits* from, Bits* to) HWY_ATTR {
    if (in_vectors) {
      cover<lanes>(plane.columns, [&](Index at) HWY_ATTR {
        pad_vector<Channels>(from + at * step, channel_stride, step == 1, to + at * (Channels + 1));
      });
      return;
    }
    for (Index at = 0; at < plane.columns; ++at) {
      Bits* const pixel = to + at * plane.destination_column_stride;
      for (int channel = 0; channel < Channels; ++channel)
        pixel[channel] = from[at * step + channel * channel_stride];
      pixel[Channels] = 0;
    }
  });
}

PadPixels find_pad_pixels(Index channels) {
  if (channels == 1) return pad_pixels<1>;
  return channels == 3 ? pad_pixels<3> : nullptr;
}

/// Each value as a bfloat16 in the lower half of a word.
template <class From, class Count>
HWY_INLINE auto load_halves(const From* from, Count count) {
  const hn::RebindToUnsigned<Floats> words;
  if constexpr (std::is_same_v<From, float>) {
    return hn::ShiftRight<16>(hn::BitCast(words, round_to_bfloat16(load(from, count))));
  } else {
    return hn::PromoteTo(words, load_lanes(Halves<Floats>(), &from->bits, count));
  }
}

template <class From>
HWY_FLATTEN void pair_rows(const Plane& given) {
  const Plane plane = given;
  const auto* from = static_cast<const From*>(plane.source);
  auto* to = static_cast<Bits*>(plane.destination);
  for (Index row = 0; row < plane.rows; row += 2, to += plane.destination_row_stride) {
    const From* const first = from + row * plane.source_row_stride;
    for_each_vector(plane.columns, [&](Index at, auto count) HWY_ATTR {
      auto pairs = load_halves(first + at, count);
      if (row + 1 < plane.rows)
        pairs = hn::Or(pairs,
                       hn::ShiftLeft<16>(load_halves(first + plane.source_row_stride + at, count)));
      const hn::Repartition<Bits, Floats> halves;
      hn::StoreU(hn::BitCast(halves, pairs), halves, to + 2 * at);
    });
  }
}

PairRows find_pair_rows(DataType source) {
  return source == DataType::float32 ? pair_rows<float> : pair_rows<BFloat16>;
}

}  // namespace
}  // namespace ranvier::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::kernels {

PadPixels pad_pixels_kernel(Isa isa, Index channels) {
  return RANVIER_CHOOSE(isa, find_pad_pixels)(channels);
}

PairRows pair_rows_kernel(Isa isa, DataType source) {
  return RANVIER_CHOOSE(isa, find_pair_rows)(source);
}

}  // namespace ranvier::kernels
#endif
