#include "kernels/unpool.h"

// It keeps arrays of vectors, which SVE does not allow. NEON's version serves it.
#define RANVIER_SKIPPED_TARGETS HWY_SVE
#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/unpool.cc"
#include <hwy/foreach_target.h>

#include "kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ranvier::kernels::HWY_NAMESPACE {
namespace {

using Ints = hn::RebindToSigned<Floats>;
constexpr Index lanes = hn::MaxLanes(Floats());

HWY_INLINE hn::Vec<Ints> load_positions(const Index* from, Whole /*count*/) {
  const auto* const words = reinterpret_cast<const std::int32_t*>(from);
  return hn::ConcatEven(Ints(), hn::LoadU(Ints(), words + lanes), hn::LoadU(Ints(), words));
}

/// The other lanes name no position.
HWY_INLINE hn::Vec<Ints> load_positions(const Index* from, Index count) {
  const auto* const words = reinterpret_cast<const std::int32_t*>(from);
  const auto low = load_lanes(Ints(), words, 2 * count);
  const auto high = 2 * count > lanes ? load_lanes(Ints(), words + lanes, 2 * count - lanes) : low;
  return hn::IfThenElse(hn::FirstN(Ints(), static_cast<std::size_t>(count)),
                        hn::ConcatEven(Ints(), high, low), hn::Set(Ints(), -1));
}

/// Offers `Vectors` vectors of one output to each tap of its window.
template <int Vectors>
HWY_INLINE Index route(const UnpoolRow& row, Index output, Index channel, auto count) {
  Vector gradients[Vectors];
  hn::Vec<Ints> indices[Vectors];
  unrolled<Vectors>([&](int v) HWY_ATTR {
    const Index at = channel + v * lanes;
    gradients[v] = load(row.gradients + output * row.gradient_stride + at, count);
    indices[v] = load_positions(row.indices + output * row.index_stride + at, count);
  });
  const UnpoolTaps width = row.width[output];
  auto taken = hn::Zero(Ints());
  for (Index z = 0; z < row.depth.count; ++z) {
    for (Index y = 0; y < row.height.count; ++y) {
      Index position = row.depth.first + z * row.depth.step + row.height.first +
                       y * row.height.step + width.first;
      for (Index left = width.count; left > 0; --left, position += width.step) {
        const Index within = position - row.first_position;
        if (static_cast<std::size_t>(within) >= static_cast<std::size_t>(row.positions)) continue;
        float* const sums = row.sums + within * row.sum_stride + channel;
        const auto here = hn::Set(Ints(), static_cast<std::int32_t>(position));
        unrolled<Vectors>([&](int v) HWY_ATTR {
          const auto picked = hn::Eq(indices[v], here);
          const Vector sum = load(sums + v * lanes, count);
          store(hn::MaskedAddOr(sum, hn::RebindMask(Floats(), picked), sum, gradients[v]),
                sums + v * lanes, count);
          taken = hn::MaskedAddOr(taken, picked, taken, hn::Set(Ints(), 1));
        });
      }
    }
  }
  return hn::ReduceSum(Ints(), taken);
}

HWY_FLATTEN Index unpool_row(const UnpoolRow& given) {
  const UnpoolRow row = given;  // Vector stores may alias anything but a local copy.
  constexpr int group = 4;
  Index taken = 0;
  for (Index output = 0; output < std::ssize(row.width); ++output) {
    Index channel = 0;
    for (; channel + group * lanes <= row.channels; channel += group * lanes)
      taken += route<group>(row, output, channel, Whole{});
    for_each_vector(row.channels - channel, [&](Index at, auto count) HWY_ATTR {
      taken += route<1>(row, output, channel + at, count);
    });
  }
  return taken;
}

UnpoolKernel find_unpool() { return unpool_row; }

}  // namespace
}  // namespace ranvier::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::kernels {

UnpoolKernel unpool_kernel(Isa isa) { return RANVIER_CHOOSE(isa, find_unpool)(); }

}  // namespace ranvier::kernels
#endif
