#pragma once

// The kernels that fold each line of a tensor, with any strides, into a few numbers: reductions,
// and the statistics of the norms and softmaxes that are not short rows.

#include <cuda_runtime_api.h>

#include "backends/cuda/kernels/addressing.h"

namespace ranvier::backends::cuda {

enum class FoldKind : std::uint8_t {
  sum,
  mean,
  count_nonzero,
  any,
  all,
  norm_1,
  norm_2,
  norm_p,
  product,
  minimum,
  maximum,
  least_size,
  greatest_size,
  // These write `Planes`.
  variance,     ///< The norm of x is (x / 2 - centre / 2) scale + shift, which cannot overflow.
  mean_square,  ///< The same, without the centre.
  softmax,      ///< exp(x - centre) scale
  log_softmax,  ///< x - centre + shift
};

inline constexpr int fold_threads = 256;
/// The most that a thread's running state takes.
inline constexpr int fold_state_bytes = 24;

/// How lines are dealt to threads. It follows from the problem and the GPU alone.
struct FoldLaunch {
  static constexpr int along_pack = 8;
  static constexpr int along_packs = 4;
  static constexpr int across_pack = 4;
  static constexpr int across_packs = 8;

  /// Whether a pack holds an element of neighbouring lines, and not neighbours within a line.
  bool across = false;
  int team = 1;   ///< The threads of a block that share a line: up to 32 or all, unless `across`.
  int parts = 1;  ///< The blocks that share it. A second kernel merges their states.
  Index part_length = 0;
  int merging_team = 1;

  constexpr int lines_per_block() const { return fold_threads / team * (across ? across_pack : 1); }
};

struct FoldArguments {
  /// One float for each line.
  struct Planes {
    float* centre = nullptr;
    float* scale = nullptr;
    float* shift = nullptr;
  };

  FoldKind kind = FoldKind::sum;
  double parameter = 0;  ///< A norm's order, or what is added to a variance.
  Index lines = 0;
  Index length = 0;
  Index group = 1;  ///< This many lines in a row share one variance.
  FoldLaunch launch{};

  Strided input{};     ///< Over what a pack counts through: the lines if `across`, else a line.
  Addressing other{};  ///< Over the other of the two.
  void* states = nullptr;

  // Each over the lines, and each optional.
  Strided values{};
  Strided indices{};
  Strided weight{};
  Strided bias{};
  Planes planes{};

  constexpr bool merges() const { return launch.parts > 1 || group > 1; }
};

cudaError_t launch(const FoldArguments& arguments, cudaStream_t stream);

}  // namespace ranvier::backends::cuda
