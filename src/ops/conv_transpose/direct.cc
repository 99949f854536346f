// Direct transposed convolution. A task takes a box of positions through a range of panels of
// filters, and each panel through all the phases. So the phases share one patch of inputs, and the
// fused steps meet whole rows of outputs.

#include <utility>

#include "loops/copy.h"
#include "ops/conv/foresight.h"
#include "ops/conv/phases.h"
#include "ops/conv_transpose/conv_transpose.h"
#include "runtime/scratch.h"

namespace ranvier::ops::conv_transpose {
namespace {

using conv::channel_dim;
using loops::Box;
using loops::Range;

class Direct final : public Computation {
 public:
  Direct(const Problem& problem, const runtime::Cpu& cpu, const conv::Geometry& geometry,
         const kernels::Tile& tile)
      : g_(geometry),
        tile_(tile),
        finisher_(problem, cpu.isa, g_.frame()),
        panels_(tile, cpu.isa, g_.weights_for(tile, problem.constant_weights)),
        grid_(g_.pixel_shape(), choose_block(cpu)),
        patch_(g_, cpu.isa, grid_.largest(), inputs_of(0).count),
        foresight_(problem, cpu) {
    panels_.choose_use(product(g_.pixel_shape()), grid_.count(), true);
    const Index positions = product(grid_.largest());
    Dims outputs = g_.most_outputs(grid_.largest());
    outputs[channel_dim] = panels_.columns(0).count;
    values_ = finisher_.values_layout(outputs);

    runtime::ScratchLayout scratch;
    regions_ = scratch.reserve<conv::Region>(positions + 1);
    offsets_ = {scratch.reserve<Index>(positions), scratch.reserve<Index>(positions)};
    stage_ = scratch.reserve<float>(patch_.buffer_size());
    panel_ = scratch.reserve<std::byte>(panels_.buffer_bytes());
    if (finisher_.buffered()) buffer_ = scratch.reserve<float>(product(outputs));
    needs_ = {estimate_cycles(problem), scratch.bytes(), panels_.packed_bytes(), panels_.form(),
              finisher_.heap_bytes()};
  }

  void pack(const std::byte* weights, std::byte* packed, const runtime::Team& team) const override {
    panels_.pack_ahead(weights, packed, team);
  }

  void run(const Call& call) const override {
    const loops::ProductTasks tasks(grid_, product(g_.pixel_shape()), 8 * tile_.max_rows,
                                    panels_.count(), call.team);
    call.team.for_each(tasks.count(), [&](Index task, runtime::Worker& worker) {
      for (Index panel = tasks.panels(task).first; panel < tasks.panels(task).end(); ++panel)
        run_panel(call, tasks, task, panel, worker);
    });
  }

 private:
  Range inputs_of(Index panel) const { return g_.inputs_of(panels_.columns(panel)); }

  /// A box's inputs and one panel's outputs stay in L2, unless that would leave so few positions
  /// that the weights are streamed too often.
  Dims choose_block(const runtime::Cpu& cpu) const {
    const double phases = g_.phase_count();
    const double floats =
        static_cast<double>(inputs_of(0).count) + phases * static_cast<double>(panels_.width());
    const auto fitting = static_cast<Index>(static_cast<double>(cpu.l2_bytes) / 8 / floats);
    const Index fewest = (phases > 16 ? 4 : 16) * tile_.max_rows;
    return loops::trailing_block(g_.pixel_shape(), std::clamp<Index>(fitting, fewest, 512));
  }

  double estimate_cycles(const Problem& problem) const {
    // Phase 0 has the most taps. The others count by their share of the kernel.
    loops::Windows windows;
    double full_phases = 1;
    for (int axis = 0; axis < 3; ++axis) {
      windows[axis] = g_.phase_taps(axis, 0).window;
      windows[axis].before = std::max<Index>(windows[axis].before, 0);
      full_phases *= static_cast<double>(g_.weights_shape[conv::first_axis_dim + axis]) /
                     static_cast<double>(windows[axis].kernel);
    }
    const auto boxes = static_cast<double>(grid_.count());
    const auto panels = static_cast<double>(panels_.count());
    const Index columns = ceil_div(g_.output_shape[channel_dim], panels_.count());
    const double products =
        boxes * panels * full_phases *
        conv::regions_cycles(tile_, windows, grid_.largest(), columns, g_.group_inputs());
    const auto values = static_cast<double>(problem.outputs[0].element_count());
    const auto weight_bytes = static_cast<double>(product(g_.weights_shape)) * sizeof(float);
    const double traffic = loops::traffic_cycles(values * sizeof(float) + boxes * weight_bytes);
    const double stagings = tile_.lanewise ? panels : static_cast<double>(g_.groups);
    const double packings = panels_.use() == loops::Panels::Use::packed_by_task ? boxes : 1;
    return std::max(products, traffic) + finisher_.cycles(values) +
           boxes * (300 * panels * g_.phase_count() + stagings * patch_.cycles()) +
           (problem.constant_weights ? 0 : packings * panels_.pack_cycles());
  }

  void run_panel(const Call& call, const loops::ProductTasks& tasks, Index task, Index panel,
                 runtime::Worker& worker) const {
    std::byte* const scratch = worker.scratch;
    const auto* const input = call.input<float>(0);
    Box box = tasks.box(task);
    const Range inputs = inputs_of(panel);
    const Index staged = tasks.box_index(task) * g_.groups * g_.group_inputs() + inputs.first;
    if (patch_.staged() && std::exchange(worker.scratch_holds, staged) != staged)
      patch_.stage(g_, input, box, inputs, stage_.in(scratch));
    const conv::Patch::Corner corner = patch_.corner(input, box, inputs.first, stage_.in(scratch));

    kernels::TileArguments arguments{.a = reinterpret_cast<const std::byte*>(corner.data),
                                     .groups = g_.lanes()};
    panels_.select(panel, {call.input(weights_input), call.packed, panel_.in(scratch)}, arguments);
    box.origin[channel_dim] = panels_.columns(panel).first;
    box.extent[channel_dim] = arguments.columns;
    const conv::Phases phases(g_, box, values_.strides);
    const loops::Finisher::Target target =
        finisher_.target(call, phases.outputs().origin, buffer_.in(scratch));

    kernels::Lookahead lookahead;
    if (foresight_.outputs && finisher_.buffered())
      finisher_.foresee(lookahead, call, phases.outputs());
    if (foresight_.inputs)
      conv::foresee_next_inputs(lookahead, g_, panels_, input, tasks, task, panel);
    panels_.foresee_after(panel, lookahead, call.input(weights_input));
    arguments.lookahead = loops::paced(lookahead, tile_, product(box.extent) / arguments.columns,
                                       g_.taps() * g_.group_inputs() / tile_.words, phases.count());

    const conv::PixelRows rows{regions_.in(scratch), offsets_[0].in(scratch),
                               offsets_[1].in(scratch)};
    const std::uintptr_t next_panel = arguments.next_b;
    conv::Phase next = phases[0];
    for (Index which = 1; which <= phases.count(); ++which) {
      const conv::Phase phase = std::exchange(next, phases[which % phases.count()]);
      if (next_panel != 0) {
        arguments.next_b =
            (which == phases.count() ? next_panel : reinterpret_cast<std::uintptr_t>(arguments.b)) +
            static_cast<std::uintptr_t>(next.weights_bytes(panels_));
      }
      const auto [values, finish] = target.moved(phase.values_offset, 0);
      arguments.c = values;
      arguments.finish = finish;
      const Index offset = corner.offset + dot(phase.positions.origin, patch_.output_steps()) -
                           dot(box.origin, patch_.output_steps());
      conv::multiply_phase(tile_, patch_, panels_, g_.group_inputs(),
                           {phase, phase.positions, offset, phases.value_steps()}, rows, arguments);
    }
    finisher_.finish(call, phases.outputs(), target.values, values_);
  }

  conv::Geometry g_;
  kernels::Tile tile_;
  loops::Finisher finisher_;
  loops::Panels panels_;
  loops::Grid grid_;  // Of positions.
  conv::Patch patch_;
  conv::Foresight foresight_;
  Layout values_;
  runtime::Slot<conv::Region> regions_;
  std::array<runtime::Slot<Index>, 2> offsets_;  // Of inputs and of outputs.
  runtime::Slot<float> stage_;
  runtime::Slot<std::byte> panel_;
  runtime::Slot<float> buffer_;
};

}  // namespace

Offer offer_direct(const Problem& problem, const runtime::Cpu& cpu, const conv::Geometry& geometry,
                   const kernels::Tile& tile) {
  return offer<Direct>(problem, cpu, geometry, tile);
}

}  // namespace ranvier::ops::conv_transpose
