#include "ops/conv/depthwise_boxes.h"

#include "kernels/tile.h"

namespace ranvier::ops::conv {

DepthwiseBoxes::DepthwiseBoxes(const Problem& problem, const runtime::Cpu& cpu,
                               const Geometry& geometry, DataType type, ChooseBlock choose_block,
                               const std::optional<kernels::Tile>& tile)
    : g_(geometry),
      finisher_(problem, cpu.isa, g_.frame()),
      requantizer_(tile && tile->multiplies_bytes()
                       ? Requantizer(problem, cpu.isa, g_.frame(), tile->type)
                       : Requantizer()),
      writes_output_(
          !finisher_.buffered() || requantizer_.stores_output() ||
          (finisher_.ending() && finisher_.passes() == 0 && finisher_.output().type == type)),
      // A step of bytes takes four of a depthwise filter's taps.
      panels_(tile ? *tile : kernels::lanewise_tile(cpu.isa, {}), cpu.isa,
              {g_.weights, g_.weights_shape, filter_dim,
               requantizer_ && g_.group_inputs() == 1 ? column_dim : channel_dim, 1,
               problem.constant_weights}),
      grid_(choose_grid(cpu, type, choose_block)),
      patch_(g_, cpu.isa, {type}, grid_.largest(), grid_.largest()[channel_dim]),
      values_(writes_output_ ? finisher_.output() : finisher_.values_layout(grid_.largest())),
      from_memory_(!patch_.staged() &&
                   problem.inputs[0].byte_count() + problem.outputs[0].byte_count() >
                       8 * cpu.l2_bytes) {
  panels_.read_as_one_array();
  for (int axis = 0; g_.transposed && axis < 3; ++axis)
    first_weight_ -= (g_.windows[axis].kernel - 1) * weights_stride(axis);
  runtime::ScratchLayout scratch;
  stage_ = scratch.reserve<std::byte>(patch_.buffer_bytes());
  if (!writes_output_) buffer_ = scratch.reserve<float>(product(grid_.largest()));
  const double cycles =
      (rounds_in_kernel() ? 0 : finisher_.cycles(static_cast<double>(product(g_.output_shape)))) +
      static_cast<double>(grid_.count()) * (150 + patch_.cycles()) +
      (problem.constant_weights ? 0 : panels_.pack_cycles());
  needs_ = {cycles,         scratch.bytes(),        panels_.packed_bytes(),
            panels_.form(), finisher_.heap_bytes(), requantizer_.shared_bytes()};
}

/// Copies want the whole box in cache, and do best on long rows of one panel of channels.
loops::Grid DepthwiseBoxes::choose_grid(const runtime::Cpu& cpu, DataType type,
                                        ChooseBlock choose_block) const {
  const Index channels = g_.output_shape[channel_dim];
  Dims block;
  if (Patch::Format{type}.fits(g_) && writes_output_) {
    block = choose_block(finisher_.passes() == 0);
  } else {
    const Index pixels =
        std::max<Index>(cpu.l2_bytes / 32 / std::min(channels, panels_.width()), 8);
    Dims shape = g_.pixel_shape();
    shape.back() = std::min(shape.back(),
                            std::max<Index>(pixels / std::min<Index>(g_.windows[1].output, 8), 64));
    block = loops::trailing_block(shape, pixels);
  }
  block[channel_dim] = std::min(channels, std::max(block[channel_dim], panels_.width()));
  return {g_.output_shape, block, {1, panels_.width(), 1, 1, 1}};
}

void DepthwiseBoxes::pack(const std::byte* weights, std::byte* packed,
                          const runtime::Team& team) const {
  panels_.pack_ahead(weights, packed, team);
}

void DepthwiseBoxes::run(const Call& call) const {
  requantizer_.prepare(call);
  const loops::Grid grid = grid_.refined(call.team.wanted_tasks(), first_axis_dim);
  call.team.for_each(grid.count(), [&](Index task, runtime::Worker& worker) {
    const loops::Box box = grid.box(task);
    const loops::Range channels{box.origin[channel_dim], box.extent[channel_dim]};
    std::byte* const stage = stage_.in(worker.scratch);
    if (patch_.staged()) patch_.stage(g_, call.input(0), box, channels, stage);
    kernels::TileArguments panel;
    kernels::IntegerEnding ending = requantizer_.at(call, box);
    panels_.select(channels.first / panels_.width(),
                   {call.input(weights_input), call.packed, nullptr}, panel, &ending);
    const auto [values, finish] = finisher_.target(call, box.origin, buffer_.in(worker.scratch));
    convolve(call, box,
             {patch_.corner(call.input(0), box, channels.first, stage),
              reinterpret_cast<const float*>(panel.b) + first_weight_,
              writes_output_ ? call.output() + values_.offset(box.origin) * size_of(values_.type)
                             : reinterpret_cast<std::byte*>(values),
              finish, ending, worker.scratch});
    if (!rounds_in_kernel()) finisher_.finish(call, box, values, values_);
  });
}

}  // namespace ranvier::ops::conv
