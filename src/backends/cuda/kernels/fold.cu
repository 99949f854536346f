#include <cub/block/block_reduce.cuh>

#include "backends/cuda/kernels/folds.cuh"
#include "backends/cuda/kernels/packs.cuh"
#include "backends/cuda/kernels/warp.cuh"

namespace ranvier::backends::cuda {
namespace {

/// Merges the states of `team` neighbouring threads, and gives each the result.
template <class Fold, class State>
RANVIER_DEVICE State merge_team(const Fold& fold, State state, int team) {
  if (team <= warp_size) return all_reduce(state, team, fold);
  using Block = cub::BlockReduce<State, fold_threads>;
  __shared__ typename Block::TempStorage storage;
  __shared__ State total;
  state = Block(storage).Reduce(state, fold);
  if (threadIdx.x == 0) total = state;
  __syncthreads();
  return total;
}

template <class Fold, class State>
RANVIER_DEVICE void hand_on(const Fold& fold, State state, Index line) {
  static_assert(sizeof(State) <= fold_state_bytes);
  const FoldArguments& arguments = fold.arguments;
  if (arguments.merges()) {
    static_cast<State*>(arguments.states)[line * arguments.launch.parts + blockIdx.y] = state;
  } else {
    fold.finish(state, line);
  }
}

RANVIER_DEVICE Index part_start(const FoldArguments& arguments, unsigned part) {
  return min(part * arguments.launch.part_length, arguments.length);
}

// Below, threads past the last line repeat it, so that all reach the shuffles and barriers.

template <class Fold>
__global__ __launch_bounds__(fold_threads) void along_kernel(
    const __grid_constant__ FoldArguments arguments) {
  constexpr int size = FoldLaunch::along_pack;
  constexpr int count = FoldLaunch::along_packs;
  const Fold fold{{arguments}};
  const int team = arguments.launch.team;
  const int lane = static_cast<int>(threadIdx.x) & (team - 1);
  const Index own = Index{blockIdx.x} * (fold_threads / team) + threadIdx.x / team;
  const Index line = min(own, arguments.lines - 1);

  Packs<size, count> packs{.limit = part_start(arguments, blockIdx.y + 1)};
  const Index base = arguments.other.offset(line);
  auto state = fold.start(line);
  const Index apart = Index{team} * size;
  for (Index start = part_start(arguments, blockIdx.y) + Index{lane} * size; start < packs.limit;
       start += apart * count) {
    unrolled<count>([&](int pack) {
      packs.first[pack] = start + pack * apart;
      packs.base[pack] = base;
    });
    float values[count * size];
    packs.load(arguments.input, values);
    fold.prepare(values);
    unrolled<count>([&](int pack) {
      const int present = packs.present(pack);
      unrolled<size>([&](int i) {
        if (i < present) fold.add(state, values[pack * size + i], packs.first[pack] + i);
      });
    });
  }
  state = merge_team(fold, state, team);
  if (lane == 0 && own == line) hand_on(fold, state, line);
}

template <class Fold>
__global__ __launch_bounds__(fold_threads) void across_kernel(
    const __grid_constant__ FoldArguments arguments) {
  constexpr int size = FoldLaunch::across_pack;
  constexpr int count = FoldLaunch::across_packs;
  using State = Fold::State;
  const Fold fold{{arguments}};
  const int team = arguments.launch.team;
  const int width = fold_threads / team;  // Neighbouring threads have neighbouring lines.
  const int lane = static_cast<int>(threadIdx.x) / width;
  const Index first_line = (Index{blockIdx.x} * width + threadIdx.x % width) * size;

  Packs<size, count> packs{.limit = arguments.lines};
  State states[size];
  unrolled<size>([&](int i) { states[i] = fold.start(min(first_line + i, arguments.lines - 1)); });
  const Index apart = team;
  const Index end = part_start(arguments, blockIdx.y + 1);
  for (Index start = part_start(arguments, blockIdx.y) + lane; start < end;
       start += apart * count) {
    unrolled<count>([&](int pack) {
      packs.first[pack] = first_line;
      packs.base[pack] = arguments.other.offset(min(start + pack * apart, end - 1));
    });
    float values[count * size];
    packs.load(arguments.input, values);
    fold.prepare(values);
    unrolled<count>([&](int pack) {
      const Index position = start + pack * apart;
      if (position >= end) return;
      unrolled<size>([&](int i) { fold.add(states[i], values[pack * size + i], position); });
    });
  }

  __shared__ State posts[size][fold_threads];
  unrolled<size>([&](int i) { posts[i][threadIdx.x] = states[i]; });
  for (int half = team / 2; half > 0; half /= 2) {
    __syncthreads();
    if (lane >= half) continue;
    for (State* post : posts)
      post[threadIdx.x] = fold(post[threadIdx.x], post[threadIdx.x + half * width]);
  }
#pragma unroll 1
  for (int i = 0; lane == 0 && i < size && first_line + i < arguments.lines; ++i)
    hand_on(fold, posts[i][threadIdx.x], first_line + i);
}

template <class Fold>
__global__ __launch_bounds__(fold_threads) void merge_kernel(
    const __grid_constant__ FoldArguments arguments) {
  using State = Fold::State;
  const Fold fold{{arguments}};
  const int team = arguments.launch.merging_team;
  const int lane = static_cast<int>(threadIdx.x) & (team - 1);
  const Index own =
      (Index{blockIdx.x} * (fold_threads / team) + threadIdx.x / team) * arguments.group;
  const Index first_line = min(own, arguments.lines - arguments.group);

  const auto* const states =
      static_cast<const State*>(arguments.states) + first_line * arguments.launch.parts;
  State state = fold.start(first_line);
  for (Index at = lane; at < arguments.group * arguments.launch.parts; at += team)
    state = fold(state, states[at]);
  state = merge_team(fold, state, team);
  for (Index at = lane; own == first_line && at < arguments.group; at += team)
    fold.finish(state, first_line + at);
}

template <class Fold>
cudaError_t launch_fold(const FoldArguments& arguments, cudaStream_t stream) {
  const FoldLaunch& launch = arguments.launch;
  const dim3 blocks(static_cast<unsigned>(ceil_div(arguments.lines, launch.lines_per_block())),
                    launch.parts);
  (launch.across ? across_kernel<Fold>
                 : along_kernel<Fold>)<<<blocks, fold_threads, 0, stream>>>(arguments);
  if (arguments.merges() && cudaPeekAtLastError() == cudaSuccess) {
    const auto merging_blocks = static_cast<unsigned>(
        ceil_div(arguments.lines / arguments.group, fold_threads / launch.merging_team));
    merge_kernel<Fold><<<merging_blocks, fold_threads, 0, stream>>>(arguments);
  }
  return cudaGetLastError();
}

}  // namespace

cudaError_t launch(const FoldArguments& arguments, cudaStream_t stream) {
  switch (arguments.kind) {
    case FoldKind::norm_p: return launch_fold<PowerFold>(arguments, stream);
    case FoldKind::product: return launch_fold<ProductFold>(arguments, stream);
    case FoldKind::minimum:
    case FoldKind::maximum:
    case FoldKind::least_size:
    case FoldKind::greatest_size: return launch_fold<ExtremeFold>(arguments, stream);
    case FoldKind::variance:
    case FoldKind::mean_square: return launch_fold<MomentsFold>(arguments, stream);
    case FoldKind::softmax:
    case FoldKind::log_softmax: return launch_fold<SoftmaxFold>(arguments, stream);
    default: return launch_fold<SumFold>(arguments, stream);
  }
}

}  // namespace ranvier::backends::cuda
