// Pooling of int8 and uint8, with channels in the lanes. Other layouts are staged a box at a time.

#include <algorithm>
#include <array>

#include "kernels/copy.h"
#include "kernels/pool_bytes.h"
#include "loops/stage.h"
#include "ops/checks.h"
#include "ops/pool/geometry.h"
#include "ops/pool/pool.h"

namespace ranvier::ops::pool {
namespace {

/// Its dimensions are the image, the three axes and the channel.
class BytePooling final : public Computation {
 public:
  BytePooling(const Problem& problem, const Geometry& geometry, const runtime::Cpu& cpu)
      : geometry_(geometry),
        isa_(cpu.isa),
        averages_(geometry.reduction == kernels::PoolReduction::average),
        kernel_(kernels::byte_pool_kernel(isa_, averages_, problem.inputs[0].type(),
                                          problem.outputs[0].type())),
        grid_(cut(select(problem.outputs[0].shape(), dims()), cpu.l2_bytes / 4)),
        input_(Layout(problem.inputs[0]).select(dims()), most_inputs(grid_.largest()), scratch_),
        output_(Layout(problem.outputs[0]).select(dims()), grid_.largest(), scratch_) {
    for (int axis = 0; axis < 3; ++axis)
      windows_[axis] = scratch_.reserve<kernels::ByteWindow>(grid_.largest()[axis + 1]);

    const auto inputs = static_cast<double>(problem.inputs[0].element_count());
    const auto outputs = static_cast<double>(problem.outputs[0].element_count());
    const Index channels = problem.outputs[0].size(geometry.channel_dim);
    const double lanes = kernels::copy_lanes(isa_);
    const double at_once = std::min(static_cast<double>(channels), (averages_ ? 2 : 4) * lanes);
    const double staged = (input_.copies() ? inputs : 0) + (output_.copies() ? outputs : 0);
    needs_ = {.cycles = outputs / at_once * (2 * geometry.window_size() + 6) + staged / lanes +
                        loops::traffic_cycles(inputs + outputs),
              .worker_bytes = scratch_.bytes()};
  }

  void run(const Call& call) const override {
    const loops::Grid grid = grid_.refined(call.team.size());
    call.team.for_each(grid.count(), [&](Index task, runtime::Worker& worker) {
      pool_box(call, grid.box(task), worker.scratch);
    });
  }

 private:
  static constexpr int channel = 4;

  Dims dims() const {
    Dims dims{geometry_.channel_dim - 1};
    for (int axis = 0; axis < 3; ++axis)
      dims.push_back(axis < geometry_.first_axis() ? -1 : geometry_.dim(axis));
    dims.push_back(geometry_.channel_dim);
    return dims;
  }

  /// The largest extent that a box of outputs reads.
  Dims most_inputs(Dims extent) const {
    for (int axis = 0; axis < 3; ++axis) {
      const PoolWindow& along = geometry_.axes[axis];
      Index& size = extent[axis + 1];
      size = std::min(along.input, along.adaptive ? along.adaptive_inputs(size - 1).end() + 1
                                                  : (size - 1) * along.stride + along.span());
    }
    return extent;
  }

  loops::Grid cut(const Dims& shape, Index bytes) const {
    const Dims granule{1, 1, 1, 1, memory_alignment};
    Dims block = shape;
    // Windows overlap along the axes, so those are the last to be cut.
    for (const int dim : {0, channel, 1, 2, 3}) {
      const Index least = dim == channel ? 4 * granule[dim] : 1;
      while (block[dim] > least && product(most_inputs(block)) + product(block) > bytes)
        block[dim] = round_up(ceil_div(block[dim], 2), granule[dim]);
    }
    return {shape, block, granule};
  }

  static loops::Range inputs_of(const PoolWindow& along, loops::Range outputs) {
    const Index last = outputs.end() - 1;
    const Index first = along.adaptive ? along.adaptive_inputs(outputs.first).first
                                       : std::max<Index>(along.start(outputs.first), 0);
    const Index end = along.adaptive ? along.adaptive_inputs(last).end()
                                     : std::min(along.start(last) + along.span(), along.input);
    return {first, end - first};
  }

  void pool_box(const Call& call, const loops::Box& box, std::byte* scratch) const {
    const Layout& source = input_.seen();
    const Layout& destination = output_.seen();
    loops::Box read = box;
    kernels::BytePool pool{nullptr, nullptr, box.extent[channel], {}};
    for (int axis = 0; axis < 3; ++axis) {
      const PoolWindow& along = geometry_.axes[axis];
      const int dim = axis + 1;
      const loops::Range inputs = inputs_of(along, {box.origin[dim], box.extent[dim]});
      read.origin[dim] = inputs.first;
      read.extent[dim] = inputs.count;
      const std::span windows(windows_[axis].in(scratch), box.extent[dim]);
      for (Index output = box.origin[dim]; kernels::ByteWindow& window : windows) {
        const auto [first, count, counted] = along.reach(output++, geometry_.counts_padding);
        const Index given = axis == 0 ? geometry_.divisor : 1;
        window = {(first - inputs.first) * source.strides[dim], count,
                  static_cast<double>(geometry_.divisor == 0 ? counted : given)};
      }
      const Index dilation = along.kernel > 1 ? along.dilation : 1;
      pool.axes[axis] = {windows, dilation * source.strides[dim], destination.strides[dim]};
    }
    const std::byte* const from = input_.read(isa_, call.input(0), read, scratch);
    output_.write(isa_, call.output(), box, scratch, [&](std::byte* to) {
      for (Index image = 0; image < box.extent[0]; ++image) {
        pool.source = from + image * source.strides[0];
        pool.destination = to + image * destination.strides[0] * size_of(destination.type);
        kernel_(pool);
      }
    });
  }

  Geometry geometry_;
  Isa isa_;
  bool averages_;
  kernels::BytePoolKernel kernel_;
  loops::Grid grid_;
  runtime::ScratchLayout scratch_;
  loops::Stage input_;
  loops::Stage output_;
  std::array<runtime::Slot<kernels::ByteWindow>, 3> windows_;
};

}  // namespace

Offer plan_bytes(const Problem& problem, const runtime::Cpu& cpu) {
  if (!is_8_bit(problem.inputs[0].type())) return refuse("it takes only int8 and uint8");
  const Geometry geometry(problem);
  if (geometry.reduction == kernels::PoolReduction::max_with_index)
    return refuse("it gives no indices");
  if (geometry.may_hold_only_padding()) return refuse(only_padding);
  // An adaptive window can be one wider along each axis than the usual one.
  if (8 * geometry.window_size() > kernels::max_byte_taps)
    return refuse("a window has over 2^20 taps");
  return offer<BytePooling>(problem, geometry, cpu);
}

}  // namespace ranvier::ops::pool
