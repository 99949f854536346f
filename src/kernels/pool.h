#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "ranvier/data_type.h"
#include "ranvier/isa.h"

namespace ranvier::kernels {

/// The taps of one output along one axis that lie inside the source. There is at least one.
struct PoolSpan {
  std::int64_t first;
  std::int64_t count;
  float weight;  ///< An average's divisor is the product of its axes' weights.
};

/// How many elements one step along an axis moves in each tensor.
struct PoolStrides {
  std::int64_t source = 0;
  std::int64_t destination = 0;
  std::int64_t indices = 0;
};

struct PoolAxis {
  std::span<const PoolSpan> spans;  ///< One for each output of the tile.
  PoolStrides strides;
  std::int64_t source_size = 1;
  std::int64_t dilation = 1;
  std::int64_t start = 0;  ///< Of the first window, before it was cut to the source.
};

/// A box of outputs, of the kernel's type. `source` is the origin of the first channel's whole
/// plane; the other two point at the box's first output. Indices are positions in that plane, and
/// are below 2^31.
struct PoolTile {
  const void* source = nullptr;
  void* destination = nullptr;
  std::int64_t* indices = nullptr;
  std::int64_t channels = 1;
  PoolStrides channel_strides;
  std::array<PoolAxis, 3> axes;  ///< Depth, height and width.
};

/// A maximum is NaN if any tap is. Its index is that of the last NaN, or else of the first maximum.
enum class PoolReduction : std::uint8_t { average, max, max_with_index };

/// What the lanes of a vector hold. Outputs can have any strides.
enum class PoolLanes : std::uint8_t {
  /// Channels. They are gathered unless their stride is 1; a vector's must lie within 2^31 floats.
  channels,
  /// The same with channels side by side in every tensor, for windows of up to `max_unrolled_taps`.
  unrolled_channels,
  /// Likewise for wide windows. How the channels are cut into tiles changes no sum.
  streamed_channels,
  /// Outputs along the width. The source's width stride is positive, and a window's row lies
  /// within two vectors.
  columns,
  /// The same with each column's channels side by side, as they must be in every tensor.
  pixels,
  /// The taps of one window, which are contiguous along the width.
  taps,
};

/// Such a sum is short enough to need no compensation.
inline constexpr int max_unrolled_taps = 32;
/// Each needs a general register. Larger windows take several passes, with the outputs as the sums.
inline constexpr int max_taps_in_a_pass = 9;

using PoolKernel = void (*)(const PoolTile& tile);

/// For float32.
PoolKernel pool_kernel(Isa isa, PoolReduction reduction, PoolLanes lanes);

/// A faster one, or null if there is none for windows that are `size` rows high and `stride`
/// rows apart. Those rows are not dilated, a window is at most `size` taps wide and deep, and
/// outputs, as well as channels in the source, are contiguous along the lanes.
PoolKernel sliding_pool_kernel(Isa isa, PoolReduction reduction, PoolLanes lanes, std::int64_t size,
                               std::int64_t stride);

/// For bfloat16 or float16, or null: there is none for `PoolLanes::channels`, and indices need
/// channels side by side in every tensor. An unrolled average must fit one pass, and columns must
/// be contiguous in the destination.
PoolKernel narrow_pool_kernel(Isa isa, DataType type, PoolReduction reduction, PoolLanes lanes);

/// The floats in a vector of those kernels.
std::int64_t pool_vector_size(Isa isa);

}  // namespace ranvier::kernels
