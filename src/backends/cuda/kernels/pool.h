#pragma once

// Pooling. A thread takes one window of a few channels, which share the work of finding it.

#include <cuda_runtime_api.h>

#include <array>

#include "backends/cuda/kernels/addressing.h"
#include "ops/pool/window.h"

namespace ranvier::backends::cuda {

struct PoolArguments {
  /// The strides are those of (N, C, D, H, W).
  struct Image {
    void* data = nullptr;
    std::array<Index, 5> strides{};
    bool vectors = false;  ///< Whether a thread's channels move as one vector.
  };
  /// One coordinate of a thread's window, in that order: `thread / inner % size`.
  struct Coordinate {
    Divisor inner;
    Divisor outer;  ///< `inner` times `size`.
    Index size = 1;
  };

  DataType type = DataType::none;
  bool averages = false;
  bool long_sums = false;  ///< Windows are so large that a float32 sum would drift.
  bool counts_padding = false;
  Index divisor = 0;  ///< Zero means the window's size.
  Index channels = 0;
  Index threads = 0;
  std::array<Coordinate, 5> coordinates{};
  std::array<ops::pool::PoolWindow, 3> axes{};
  Image input;
  Image output;
  Image indices;
};

cudaError_t launch(const PoolArguments& arguments, cudaStream_t stream);

}  // namespace ranvier::backends::cuda
