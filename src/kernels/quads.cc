#include "kernels/quads.h"

#define RANVIER_SKIPPED_TARGETS HWY_SVE  // As the tile of bytes does.
#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/quads.cc"
#include <hwy/foreach_target.h>

#include "kernels/copy_rows-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ranvier::kernels::HWY_NAMESPACE {
namespace {

using Byte = std::uint8_t;
using AllBytes = hn::ScalableTag<Byte>;
constexpr int byte_lanes = hn::MaxLanes(AllBytes());
constexpr auto sign = static_cast<Byte>(sign_bit);

void flip_signs(std::byte* bytes, Index count) {
  const AllBytes d;
  const auto flip = [&](Index at, auto lanes) HWY_ATTR {
    Byte* const place = reinterpret_cast<Byte*>(bytes) + at;
    store_lanes(hn::Xor(load_lanes(d, place, lanes), hn::Set(d, sign)), d, place, lanes);
  };
  Index at = 0;
  for (; at + byte_lanes <= count; at += byte_lanes) flip(at, Whole{});
  if (at < count) flip(at, count - at);
}

/// `count` quads from up to four runs of bytes, `stride` apart.
template <Byte Fill>
HWY_INLINE void interleave(const Byte* from, Index stride, Index runs, Index count, Byte* to) {
  const auto in_pieces = [&](auto d) HWY_ATTR {
    cover<hn::MaxLanes(d)>(count, [&](Index at) HWY_ATTR {
      const auto run = [&](Index which) HWY_ATTR {
        return which < runs ? hn::LoadU(d, from + which * stride + at) : hn::Set(d, Fill);
      };
      hn::StoreInterleaved4(run(0), run(1), run(2), run(3), d, to + 4 * at);
    });
  };
  if (count >= byte_lanes) return in_pieces(AllBytes());
  if (count >= 16) return in_pieces(hn::Full128<Byte>());
  for (Index at = 0; at < 4 * count; ++at)
    to[at] = at % 4 < runs ? from[at % 4 * stride + at / 4] : Fill;
}

template <int Channels, Byte Fill>
HWY_FLATTEN void pad_quads(const Plane& given, Index channel_stride) {
  const Plane plane = given;
  const Index step = plane.source_column_stride;
  const bool dense = plane.destination_column_stride == 4;
  for_each_row<Byte, Byte>(plane, [&](const Byte* from, Byte* to) HWY_ATTR {
    if (dense && step == 1)
      return interleave<Fill>(from, channel_stride, Channels, plane.columns, to);
    if (dense && Channels == 3 && step == 3 && channel_stride == 1 && plane.columns >= byte_lanes) {
      return cover<byte_lanes>(plane.columns, [&](Index at) HWY_ATTR {
        const AllBytes d;
        const auto fill = hn::Set(d, Fill);
        auto first = fill;
        auto second = fill;
        auto third = fill;
        hn::LoadInterleaved3(d, from + 3 * at, first, second, third);
        hn::StoreInterleaved4(first, second, third, fill, d, to + 4 * at);
      });
    }
    for (Index at = 0; at < plane.columns;
         ++at, from += step, to += plane.destination_column_stride)
      unrolled<4>([&](int channel) {
        to[channel] = channel < Channels ? from[channel * channel_stride] : Fill;
      });
  });
}

template <Byte Fill>
HWY_FLATTEN void quad_rows(const Plane& given) {
  const Plane plane = given;
  const auto* const from = static_cast<const Byte*>(plane.source);
  auto* to = static_cast<Byte*>(plane.destination);
  for (Index row = 0; row < plane.rows; row += 4, to += plane.destination_row_stride) {
    interleave<Fill>(from + row * plane.source_row_stride, plane.source_row_stride,
                     plane.rows - row, plane.columns, to);
  }
}

PadPixels find_pad_quads(Index channels, bool before_flip) {
  if (channels == 1) return before_flip ? pad_quads<1, sign> : pad_quads<1, 0>;
  if (channels == 3) return before_flip ? pad_quads<3, sign> : pad_quads<3, 0>;
  return nullptr;
}

PairRows find_quad_rows(bool before_flip) { return before_flip ? quad_rows<sign> : quad_rows<0>; }

}  // namespace
}  // namespace ranvier::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::kernels {

FlipSigns flip_signs_kernel(Isa isa) { return RANVIER_CHOOSE(isa, flip_signs); }

PadPixels pad_quads_kernel(Isa isa, Index channels, bool before_flip) {
  return RANVIER_CHOOSE(isa, find_pad_quads)(channels, before_flip);
}

PairRows quad_rows_kernel(Isa isa, bool before_flip) {
  return RANVIER_CHOOSE(isa, find_quad_rows)(before_flip);
}

}  // namespace ranvier::kernels
#endif
