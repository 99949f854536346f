#pragma once

// How a team of rows.h agrees on a row's statistics.

#include <cuda/ptx>

#include "backends/cuda/kernels/row_share.cuh"

namespace ranvier::backends::cuda {

namespace ptx = ::cuda::ptx;

/// Each warp combines its threads' summaries and posts the result to all the team's blocks. Then
/// every warp combines the posts, so a row takes one barrier.
///
/// `Summary::combined(parts, width)` gives the summary of all that `parts(visit)` visits, in each
/// of `width` lanes. Two rounds of posts alternate: no warp can be two rounds ahead of another,
/// since it needs that one's post to end a round.
template <class Summary>
class RowExchange {
 public:
  RANVIER_DEVICE explicit RowExchange(const RowLaunch& launch) : launch_(launch) {
#if __CUDA_ARCH__ >= 900
    if (launch.cluster == 1) return;
    if (threadIdx.x < 2) ptx::mbarrier_init(barriers() + threadIdx.x, 1);
    ptx::fence_mbarrier_init(ptx::sem_release, ptx::scope_cluster);
    ptx::barrier_cluster_arrive(ptx::sem_relaxed);
    ptx::barrier_cluster_wait();
#endif
  }

  RANVIER_DEVICE Summary operator()(const Summary& own) {
    const Summary of_warp =
        Summary::combined([&](const auto& visit) { visit(own); }, min(launch_.team, warp_size));
    if (launch_.team <= warp_size) return of_warp;

    const int warps = launch_.team / warp_size;
    Summary* const posts = reinterpret_cast<Summary*>(barriers() + 2) + round_ % 2 * warps;
    if (launch_.cluster == 1) {
      if (warp_lane() == 0) posts[threadIdx.x / warp_size] = of_warp;
      __syncthreads();
    } else {
      post_to_cluster(posts, of_warp);
    }
    ++round_;
    const int width = min(1 << (warp_size - __clz(warps - 1)), warp_size);
    return Summary::combined(
        [&](const auto& visit) {
#pragma unroll 1
          for (int warp = warp_lane() & (width - 1); warp < warps; warp += width)
            visit(posts[warp]);
        },
        width);
  }

 private:
  static_assert(sizeof(Summary) == vector_bytes);

  static RANVIER_DEVICE std::uint64_t* barriers() {
    return reinterpret_cast<std::uint64_t*>(shared_memory());
  }

  /// The receiver's barrier counts the bytes as they land. The cluster's own barrier would also
  /// wait for the previous row's stores to reach memory.
  RANVIER_DEVICE void post_to_cluster([[maybe_unused]] Summary* posts,
                                      [[maybe_unused]] const Summary& summary) const {
#if __CUDA_ARCH__ >= 900
    std::uint64_t* const barrier = barriers() + round_ % 2;
    if (threadIdx.x == 0) {
      const std::uint32_t bytes = launch_.team / warp_size * sizeof(Summary);
      ptx::mbarrier_arrive_expect_tx(ptx::sem_release, ptx::scope_cta, ptx::space_shared, barrier,
                                     bytes);
    }
    if (const int block = warp_lane(); block < launch_.cluster) {
      const unsigned warp =
          (__clusterRelativeBlockRank() * launch_.threads + threadIdx.x) / warp_size;
      auto* const to = static_cast<float*>(__cluster_map_shared_rank(posts + warp, block));
      auto* const signal = static_cast<std::uint64_t*>(__cluster_map_shared_rank(barrier, block));
      float words[4];
      memcpy(words, &summary, sizeof(words));
      ptx::st_async(to, words, signal);
    }
    while (!ptx::mbarrier_try_wait_parity(ptx::sem_acquire, ptx::scope_cluster, barrier,
                                          round_ / 2 % 2)) {
    }
#endif
  }

  const RowLaunch& launch_;
  unsigned round_ = 0;
};

}  // namespace ranvier::backends::cuda
