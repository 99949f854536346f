// Pooling, cut into boxes of outputs for the vector kernels.

#include <algorithm>
#include <array>
#include <cstdlib>
#include <limits>
#include <memory>
#include <numeric>
#include <span>
#include <utility>

#include "kernels/pool.h"
#include "loops/grid.h"
#include "ops/checks.h"
#include "ops/pool/geometry.h"
#include "ops/pool/pool.h"

namespace ranvier::ops::pool {
namespace {

using kernels::PoolLanes;
using kernels::PoolReduction;
using kernels::PoolSpan;
using kernels::PoolStrides;

constexpr Index int32_max = std::numeric_limits<std::int32_t>::max();

/// The most outputs of a tile along one axis.
constexpr Index max_tile_side = 256;
/// The floats that a tile should read: enough to repay setting it up, few enough to share out.
constexpr double tile_floats = 1 << 17;

/// An axis of windows, and how the tensors step along it.
struct Axis : PoolWindow {
  PoolStrides strides;

  bool global() const {
    return output == 1 && kernel == input && dilation == 1 && before == 0 && after == 0;
  }
  /// How far one output is from the next in the input, or its window if that is all there is.
  Index advance() const { return ceil_div(input, output); }
  /// The most input positions from a window's first tap to its last.
  Index reach() const { return std::min(input, adaptive ? advance() + 1 : span()); }
  Index most_taps() const { return ceil_div(reach(), dilation); }
};

using Axes = std::array<Axis, 3>;

Index most_taps(const Axes& axes) {
  return axes[0].most_taps() * axes[1].most_taps() * axes[2].most_taps();
}

/// The distance from index 0 to index 1 of `dim` in each tensor.
PoolStrides strides_along(const Problem& problem, int dim) {
  return {problem.inputs[0].offset(dim, 1), problem.outputs[0].offset(dim, 1),
          problem.outputs.back().offset(dim, 1)};
}

/// The axes, with those that are pooled whole merged into longer rows where memory allows.
Axes merged_axes(const Problem& problem, const Geometry& geometry) {
  Axes axes;
  for (int axis = geometry.first_axis(); axis < 3; ++axis) {
    axes[axis] = {geometry.axes[axis], strides_along(problem, geometry.dim(axis))};
  }
  for (int merges = 1; merges < geometry.rank && axes[2].global(); ++merges) {
    Axis merged = axes[1];
    if (axes[2].input > 1) {
      if (!merged.global() || merged.strides.source != axes[2].input * axes[2].strides.source)
        break;
      merged.kernel = merged.input *= axes[2].input;
      merged.strides = axes[2].strides;
    }
    axes = {Axis{}, axes[0], merged};
  }
  return axes;
}

/// How many channels in a row are evenly spaced in every tensor, wherever a multiple of it starts.
Index even_channels(const Problem& problem, int channel_dim) {
  Index run = 0;
  const auto meet = [&](const TensorDesc& desc) {
    Index innermost = 0;
    for (const Block& block : desc.blocks()) {
      if (block.dim == channel_dim && block.size > 1) innermost = block.size;
    }
    run = std::gcd(run, innermost);
  };
  meet(problem.inputs[0]);
  std::ranges::for_each(problem.outputs, meet);
  return run == 0 ? problem.inputs[0].size(channel_dim) : run;
}

/// `channels` is the size of a run of them, and `runs_are_full` says that the last has it too.
PoolLanes choose_lanes(const Axes& axes, Index channels, bool runs_are_full,
                       const PoolStrides& channel_strides, Index vector_size) {
  const Axis& width = axes[2];
  const Index column_stride = width.strides.source;
  const bool side_by_side = channels > 1 && channel_strides.source == 1;
  // Permuting pays if two vectors hold the windows of two outputs.
  const auto two_fit = [&](Index pixel_size) {
    return width.output > 1 && column_stride > 0 && column_stride <= vector_size &&
           (width.reach() + width.advance() - 1) * column_stride + pixel_size <= 2 * vector_size;
  };
  if (side_by_side) {
    const bool dense_pixels =
        runs_are_full && channel_strides.destination == 1 && channel_strides.indices == 1 &&
        width.strides.destination == channels && width.strides.indices == channels;
    if (dense_pixels && 2 * channels < vector_size && two_fit(channels)) return PoolLanes::pixels;
    if (channel_strides.destination != 1) return PoolLanes::channels;
    if (most_taps(axes) <= kernels::max_unrolled_taps) return PoolLanes::unrolled_channels;
    // Windows that overlap are read from L1, and then registers are the better place for a state.
    return width.most_taps() >= 12 && width.reach() < 2 * width.advance()
               ? PoolLanes::streamed_channels
               : PoolLanes::channels;
  }
  if (two_fit(1)) return PoolLanes::columns;
  const bool contiguous = column_stride == 1 && width.dilation == 1 && width.reach() > 2;
  return contiguous ? PoolLanes::taps : PoolLanes::channels;
}

bool can_slide(const Axes& axes, PoolLanes lanes, const PoolStrides& channel_strides) {
  const auto& [depth, height, width] = axes;
  const bool contiguous = lanes == PoolLanes::columns
                              ? width.strides.destination == 1
                              : channel_strides.source == 1 && channel_strides.destination == 1;
  // Down long rows of pixels, a small window loses more by leaving the order of memory than it
  // gains.
  const bool long_rows = lanes == PoolLanes::unrolled_channels &&
                         height.kernel * depth.kernel <= 3 &&
                         std::abs(height.strides.source) > 8192;
  return contiguous && std::ranges::none_of(axes, &Axis::adaptive) && height.dilation == 1 &&
         depth.kernel <= height.kernel && !long_rows && width.kernel <= height.kernel;
}

class Tiled final : public Computation {
 public:
  Tiled(const Problem& problem, const Geometry& geometry, const runtime::Cpu& cpu)
      : problem_(problem),
        geometry_(geometry),
        axes_(merged_axes(problem, geometry)),
        channels_(problem.inputs[0].size(geometry.channel_dim)),
        channel_strides_(strides_along(problem, geometry.channel_dim)),
        channel_run_(even_channels(problem, geometry.channel_dim)) {
    const Index vector_size = kernels::pool_vector_size(cpu.isa);
    const Index channels = std::min(channels_, channel_run_);
    const PoolLanes lanes =
        choose_lanes(axes_, channels, channels_ % channels == 0, channel_strides_, vector_size);
    if (lanes == PoolLanes::channels &&
        std::abs(channel_strides_.source) > int32_max / vector_size) {
      channel_run_ = 1;  // Too far apart to gather.
    }
    // Part-empty vectors straddle cache lines, so channels that fill one of AVX2's are faster
    // there.
    const bool narrow = channel_strides_.source == 1 && channels >= 8 && channels < 16 &&
                        cpu.isa >= Isa::avx512 && cpu.isa <= Isa::amx;
    const Isa isa = narrow ? Isa::avx2 : cpu.isa;
    kernel_ = choose_kernel(isa, lanes);
    tiles_ = cut_into_tiles(lanes != PoolLanes::columns && lanes != PoolLanes::taps);
    whole_pixels_alone_ = lanes == PoolLanes::streamed_channels && channel_run_ >= channels_;
    const auto outputs = static_cast<double>(problem.outputs[0].element_count());
    needs_.cycles = 2 * outputs * (geometry.window_size() + 2) / static_cast<double>(vector_size);
    // Only float32 has the kernels that reduce a row once for all the windows that share it.
    const bool in_strips = lanes == PoolLanes::columns || lanes == PoolLanes::pixels;
    const bool shares_rows = axes_[1].stride == 1 && axes_[1].kernel > 2 && axes_[1].output > 1;
    if (is_narrow(problem.inputs[0].type()) && in_strips && shares_rows) needs_.cycles *= 3;
  }

  bool has_kernel() const { return kernel_ != nullptr; }

  void run(const Call& call) const override {
    const loops::Grid tiles = tiles_for(call.team);
    call.team.for_each(tiles.count(), [&](Index tile, runtime::Worker&) {
      loops::Box box = tiles.box(tile);
      if (whole_pixels_alone_ && call.team.size() == 1) {
        if (box.origin[1] != 0) return;
        box.extent[1] = channels_;
      }
      run_tile(call, box);
    });
  }

 private:
  /// A streamed output's sum follows no cut. So where there are few outputs, as in a global
  /// average, threads may take as little as a cache line of each pixel.
  loops::Grid tiles_for(const runtime::Team& team) const {
    if (!whole_pixels_alone_ || tiles_.count() >= team.size()) return tiles_;
    return loops::Grid(shape(), tiles_.largest(), {1, 16, 1, 1, 1}).refined(team.size(), 2);
  }

  /// The output's, as (N, C, D, H, W).
  Dims shape() const {
    const Index batch = geometry_.channel_dim == 1 ? problem_.inputs[0].size(0) : 1;
    return {batch, channels_, axes_[0].output, axes_[1].output, axes_[2].output};
  }

  kernels::PoolKernel choose_kernel(Isa isa, PoolLanes lanes) const {
    const DataType type = problem_.inputs[0].type();
    const PoolReduction reduction = geometry_.reduction;
    if (is_narrow(type) && reduction == PoolReduction::max_with_index) {
      return channel_strides_.indices == 1
                 ? kernels::narrow_pool_kernel(isa, type, reduction, lanes)
                 : nullptr;
    }
    if (is_narrow(type)) {
      // A second pass would round a sum twice, and widen each tap more often than a copy does.
      const bool several_passes =
          lanes == PoolLanes::unrolled_channels && most_taps(axes_) > kernels::max_taps_in_a_pass;
      const bool scatters = lanes == PoolLanes::columns && axes_[2].strides.destination != 1;
      return several_passes || scatters ? nullptr
                                        : kernels::narrow_pool_kernel(isa, type, reduction, lanes);
    }
    const Axis& height = axes_[1];
    const kernels::PoolKernel sliding =
        can_slide(axes_, lanes, channel_strides_)
            ? kernels::sliding_pool_kernel(isa, reduction, lanes, height.kernel, height.stride)
            : nullptr;
    return sliding != nullptr ? sliding : kernels::pool_kernel(isa, reduction, lanes);
  }

  /// Boxes of (N, C, D, H, W), grown from the innermost dimension until they read `tile_floats`.
  /// The order of a sum may follow the cuts, so they must not depend on the number of threads.
  loops::Grid cut_into_tiles(bool channels_inside) const {
    const Dims shape = this->shape();
    const bool in_runs = channel_run_ < channels_;
    // One run of channels, or several cache lines of each pixel.
    const Index unit = in_runs ? channel_run_ : channels_inside ? 64 : 1;
    const Dims granule{1, unit, 1, 1, 1};

    auto floats = static_cast<double>(std::min(unit, channels_));
    for (const Axis& axis : axes_) floats *= static_cast<double>(axis.advance());
    Dims block = granule;
    for (const int dim :
         channels_inside && !in_runs ? std::array{1, 4, 3, 2, 0} : std::array{4, 3, 2, 1, 0}) {
      const Index most =
          dim < 2 ? ceil_div(shape[dim], granule[dim]) : std::min(shape[dim], max_tile_side);
      const Index count = std::clamp(static_cast<Index>(tile_floats / floats), Index{1}, most);
      block[dim] *= count;
      floats *= static_cast<double>(count);
    }
    return {shape, block, granule};
  }

  void fill_spans(int index, Index first_output, std::span<PoolSpan> spans) const {
    const PoolWindow& axis = axes_[index];
    const Index last_whole_start = axis.adaptive ? -1 : axis.input - axis.span();
    const Index stride = axis.stride;
    PoolSpan whole{axis.start(first_output), axis.kernel, static_cast<float>(axis.kernel)};
    for (Index i = 0; i < std::ssize(spans); ++i, whole.first += stride) {
      const bool inside = whole.first >= 0 && whole.first <= last_whole_start;
      spans[i] = inside ? whole : irregular_span(axis, first_output + i);
    }
    if (geometry_.divisor == 0) return;
    for (PoolSpan& span : spans)
      span.weight = index == 0 ? static_cast<float>(geometry_.divisor) : 1;
  }

  PoolSpan irregular_span(const PoolWindow& axis, Index output) const {
    const auto [first, count, counted] = axis.reach(output, geometry_.counts_padding);
    return {first, count, static_cast<float>(counted)};
  }

  void run_tile(const Call& call, const loops::Box& box) const {
    PoolSpan storage[3][max_tile_side];
    kernels::PoolTile tile;
    tile.channel_strides = channel_strides_;
    PoolStrides corner;
    for (int index = 0; index < 3; ++index) {
      const Axis& axis = axes_[index];
      const Index first = box.origin[2 + index];
      const std::span spans(storage[index], storage[index] + box.extent[2 + index]);
      fill_spans(index, first, spans);
      tile.axes[index] = {spans, axis.strides, axis.input, axis.dilation, axis.start(first)};
      corner.destination += first * axis.strides.destination;
      corner.indices += first * axis.strides.indices;
    }

    const Index bytes = size_of(problem_.inputs[0].type());
    const Index end_channel = box.origin[1] + box.extent[1];
    for (Index image = box.origin[0]; image < box.origin[0] + box.extent[0]; ++image) {
      for (Index channel = box.origin[1]; channel < end_channel; channel += channel_run_) {
        // Without a batch, `image` is zero and adds nothing.
        const auto plane = [&](const TensorDesc& desc) {
          return desc.offset(0, image) + desc.offset(geometry_.channel_dim, channel);
        };
        tile.channels = std::min(channel_run_, end_channel - channel);
        tile.source = call.input(0) + plane(problem_.inputs[0]) * bytes;
        tile.destination =
            call.output(0) + (plane(problem_.outputs[0]) + corner.destination) * bytes;
        if (geometry_.reduction == PoolReduction::max_with_index) {
          tile.indices = call.output<Index>(1) + plane(problem_.outputs[1]) + corner.indices;
        }
        kernel_(tile);
      }
    }
  }

  const Problem& problem_;
  Geometry geometry_;
  Axes axes_;
  Index channels_;
  PoolStrides channel_strides_;
  Index channel_run_;  ///< The most channels that one call of the kernel takes.
  kernels::PoolKernel kernel_ = nullptr;
  loops::Grid tiles_;
  bool whole_pixels_alone_ = false;  ///< Channels are cut only for other threads to share.
};

}  // namespace

Offer plan_tiled(const Problem& problem, const runtime::Cpu& cpu) {
  const TensorDesc& input = problem.inputs[0];
  if (size_of(input.type()) == 1) return refuse("it takes only floats");
  const Geometry geometry(problem);
  Index plane_size = 1;
  for (int axis = geometry.first_axis(); axis < 3; ++axis) {
    const int dim = geometry.dim(axis);
    const auto blocks_axis = [dim](const TensorDesc& desc) { return desc.block_size(dim) > 1; };
    if (blocks_axis(input) || std::ranges::any_of(problem.outputs, blocks_axis)) {
      return refuse("a spatial dimension is blocked");
    }
    plane_size *= geometry.axes[axis].input;
  }
  if (geometry.may_hold_only_padding()) return refuse(only_padding);
  if (geometry.reduction == PoolReduction::max_with_index && plane_size > int32_max) {
    return refuse("its indices have 31 bits");
  }
  auto tiled = std::make_unique<Tiled>(problem, geometry, cpu);
  if (!tiled->has_kernel())
    return refuse("it has no 16-bit kernel for these windows, layouts or indices");
  return {std::move(tiled), sizeof(Tiled)};
}

}  // namespace ranvier::ops::pool
