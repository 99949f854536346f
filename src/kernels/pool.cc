#include "kernels/pool.h"

#include <cstdint>

// These kernels keep arrays of vectors, which SVE does not allow. NEON's version serves it.
#define RANVIER_SKIPPED_TARGETS HWY_SVE
#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/pool.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/pool_channels-inl.h"
#include "kernels/pool_columns-inl.h"
#include "kernels/pool_sliding-inl.h"
#include "kernels/pool_streaming-inl.h"
#include "kernels/pool_taps-inl.h"
#include "kernels/pool_unrolled-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ranvier::kernels::HWY_NAMESPACE {
namespace {

/// Few CPUs have nothing better than SSE2, and the kernels for special cases are large.
constexpr bool specializes = HWY_TARGET != HWY_SSE2;

template <class Reduction>
PoolKernel choose_lanes(PoolLanes lanes) {
  switch (lanes) {
    case PoolLanes::channels: break;
    case PoolLanes::unrolled_channels:
      if constexpr (specializes && !Reduction::indexed) return pool::Unrolled<Reduction>::run;
      break;
    case PoolLanes::streamed_channels:
      if constexpr (specializes && !Reduction::indexed) return pool::Streaming<Reduction>::run;
      break;
    case PoolLanes::columns: return pool::AcrossColumns<Reduction>::run_columns;
    case PoolLanes::pixels: return pool::AcrossColumns<Reduction>::run_pixels;
    case PoolLanes::taps: return pool::AcrossTaps<Reduction>::run;
  }
  return pool::AcrossChannels<Reduction>::run;
}

PoolKernel choose_pool(PoolReduction reduction, PoolLanes lanes) {
  switch (reduction) {
    case PoolReduction::average: break;
    case PoolReduction::max: return choose_lanes<pool::Max>(lanes);
    case PoolReduction::max_with_index: return choose_lanes<pool::MaxWithIndex>(lanes);
  }
  return choose_lanes<pool::Average>(lanes);
}

template <class Reduction, int Size, int Stride>
PoolKernel choose_sliding_lanes(PoolLanes lanes) {
  using Kernel = pool::Sliding<Reduction, Size, Stride>;
  switch (lanes) {
    case PoolLanes::unrolled_channels:
      // Windows that overlap less gain less from sharing rows than from being read in the order of
      // memory.
      if constexpr (Stride == 1) return Kernel::run_channels;
      break;
    case PoolLanes::columns: return Kernel::run_columns;
    case PoolLanes::pixels: return Kernel::run_pixels;
    case PoolLanes::channels:
    case PoolLanes::streamed_channels:
    case PoolLanes::taps: break;
  }
  return nullptr;
}

template <int Size, int Stride>
PoolKernel choose_sliding_reduction([[maybe_unused]] PoolReduction reduction,
                                    [[maybe_unused]] PoolLanes lanes) {
  if constexpr (specializes) {
    if (reduction == PoolReduction::average)
      return choose_sliding_lanes<pool::Average, Size, Stride>(lanes);
    if (reduction == PoolReduction::max)
      return choose_sliding_lanes<pool::Max, Size, Stride>(lanes);
  }
  return nullptr;
}

PoolKernel choose_sliding_pool(PoolReduction reduction, PoolLanes lanes, std::int64_t size,
                               std::int64_t stride) {
  if (size == 2 && stride == 2) return choose_sliding_reduction<2, 2>(reduction, lanes);
  if (size == 3 && stride == 2) return choose_sliding_reduction<3, 2>(reduction, lanes);
  if (size == 3 && stride == 1) return choose_sliding_reduction<3, 1>(reduction, lanes);
  if (size == 5 && stride == 1) return choose_sliding_reduction<5, 1>(reduction, lanes);
  return nullptr;
}

template <class Reduction, class T>
PoolKernel choose_narrow_lanes([[maybe_unused]] PoolLanes lanes) {
  if constexpr (specializes) {
    if (lanes == PoolLanes::unrolled_channels) return pool::Unrolled<Reduction, T>::run;
    if (lanes == PoolLanes::streamed_channels) return pool::Streaming<Reduction, T>::run;
    if (lanes == PoolLanes::columns) return pool::AcrossColumns<Reduction, T>::run_columns;
    if (lanes == PoolLanes::pixels) return pool::AcrossColumns<Reduction, T>::run_pixels;
    if (lanes == PoolLanes::taps) return pool::AcrossTaps<Reduction, T>::run;
  }
  return nullptr;
}

template <class T>
PoolKernel choose_narrow_reduction(PoolReduction reduction, PoolLanes lanes) {
  if (reduction == PoolReduction::average) return choose_narrow_lanes<pool::Average, T>(lanes);
  if (reduction == PoolReduction::max) return choose_narrow_lanes<pool::Max, T>(lanes);
  if constexpr (specializes) {
    if (lanes == PoolLanes::unrolled_channels || lanes == PoolLanes::streamed_channels)
      return pool::AcrossChannels<pool::MaxWithIndex, T>::run;
  }
  return nullptr;
}

PoolKernel choose_narrow_pool(DataType type, PoolReduction reduction, PoolLanes lanes) {
  return type == DataType::float16 ? choose_narrow_reduction<Float16>(reduction, lanes)
                                   : choose_narrow_reduction<BFloat16>(reduction, lanes);
}

std::int64_t floats_in_pool_vector() { return pool::lanes; }

}  // namespace
}  // namespace ranvier::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::kernels {

PoolKernel pool_kernel(Isa isa, PoolReduction reduction, PoolLanes lanes) {
  return RANVIER_CHOOSE(isa, choose_pool)(reduction, lanes);
}

PoolKernel sliding_pool_kernel(Isa isa, PoolReduction reduction, PoolLanes lanes, std::int64_t size,
                               std::int64_t stride) {
  return RANVIER_CHOOSE(isa, choose_sliding_pool)(reduction, lanes, size, stride);
}

PoolKernel narrow_pool_kernel(Isa isa, DataType type, PoolReduction reduction, PoolLanes lanes) {
  return RANVIER_CHOOSE(isa, choose_narrow_pool)(type, reduction, lanes);
}

std::int64_t pool_vector_size(Isa isa) { return RANVIER_CHOOSE(isa, floats_in_pool_vector)(); }

}  // namespace ranvier::kernels
#endif
