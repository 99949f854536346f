#pragma once

// The kernels that read each row once: norms, their gradients, and softmax.
//
// A team of threads holds a row in its registers, 16 bytes to a slot. A team is part of a warp, a
// block, or a cluster of blocks. It takes several rows in turn, in which each thread keeps its
// columns, and so loads its weights once. The next rows are meanwhile copied into shared memory.

#include <cuda_runtime_api.h>

#include <array>

#include "backends/cuda/kernels/addressing.h"
#include "ranvier/epilogue.h"

namespace ranvier::backends::cuda {

enum class RowKind : std::uint8_t { norm, norm_backward, softmax, log_softmax };

/// With more, a thread would have fewer than 128 registers.
inline constexpr int max_row_threads = 512;

/// The slots that a thread has registers for, beside its weights and their gradients.
constexpr int max_row_slots(RowKind kind, Index element_bytes, Index parameter_bytes) {
  return static_cast<int>(kind == RowKind::norm_backward ? element_bytes
                                                         : 4 * element_bytes / parameter_bytes);
}

/// How rows are dealt to threads. It follows from the problem and the GPU alone.
struct RowLaunch {
  int team = 1;             ///< A power of two up to a warp, or else all the threads of a cluster.
  int threads = warp_size;  ///< In a block.
  int cluster = 1;          ///< Its blocks.
  int slots = 1;            ///< Those that are in use.
  int depth = 1;            ///< The rows that a team has on their way.
  /// Each `step` teams take `step` neighbouring rows, then the next, `turns` times.
  unsigned step = 1;
  int turns = 1;
  unsigned blocks = 0;

  constexpr int teams_per_cluster() const { return threads * cluster / team; }
  constexpr Index teams() const { return Index{blocks} / cluster * teams_per_cluster(); }
  /// Shared memory has two barriers, two rounds of posts, and then the rows.
  constexpr int header_bytes() const {
    return team <= warp_size ? 0 : (1 + 2 * team / warp_size) * vector_bytes;
  }
  constexpr int stage_bytes(int inputs) const { return inputs * slots * threads * vector_bytes; }
  constexpr int shared_bytes(int inputs) const {
    return header_bytes() + depth * stage_bytes(inputs);
  }
};

struct RowArguments {
  struct Rows {
    void* data = nullptr;
    Index stride = 0;
    /// Whether slots are aligned in it. They are laid out so for the first output, by its stride
    /// and not by its address, which must not change the order of a sum.
    bool vectors = false;
  };

  RowKind kind = RowKind::norm;
  DataType type = DataType::none;
  DataType parameter_type = DataType::none;  ///< That, or float32.
  Index rows = 0;
  int length = 0;
  RowLaunch launch{};

  /// The input, and then those of the others that there are.
  std::array<Rows, 4> inputs{};
  int input_count = 1;
  int skip = 0;
  int grad_output = 0;
  int grad_sum = 0;
  Rows output{};
  Rows sum{};

  /// Dense. Rows take turns among `groups` sets of them, in which each serves `repeat` columns:
  /// one, or at least a slot's.
  const void* weight = nullptr;
  const void* bias = nullptr;
  int groups = 1;
  int repeat = 1;
  bool centered = true;
  float per_element = 0;  ///< One over the length.
  double eps = 0;
  Activation activation = Activation::none;  ///< Or relu, or silu.
  /// Each team's share of the weight's gradient and then of the bias's: (teams, 2, length).
  float* shares = nullptr;
};

cudaError_t launch(const RowArguments& arguments, cudaStream_t stream);
/// The most blocks in a cluster on the current GPU: 1 if it, or the code built for it, has none.
cudaError_t find_max_cluster(int& blocks);
/// How many clusters of this launch the current GPU runs at once.
cudaError_t count_resident(const RowArguments& arguments, int& clusters);

}  // namespace ranvier::backends::cuda
