// The gradient of a maximum: each gradient is added at its index, in the order of the outputs.
//
// A task owns a band of `grad_input` along the first spatial axis. It clears the band in cache, and
// takes from the windows that touch it the gradients whose index is inside.

#include <algorithm>
#include <atomic>
#include <limits>
#include <span>
#include <vector>

#include "kernels/unpool.h"
#include "loops/clear.h"
#include "loops/copy.h"
#include "ops/index_check.h"
#include "ops/pool/backward.h"
#include "ops/pool/geometry.h"
#include "ops/reference.h"
#include "runtime/scratch.h"

namespace ranvier::ops::pool {
namespace {

/// What the reference and the fast loops share.
class MaxGradient : public Computation {
 public:
  MaxGradient(const Problem& problem, const runtime::Cpu& cpu)
      : geometry_(forward_of(problem)),
        first_axis_(geometry_.channel_dim + 1),
        plane_(size_from(problem.outputs[0].shape(), first_axis_)),
        // A window of nothing but padding has the index -1.
        check_(problem.inputs[indices_input], geometry_.may_hold_only_padding() ? -1 : 0, plane_,
               cpu) {}

  void check_values(const Call& call) const final {
    check_.enforce("indices", call.input(indices_input), call.team);
  }

 protected:
  static Index size_from(const Dims& shape, int dim) {
    return product({shape.begin() + dim, shape.end()});
  }

  Geometry geometry_;
  int first_axis_;
  Index plane_;

 private:
  IndexCheck check_;
};

class MaxGradientReference final : public MaxGradient {
 public:
  MaxGradientReference(const Problem& problem, const runtime::Cpu& cpu)
      : MaxGradient(problem, cpu), problem_(problem) {
    needs_.worker_bytes = round_up(checked_product(plane_, sizeof(double)), memory_alignment);
  }

  void run(const Call& call) const override {
    const TensorDesc& grad_output = problem_.inputs[0];
    const TensorDesc& indices = problem_.inputs[indices_input];
    const TensorDesc& grad_input = problem_.outputs[0];
    call.team.for_each(
        grad_input.element_count() / plane_, [&](Index plane, runtime::Worker& worker) {
          const auto for_each_pixel = [&](Dims shape, const auto& visit) {
            const Index channels = shape[first_axis_ - 1];
            std::fill_n(shape.begin(), first_axis_, 1);
            for_each_index(shape, [&](Dims index) {
              index[0] = plane / channels;
              index[first_axis_ - 1] = plane % channels;
              visit(index);
            });
          };
          auto* sums = reinterpret_cast<double*>(worker.scratch);
          std::fill_n(sums, plane_, 0);
          for_each_pixel(grad_output.shape(), [&](const Dims& index) {
            const Index at = call.input<Index>(indices_input)[indices.offset(index)];
            if (at < 0) return;
            sums[at] += load_element(call.input(0), grad_output.type(), grad_output.offset(index));
          });
          for_each_pixel(grad_input.shape(), [&](const Dims& index) {
            store_element(call.output(), grad_input.type(), grad_input.offset(index), *sums++);
          });
        });
  }

 private:
  const Problem& problem_;
};

/// Some channels of one image, each with a run of pixels.
template <class T>
struct Runs {
  T* data;
  Index channel_stride;
  Index pixel_stride;
};

/// Positions from `first` on, and the sums that they pick.
struct Band {
  Runs<float> sums;
  Index first;
  Index count;
};

/// Adds the gradients whose index is in the band, and counts them. Either `ChannelsLast`, or the
/// pixels of a channel are side by side.
template <bool ChannelsLast>
[[gnu::noinline]] Index add_at_indices(Runs<const float> gradients, Runs<const Index> indices,
                                       Index channels, Index pixels, Band band) {
  const auto step = [](const auto& runs) {
    return ChannelsLast ? runs.pixel_stride : runs.channel_stride;
  };
  Index taken = 0;
  float outside = 0;
  for (Index outer = 0; outer < (ChannelsLast ? pixels : channels); ++outer) {
    const float* const from = gradients.data + outer * step(gradients);
    const Index* const at = indices.data + outer * step(indices);
    float* const sums = band.sums.data + (ChannelsLast ? 0 : outer * band.sums.channel_stride);
    const auto place = [&](Index inner) {
      const Index pixel = at[inner] - band.first;
      const bool inside = static_cast<std::size_t>(pixel) < static_cast<std::size_t>(band.count);
      taken += inside ? 1 : 0;
      return inside ? sums + (ChannelsLast ? pixel * band.sums.pixel_stride + inner : pixel)
                    : &outside;
    };
    const Index length = ChannelsLast ? channels : pixels;
    Index inner = 0;
    // Several addresses come first, since on some CPUs no load passes a store that lacks its own.
    for (constexpr int group = 8; inner + group <= length; inner += group) {
      float* places[group];
#pragma GCC unroll 8
      for (int i = 0; i < group; ++i) places[i] = place(inner + i);
#pragma GCC unroll 8
      for (int i = 0; i < group; ++i) *places[i] += from[inner + i];
    }
    for (; inner < length; ++inner) *place(inner) += from[inner];
  }
  return taken;
}

class Scattered final : public MaxGradient {
 public:
  Scattered(const Problem& problem, const runtime::Cpu& cpu)
      : MaxGradient(problem, cpu),
        isa_(cpu.isa),
        channel_dim_(geometry_.channel_dim),
        window_(geometry_.axes[geometry_.first_axis()]),
        pooled_shape_(problem.inputs[0].shape()),
        channels_last_(pooled_shape_[channel_dim_] > 1 &&
                       problem.outputs[0].offset(channel_dim_, 1) == 1),
        gradients_(operand(problem.inputs[0], DataType::float32)),
        indices_(operand(problem.inputs[indices_input], DataType::int64)),
        sums_(operand(problem.outputs[0], DataType::float32)) {
    const Dims& shape = problem.outputs[0].shape();
    const Index room = cpu.l2_bytes / 4 / Index{sizeof(float)};
    const Index row = size_from(shape, first_axis_ + 1);
    Dims block = shape;
    block[0] = 1;
    // A band should be several windows high, since those on its borders are read twice.
    const Index reach = window_.adaptive ? window_.input / window_.output + 2 : window_.span();
    const Index least_rows = std::min(4 * reach, window_.input);
    const Index channels = channels_last_ ? std::max<Index>(room / (least_rows * row), 64)
                                          : std::max<Index>(room / 8 / plane_, 1);
    block[channel_dim_] = std::min(channels, shape[channel_dim_]);
    block[first_axis_] = std::max(room / (block[channel_dim_] * row), least_rows);
    Dims granule = shape;  // Rows stay whole.
    std::fill_n(granule.begin(), first_axis_ + 1, 1);
    if (channels_last_) granule[channel_dim_] = 16;
    bands_ = {shape, block, granule};

    const Dims largest = bands_.largest();
    const Index pooled_row = largest[channel_dim_] * size_from(pooled_shape_, first_axis_ + 1);
    rows_at_once_ = std::clamp<Index>(room / 8 / pooled_row, 1, window_.output);
    runtime::ScratchLayout scratch;
    const auto reserve = [&](Operand& each, Index bytes) {
      if (each.staged) each.memory = scratch.reserve<std::byte>(bytes);
    };
    reserve(gradients_, rows_at_once_ * pooled_row * Index{sizeof(float)});
    reserve(indices_, rows_at_once_ * pooled_row * Index{sizeof(Index)});
    reserve(sums_, product(largest) * Index{sizeof(float)});
    needs_.worker_bytes = scratch.bytes();

    // Beyond this many taps, comparing a vector with each costs more than following its indices.
    const auto most_taps = 1.25 * static_cast<double>(std::min<Index>(
                                      largest[channel_dim_], kernels::pool_vector_size(isa_)));
    constexpr Index most_columns = 1 << 20;  // Each has an entry in a table.
    if (channels_last_ && geometry_.window_size() <= most_taps &&
        geometry_.axes[2].output <= most_columns &&
        plane_ <= std::numeric_limits<std::int32_t>::max()) {
      unpool_ = kernels::unpool_kernel(isa_);
      for (Index x = 0; x < geometry_.axes[2].output; ++x) columns_.push_back(taps_of(2, x));
      needs_.heap_bytes = static_cast<Index>(columns_.capacity() * sizeof(kernels::UnpoolTaps));
    }
    needs_.cycles = 3 * static_cast<double>(product(pooled_shape_)) +
                    loops::traffic_cycles(static_cast<double>(problem.outputs[0].byte_count()));
  }

  void run(const Call& call) const override {
    // An index may name any position of its plane. If one is outside its window, as none from a
    // forward pass is, the band that owns that position may not have seen it.
    if (run_bands(call, /*every_window=*/false) != product(pooled_shape_)) {
      run_bands(call, /*every_window=*/true);
    }
  }

 private:
  /// A tensor, which the loops use where it lies or else in scratch memory.
  struct Operand {
    Layout layout;
    DataType working_type;
    Index pixel_stride;
    bool staged;
    runtime::Slot<std::byte> memory{};
  };

  Operand operand(const TensorDesc& desc, DataType working_type) const {
    Index pixel_stride = 1;
    Index pixels = 1;
    bool even = !desc.blocked();
    for (int dim = desc.rank() - 1; dim >= first_axis_; pixels *= desc.size(dim--)) {
      if (desc.size(dim) == 1) continue;
      if (pixels == 1) pixel_stride = desc.stride(dim);
      even = even && desc.stride(dim) == pixels * pixel_stride;
    }
    const bool ready = even && desc.type() == working_type &&
                       (channels_last_ ? desc.stride(channel_dim_) : pixel_stride) == 1;
    return {Layout(desc), working_type, pixel_stride, !ready};
  }

  Layout staging(const Operand& each, const Dims& extent) const {
    return Layout::dense(each.working_type, extent,
                         channels_last_ ? channel_dim_ : extent.size() - 1);
  }

  template <class T>
  Runs<T> runs(const Operand& each, T* tensor, const loops::Box& box, std::byte* scratch) const {
    if (!each.staged) {
      return {tensor + each.layout.offset(box.origin), each.layout.strides[channel_dim_],
              each.pixel_stride};
    }
    return {reinterpret_cast<T*>(each.memory.in(scratch)), size_from(box.extent, first_axis_),
            box.extent[channel_dim_]};
  }

  template <class T>
  Runs<const T> read(const Operand& each, const T* tensor, const loops::Box& box,
                     std::byte* scratch) const {
    if (each.staged) {
      loops::copy(isa_, box.extent, {tensor, each.layout, box.origin},
                  {each.memory.in(scratch), staging(each, box.extent)});
    }
    return runs(each, tensor, box, scratch);
  }

  /// The outputs along the first axis whose windows may touch these inputs.
  loops::Range windows_over(loops::Range inputs) const {
    const auto scaled = [&](Index input) {
      return static_cast<Index>(__int128_t{input} * window_.output / window_.input);
    };
    const Index first =
        window_.adaptive
            ? scaled(inputs.first)
            : ceil_div(std::max<Index>(inputs.first + window_.before - window_.span() + 1, 0),
                       window_.stride);
    const Index last = window_.adaptive ? scaled(inputs.end())
                                        : (inputs.end() - 1 + window_.before) / window_.stride;
    return {first, std::min(last + 1, window_.output) - first};
  }

  kernels::UnpoolTaps taps_of(int axis, Index output) const {
    Index step = 1;
    for (int later = axis + 1; later < 3; ++later) step *= geometry_.axes[later].input;
    const auto [first, count, counted] = geometry_.axes[axis].reach(output, false);
    return {first * step, count, geometry_.axes[axis].dilation * step};
  }

  /// `add_at_indices` for small windows, but only of the indices that are taps of their own.
  Index add_by_taps(Runs<const float> gradients, Runs<const Index> indices, const loops::Box& part,
                    const Band& band) const {
    const auto outputs = [&](int axis) {
      if (axis < geometry_.first_axis()) return loops::Range{0, 1};
      return loops::Range{part.origin[geometry_.dim(axis)], part.extent[geometry_.dim(axis)]};
    };
    const std::span width = std::span(columns_).subspan(outputs(2).first, outputs(2).count);
    Index taken = 0;
    for (Index z = outputs(0).first; z < outputs(0).end(); ++z) {
      for (Index y = outputs(1).first; y < outputs(1).end(); ++y) {
        taken += unpool_({.gradients = gradients.data,
                          .gradient_stride = gradients.pixel_stride,
                          .indices = indices.data,
                          .index_stride = indices.pixel_stride,
                          .channels = part.extent[channel_dim_],
                          .depth = taps_of(0, z),
                          .height = taps_of(1, y),
                          .width = width,
                          .sums = band.sums.data,
                          .sum_stride = band.sums.pixel_stride,
                          .first_position = band.first,
                          .positions = band.count});
        gradients.data += std::ssize(width) * gradients.pixel_stride;
        indices.data += std::ssize(width) * indices.pixel_stride;
      }
    }
    return taken;
  }

  /// Gives the number of gradients that were added.
  Index run_bands(const Call& call, bool every_window) const {
    std::atomic<Index> taken = 0;
    const loops::Grid bands = bands_.refined(call.team.wanted_tasks());
    call.team.for_each(bands.count(), [&](Index task, runtime::Worker& worker) {
      taken += run_band(call, bands.box(task), every_window, worker.scratch);
    });
    return taken;
  }

  Index run_band(const Call& call, const loops::Box& box, bool every_window,
                 std::byte* scratch) const {
    const Index row = size_from(box.extent, first_axis_ + 1);
    const Band band{runs(sums_, call.output<float>(), box, scratch), box.origin[first_axis_] * row,
                    box.extent[first_axis_] * row};
    const Layout layout = sums_.staged ? staging(sums_, box.extent) : sums_.layout;
    loops::clear(isa_, box.extent, {band.sums.data, layout});

    const loops::Range windows =
        every_window ? loops::Range{0, window_.output}
                     : windows_over({box.origin[first_axis_], box.extent[first_axis_]});
    loops::Box part = box;
    std::copy(pooled_shape_.begin() + first_axis_, pooled_shape_.end(),
              part.extent.begin() + first_axis_);
    Index taken = 0;
    for (Index first = windows.first; first < windows.end(); first += rows_at_once_) {
      part.origin[first_axis_] = first;
      part.extent[first_axis_] = std::min(rows_at_once_, windows.end() - first);
      const auto gradients = read(gradients_, call.input<float>(0), part, scratch);
      const auto indices = read(indices_, call.input<Index>(indices_input), part, scratch);
      if (unpool_ != nullptr && !every_window) {
        taken += add_by_taps(gradients, indices, part, band);
      } else {
        taken +=
            (channels_last_ ? add_at_indices<true>
                            : add_at_indices<false>)(gradients, indices, part.extent[channel_dim_],
                                                     size_from(part.extent, first_axis_), band);
      }
    }
    if (sums_.staged) {
      loops::copy(isa_, box.extent, {band.sums.data, layout},
                  {call.output(), sums_.layout, box.origin});
    }
    return taken;
  }

  Isa isa_;
  int channel_dim_;
  PoolWindow window_;  ///< Along the first spatial axis.
  Dims pooled_shape_;
  bool channels_last_;
  Operand gradients_;
  Operand indices_;
  Operand sums_;
  loops::Grid bands_;
  kernels::UnpoolKernel unpool_ = nullptr;
  std::vector<kernels::UnpoolTaps> columns_;
  Index rows_at_once_ = 1;  ///< Of `grad_output`.
};

}  // namespace

Offer plan_scattered(const Problem& problem, const runtime::Cpu& cpu) {
  if (problem.inputs[0].element_count() == 0) return refuse("grad_output is empty");
  return offer<Scattered>(problem, cpu);
}

Offer plan_scattered_reference(const Problem& problem, const runtime::Cpu& cpu) {
  return offer<MaxGradientReference>(problem, cpu);
}

}  // namespace ranvier::ops::pool
