#include "kernels/pool_bytes.h"

#define RANVIER_SKIPPED_TARGETS HWY_SVE  // The sums are an array of vectors.
#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/pool_bytes.cc"
#include <hwy/foreach_target.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ranvier::kernels::HWY_NAMESPACE {
namespace {

/// The window of one output.
template <class T>
struct ByteTaps {
  const T* first;
  std::array<Index, 3> counts;
  std::array<Index, 3> strides;
  double divisor;

  /// Calls `visit(tap)`, from this channel on.
  template <class Visit>
  HWY_INLINE void for_each(Index channel, const Visit& visit) const {
    for (Index slice = 0; slice < counts[0]; ++slice) {
      for (Index row = 0; row < counts[1]; ++row) {
        const T* const from = first + channel + slice * strides[0] + row * strides[1];
        for (Index column = 0; column < counts[2]; ++column) visit(from + column * strides[2]);
      }
    }
  }
};

/// Calls `body(taps, output)` for each pixel.
template <class T, class To, class Body>
HWY_INLINE void for_each_window(const BytePool& pool, const Body& body) {
  const auto [depth, height, width] = pool.axes;
  const auto* const source = static_cast<const T*>(pool.source);
  auto* const destination = static_cast<To*>(pool.destination);
  for (Index slice = 0; const ByteWindow deep : depth.windows) {
    for (Index row = slice; const ByteWindow high : height.windows) {
      for (Index at = row; const ByteWindow wide : width.windows) {
        body(ByteTaps<T>{source + deep.offset + high.offset + wide.offset,
                         {deep.count, high.count, wide.count},
                         {depth.tap_stride, height.tap_stride, width.tap_stride},
                         deep.weight * high.weight * wide.weight},
             destination + at);
        at += width.destination_stride;
      }
      row += height.destination_stride;
    }
    slice += depth.destination_stride;
  }
}

template <class T, int Lanes = hn::MaxLanes(hn::ScalableTag<T>())>
HWY_NOINLINE HWY_FLATTEN void pool_byte_maxima(const BytePool& pool) {
  const Index channels = pool.channels;
  if constexpr (Lanes > 1) {
    if (channels < Lanes) {
      pool_byte_maxima<T, (Lanes > 16 ? Lanes / 2 : Lanes / 4)>(pool);
      return;
    }
  }
  const hn::FixedTag<T, Lanes> d;
  for_each_window<T, T>(pool, [&](const ByteTaps<T>& taps, T* to) HWY_ATTR {
    cover<Lanes>(channels, [&](Index channel) HWY_ATTR {
      auto most = hn::Set(d, std::numeric_limits<T>::min());
      taps.for_each(channel,
                    [&](const T* tap) HWY_ATTR { most = hn::Max(most, hn::LoadU(d, tap)); });
      hn::StoreU(most, d, to + channel);
    });
  });
}

/// In float32 a quotient of larger numbers could be rounded onto a tie.
template <class To>
HWY_NOINLINE void divide_in_float64(const std::int32_t* sums, Index count, double divisor, To* to) {
  using Limits = std::numeric_limits<To>;
  for (Index i = 0; i < count; ++i) {
    const double mean = sums[i] / divisor;
    to[i] = static_cast<To>(std::is_integral_v<To>
                                ? std::clamp<double>(std::rint(mean), Limits::min(), Limits::max())
                                : mean);
  }
}

/// `Vectors` vectors of channels, of `Lanes` each, at a time.
template <class T, class To, int Lanes = hn::MaxLanes(Floats()), int Vectors = 4>
HWY_NOINLINE HWY_FLATTEN void pool_byte_means(const BytePool& pool) {
  const Index channels = pool.channels;
  if constexpr (Lanes > 1) {
    if (channels < Index{Lanes} * Vectors) {
      pool_byte_means<T, To, (Vectors > 1 ? Lanes : 1), 1>(pool);
      return;
    }
  }
  const hn::FixedTag<std::int32_t, Lanes> ints;
  const hn::RebindToFloat<decltype(ints)> floats;
  const hn::Rebind<T, decltype(ints)> bytes;
  for_each_window<T, To>(pool, [&](const ByteTaps<T>& taps, To* pixel) HWY_ATTR {
    const bool small = taps.counts[0] * taps.counts[1] * taps.counts[2] <= 1 << 15 &&
                       std::abs(taps.divisor) <= 0x1p24;
    const auto divisor = hn::Set(floats, static_cast<float>(taps.divisor));
    cover<Lanes * Vectors>(channels, [&](Index channel) HWY_ATTR {
      hn::Vec<decltype(ints)> sums[Vectors];
      unrolled<Vectors>([&](int i) HWY_ATTR { sums[i] = hn::Zero(ints); });
      taps.for_each(channel, [&](const T* tap) HWY_ATTR {
        unrolled<Vectors>([&](Index i) HWY_ATTR {
          sums[i] = hn::Add(sums[i], hn::PromoteTo(ints, hn::LoadU(bytes, tap + i * Lanes)));
        });
      });
      unrolled<Vectors>([&](Index i) HWY_ATTR {
        To* const to = pixel + channel + i * Lanes;
        if (!small) [[unlikely]] {
          std::int32_t each[Lanes];
          hn::StoreU(sums[i], ints, each);
          divide_in_float64(each, Lanes, taps.divisor, to);
          return;
        }
        const auto mean = hn::Div(hn::ConvertTo(floats, sums[i]), divisor);
        if constexpr (std::is_same_v<To, float>) {
          hn::StoreU(mean, floats, to);
        } else {
          hn::StoreU(hn::DemoteTo(bytes, hn::NearestInt(mean)), bytes, to);
        }
      });
    });
  });
}

template <class T>
BytePoolKernel find_pool_of(bool averages, DataType destination) {
  if (!averages) return pool_byte_maxima<T>;
  return destination == DataType::float32 ? pool_byte_means<T, float> : pool_byte_means<T, T>;
}

BytePoolKernel find_byte_pool(bool averages, DataType source, DataType destination) {
  return source == DataType::int8 ? find_pool_of<std::int8_t>(averages, destination)
                                  : find_pool_of<std::uint8_t>(averages, destination);
}

}  // namespace
}  // namespace ranvier::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::kernels {

BytePoolKernel byte_pool_kernel(Isa isa, bool averages, DataType source, DataType destination) {
  return RANVIER_CHOOSE(isa, find_byte_pool)(averages, source, destination);
}

}  // namespace ranvier::kernels
#endif
