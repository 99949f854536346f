#pragma once

#include <cub/util_ptx.cuh>
#include <cub/version.cuh>
#include <cub/warp/warp_reduce.cuh>

#include "backends/cuda/kernels/elements.cuh"

namespace ranvier::backends::cuda {

inline constexpr unsigned whole_warp = ~0U;

RANVIER_DEVICE int warp_lane() { return static_cast<int>(threadIdx.x % warp_size); }

// A whole warp calls these together, as groups of `width` lanes. That is a power of two.

/// The value of the group's first lane.
template <class T>
RANVIER_DEVICE T broadcast(T value, int width) {
  return cub::ShuffleIndex<warp_size>(value, warp_lane() & -width, whole_warp);
}

/// Gives every lane the same merged value. `merge` commutes.
template <class T, class Merge>
RANVIER_DEVICE T all_reduce(T value, int width, Merge merge) {
  if (width == warp_size) {
    typename cub::WarpReduce<T>::TempStorage unused;  // It works by shuffles.
    return broadcast(cub::WarpReduce<T>(unused).Reduce(value, merge), warp_size);
  }
  // CUB's narrower reductions fix their width when compiled, and give each group its own mask.
#pragma unroll 1
  for (int distance = 1; distance < width; distance *= 2)
    value = merge(value, cub::ShuffleIndex<warp_size>(value, warp_lane() ^ distance, whole_warp));
  return value;
}

}  // namespace ranvier::backends::cuda
