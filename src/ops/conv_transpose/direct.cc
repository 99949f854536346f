// Direct transposed convolution. A task takes a box of positions through a range of panels of
// filters, and each panel through all the phases. So the phases share one patch of inputs, and the
// fused steps meet whole rows of outputs.

#include <utility>

#include "loops/copy.h"
#include "ops/conv/conv.h"
#include "ops/conv/foresight.h"
#include "ops/conv/phases.h"
#include "ops/conv_transpose/conv_transpose.h"
#include "ops/product_ending.h"
#include "runtime/scratch.h"

namespace ranvier::ops::conv_transpose {
namespace {

using conv::channel_dim;
using loops::Box;
using loops::Range;

/// The same convolution with stride 1 along the width, whose filters are (phase, filter). Its
/// outputs, channels-last, are those of `g` with the first and last positions uncut.
conv::Geometry stack_phases(conv::Geometry g) {
  conv::TransposedAxis& axis = g.axes.back();
  const Index phases = axis.stride;
  axis = {.input = axis.input,
          .output = g.windows.back().output,
          .kernel = axis.kernel / phases,
          .before = axis.before / phases};
  const Index filter_stride = g.weights.offset(conv::filter_dim, 1);
  for (const Layout::Digit& digit : std::exchange(g.weights.digits, {})) {
    if (digit.dim == channel_dim) g.weights.digits.push_back(digit);
  }
  if (g.group_outputs() > 1)
    g.weights.digits.push_back({conv::filter_dim, g.group_outputs(), filter_stride});
  g.weights.strides[conv::filter_dim] = g.weights.strides.back();
  g.weights.strides.back() *= phases;
  g.weights_shape.back() = axis.kernel;
  g.weights_shape[conv::filter_dim] = g.output_shape[channel_dim] *= phases;
  return g;
}

class Direct final : public Computation {
 public:
  Direct(const Problem& problem, const runtime::Cpu& cpu, const conv::Geometry& geometry,
         const kernels::Tile& tile, bool stacked)
      : stacked_(stacked),
        whole_(geometry),
        g_(stacked ? stack_phases(geometry) : geometry),
        tile_(tile),
        ending_(problem, cpu.isa, {g_.image_dims, channel_dim, g_.bias, !stacked}, tile),
        panels_(tile, cpu.isa,
                g_.weights_for(tile, problem.constant_weights, ending_.requantizer.shifts_input())),
        grid_(g_.pixel_shape(), choose_block(cpu)),
        patch_(g_, cpu.isa, conv::Patch::Format::of(tile), grid_.largest(), inputs_of(0).count),
        foresight_(problem, cpu, ending_.rounding) {
    panels_.choose_use(product(g_.pixel_shape()), grid_.count(), true);
    const Index positions = product(grid_.largest());
    Dims outputs = g_.most_outputs(grid_.largest());
    outputs[channel_dim] = stacked ? g_.group_outputs() : panels_.columns(0).count;
    values_ = stacked ? Layout::dense(DataType::float32, outputs, channel_dim)
                      : ending_.rows_layout(outputs);
    if (ending_.rounding) outputs = {positions, loops::Rounding::stride(panels_.width())};

    runtime::ScratchLayout scratch;
    regions_ = scratch.reserve<conv::Region>(positions + 1);
    offsets_ = {scratch.reserve<Index>(positions), scratch.reserve<Index>(positions)};
    stage_ = scratch.reserve<std::byte>(patch_.buffer_bytes());
    panel_ = scratch.reserve<std::byte>(panels_.buffer_bytes());
    if (stacked || ending_.buffered()) buffer_ = scratch.reserve<float>(product(outputs));
    needs_ = {estimate_cycles(problem, cpu.isa),
              scratch.bytes(),
              panels_.packed_bytes(),
              panels_.form() << 1 | (stacked ? 1U : 0U),
              ending_.finisher.heap_bytes(),
              ending_.requantizer.shared_bytes()};
  }

  void pack(const std::byte* weights, std::byte* packed, const runtime::Team& team) const override {
    panels_.pack_ahead(weights, packed, team);
  }

  void run(const Call& call) const override {
    ending_.requantizer.prepare(call);
    const loops::ProductTasks tasks(grid_, product(g_.pixel_shape()), 8 * tile_.max_rows,
                                    stacked_ ? 1 : panels_.count(), call.team);
    call.team.for_each(tasks.count(), [&](Index task, runtime::Worker& worker) {
      const Range panels = stacked_ ? Range{0, panels_.count()} : tasks.panels(task);
      for (Index panel = panels.first; panel < panels.end(); ++panel)
        run_panel(call, tasks, task, panel, worker);
      if (stacked_) finish_stack(call, tasks.box(task), buffer_.in(worker.scratch));
    });
  }

 private:
  Range inputs_of(Index panel) const { return g_.inputs_of(panels_.columns(panel)); }

  /// A box's inputs and unfinished outputs stay in L2, unless that would leave so few positions
  /// that the weights are streamed too often.
  Dims choose_block(const runtime::Cpu& cpu) const {
    const double phases = g_.phase_count();
    const Index columns = stacked_ ? g_.group_outputs() : panels_.width();
    const double floats =
        static_cast<double>(inputs_of(0).count) + phases * static_cast<double>(columns);
    const auto fitting = static_cast<Index>(static_cast<double>(cpu.l2_bytes) / 8 / floats);
    const Index fewest = (whole_.phase_count() > 16 ? 4 : 16) * tile_.max_rows;
    return loops::trailing_block(g_.pixel_shape(), std::clamp<Index>(fitting, fewest, 512));
  }

  double estimate_cycles(const Problem& problem, Isa isa) const {
    // The first phase has the most taps. The others count by their share of the kernel.
    const conv::Phase first =
        conv::Phases(g_, {{0, 0, 0, 0, 0}, g_.pixel_shape()}, values_.strides)[0];
    loops::Windows windows;
    double full_phases = 1;
    for (int axis = 0; axis < 3; ++axis) {
      const int dim = conv::first_axis_dim + axis;
      windows[axis] = first.taps[axis].window;
      windows[axis].output = first.positions.extent[dim];
      windows[axis].before = std::max<Index>(windows[axis].before - first.positions.origin[dim], 0);
      full_phases *=
          static_cast<double>(g_.weights_shape[dim]) / static_cast<double>(windows[axis].kernel);
    }
    const auto boxes = static_cast<double>(grid_.count());
    const auto panels = static_cast<double>(panels_.count());
    const Index columns = ceil_div(g_.output_shape[channel_dim], panels_.count());
    const double products =
        boxes * panels * full_phases *
        conv::regions_cycles(tile_, windows, grid_.largest(), columns, g_.tap_steps(tile_));
    const auto values = static_cast<double>(problem.outputs[0].element_count());
    const auto weight_bytes = static_cast<double>(product(g_.weights_shape) * size_of(tile_.type));
    const double traffic = loops::traffic_cycles(values * sizeof(float) + boxes * weight_bytes);
    const double stagings = tile_.lanewise ? panels : static_cast<double>(g_.groups);
    const double packings = panels_.use() == loops::Panels::Use::packed_by_task ? boxes : 1;
    // A stack's passes and its copy go a pixel at a time.
    const double pixels = values / static_cast<double>(whole_.group_outputs());
    const double unstacking =
        !stacked_ ? 0
                  : loops::copy_cycles(isa, values, values_, channel_dim) +
                        (pixels < values ? 4 * pixels * ending_.finisher.passes() : 0);
    const double finishing = ending_.cycles(values);
    return std::max(products, traffic) + unstacking + finishing +
           boxes * (300 * panels * g_.phase_count() + stagings * patch_.cycles()) +
           (problem.constant_weights ? 0 : packings * panels_.pack_cycles());
  }

  void run_panel(const Call& call, const loops::ProductTasks& tasks, Index task, Index panel,
                 runtime::Worker& worker) const {
    std::byte* const scratch = worker.scratch;
    const std::byte* const input = call.input(0);
    Box box = tasks.box(task);
    const Range inputs = inputs_of(panel);
    const Index staged = tasks.box_index(task) * g_.groups * g_.group_inputs() + inputs.first;
    if (patch_.staged() && std::exchange(worker.scratch_holds, staged) != staged)
      patch_.stage(g_, input, box, inputs, stage_.in(scratch));
    const conv::Patch::Corner corner = patch_.corner(input, box, inputs.first, stage_.in(scratch));

    kernels::TileArguments arguments{.a = corner.data, .groups = g_.lanes()};
    box.origin[channel_dim] = panels_.columns(panel).first;
    box.extent[channel_dim] = panels_.columns(panel).count;
    const conv::Phases phases(g_, box, values_.strides);
    kernels::IntegerEnding integers = ending_.requantizer.at(call, phases.outputs());
    panels_.select(panel, {call.input(weights_input), call.packed, panel_.in(scratch)}, arguments,
                   &integers);
    const loops::Finisher::Target target =
        stacked_ ? loops::Finisher::Target{buffer_.in(scratch) + box.origin[channel_dim], {}}
                 : ending_.finisher.target(call, phases.outputs().origin, buffer_.in(scratch));

    kernels::Lookahead lookahead;
    const bool last = !stacked_ || panel + 1 == panels_.count();
    if (foresight_.outputs && last && (stacked_ || ending_.finisher.buffered()))
      ending_.finisher.foresee(lookahead, call, stacked_ ? stack_outputs(box) : phases.outputs());
    if (foresight_.inputs && last)
      conv::foresee_next_inputs(lookahead, g_, panels_, input, tasks, task, panel);
    panels_.foresee_after(panel, lookahead, call.input(weights_input));
    arguments.lookahead = loops::paced(lookahead, tile_, product(box.extent) / arguments.columns,
                                       g_.taps() * g_.tap_steps(tile_), phases.count());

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
      const auto [values, finish] =
          target.moved(ending_.by_finisher() ? phase.values_offset : 0, 0);
      const kernels::IntegerEnding of_phase = integers.moved(phase.values_offset);
      arguments.integers = &of_phase;
      arguments.c = values;
      arguments.finish = finish;
      const Index offset = corner.offset + dot(phase.positions.origin, patch_.output_steps()) -
                           dot(box.origin, patch_.output_steps());
      conv::multiply_phase(
          tile_, patch_, panels_, g_.tap_steps(tile_),
          {phase, phase.positions, offset, phases.value_steps()}, rows, arguments,
          ending_.rounding.at(call, values_, phases.outputs().origin, phase.values_offset));
    }
    if (!stacked_) ending_.finish(call, phases.outputs(), target.values, values_);
  }

  Box stack_outputs(Box positions) const {
    positions.origin[channel_dim] = 0;
    positions.extent[channel_dim] = whole_.group_outputs();
    return whole_.outputs_at(positions);
  }

  void finish_stack(const Call& call, const Box& positions, float* stack) const {
    const Box outputs = stack_outputs(positions);
    Layout layout = values_;
    layout.strides.back() = whole_.group_outputs();
    if (positions.origin.back() == 0) stack += whole_.axes.back().lead() * layout.strides.back();
    if (ending_.finisher.buffered()) {
      ending_.finisher.finish(call, outputs, stack, layout);
    } else {
      ending_.finisher.finish(call, outputs, {stack, layout},
                              ending_.finisher.target(call, outputs.origin, nullptr).values,
                              ending_.finisher.output());
    }
  }

  bool stacked_;
  conv::Geometry whole_;
  conv::Geometry g_;  // Of the products: `whole_`, or its stacked form.
  kernels::Tile tile_;
  ProductEnding ending_;
  loops::Panels panels_;
  loops::Grid grid_;  // Of positions.
  conv::Patch patch_;
  conv::Foresight foresight_;
  Layout values_;
  runtime::Slot<conv::Region> regions_;
  std::array<runtime::Slot<Index>, 2> offsets_;  // Of inputs and of outputs.
  runtime::Slot<std::byte> stage_;
  runtime::Slot<std::byte> panel_;
  runtime::Slot<float> buffer_;
};

}  // namespace

Offer offer_direct(const Problem& problem, const runtime::Cpu& cpu, const conv::Geometry& geometry,
                   const kernels::Tile& tile) {
  return offer<Direct>(problem, cpu, geometry, tile, false);
}

Offer offer_stacked(const Problem& problem, const runtime::Cpu& cpu,
                    const conv::Geometry& geometry) {
  const conv::TransposedAxis& axis = geometry.axes.back();
  if (axis.stride == 1 || axis.dilation > 1 || axis.kernel % axis.stride != 0)
    return refuse("the phases along the width do not share their windows");
  const Index filters = geometry.group_outputs();
  const kernels::Tile tile = conv::direct_tile(problem, cpu.isa);
  const auto spaces_evenly = [&](const Layout::Digit& digit) {
    return digit.dim == channel_dim || (digit.dim == conv::filter_dim && digit.base >= filters);
  };
  if (geometry.groups > 1 || filters >= tile.max_columns() ||
      !std::ranges::all_of(geometry.weights.digits, spaces_evenly)) {
    return refuse("it needs one group of a few evenly spaced filters");
  }
  const auto quad = kernels::quad_tile(cpu.isa, 0);
  const bool in_quads = quad && geometry.group_inputs() > 0 && geometry.group_inputs() % 4 == 0 &&
                        filters * axis.stride * tile.step_elements() < tile.lanes;
  return offer<Direct>(problem, cpu, geometry, in_quads ? *quad : tile, true);
}

}  // namespace ranvier::ops::conv_transpose
