// Direct convolution: a product whose rows are output pixels and whose depth is their windows,
// read where they lie. A task takes a box of pixels, whose inputs stay in L2, through a range of
// panels of filters.

#include <memory>
#include <utility>
#include <vector>

#include "kernels/tile_sliding.h"
#include "loops/copy.h"
#include "loops/tasks.h"
#include "ops/conv/conv.h"
#include "ops/conv/foresight.h"
#include "ops/conv/regions.h"
#include "ops/product_ending.h"
#include "runtime/scratch.h"

namespace ranvier::ops::conv {
namespace {

using loops::Box;
using loops::Range;

/// The same windows, over an input that has its padding in it.
loops::Windows without_padding(loops::Windows windows) {
  for (loops::Window& window : windows) {
    window.input += std::exchange(window.before, 0) + std::exchange(window.after, 0);
  }
  return windows;
}

class Direct final : public Computation {
 public:
  Direct(const Problem& problem, const runtime::Cpu& cpu, const Geometry& geometry,
         const kernels::Tile& tile, bool padded)
      : g_(geometry),
        windows_(padded ? without_padding(g_.windows) : g_.windows),
        staged_(padded || !Patch::Format::of(tile).fits(g_)),
        tile_(tile),
        ending_(problem, cpu.isa, geometry.frame(), tile),
        panels_(tile, cpu.isa,
                g_.weights_for(tile, problem.constant_weights, ending_.requantizer.shifts_input())),
        grid_(loops::row_grid(tile, g_.pixel_shape(), choose_block(cpu))),
        patch_(g_, cpu.isa, Patch::Format::of(tile), grid_.largest(), inputs_of(0).count, padded),
        foresight_(problem, cpu, ending_.rounding) {
    foresight_.outputs &= !ending_.by_kernel;
    // With little work for each line of input, the CPU's own prefetcher does better. It cannot run
    // ahead of a copy, though.
    foresight_.inputs &=
        g_.groups == 1 &&
        (g_.group_outputs() >= Index{4} * tile.lanes * tile.words || (staged_ && g_.taps() > 1));

    Dims largest = grid_.largest();
    const Index pixels = product(largest);
    panels_.choose_use(product(g_.pixel_shape()), grid_.count(), true);
    largest[channel_dim] = panels_.width();
    values_ = ending_.rows_layout(largest);

    runtime::ScratchLayout scratch;
    listed_ = scratch.reserve<Listed>(1);
    regions_ = scratch.reserve<Region>(pixels + 1);
    input_offsets_ = scratch.reserve<Index>(pixels);
    output_offsets_ = scratch.reserve<Index>(pixels);
    panel_ = scratch.reserve<std::byte>(panels_.buffer_bytes());
    stage_ = scratch.reserve<std::byte>(patch_.buffer_bytes());
    if (ending_.buffered())
      buffer_ = scratch.reserve<float>(pixels * loops::Rounding::stride(panels_.width()));
    needs_ = {estimate_cycles(problem),      scratch.bytes(),
              panels_.packed_bytes(),        panels_.form(),
              ending_.finisher.heap_bytes(), ending_.requantizer.shared_bytes()};
    if (tile.generated != nullptr) rehearse();
  }

  void pack(const std::byte* weights, std::byte* packed, const runtime::Team& team) const override {
    panels_.pack_ahead(weights, packed, team);
  }

  void run(const Call& call) const override {
    ending_.requantizer.prepare(call);
    const loops::ProductTasks tasks(grid_, product(g_.pixel_shape()), 16 * tile_.max_rows,
                                    panels_.count(), call.team);
    call.team.for_each(tasks.count(), [&](Index task, runtime::Worker& worker) {
      const Index held = std::exchange(worker.scratch_holds, tasks.box_index(task));
      run_task(call, tasks, task, held, worker.scratch);
    });
  }

 private:
  /// The box whose regions a worker's scratch memory lists.
  struct Listed {
    Box box;
    Index corner_offset;
  };

  Range inputs_of(Index panel) const { return g_.inputs_of(panels_.columns(panel)); }

  /// Fewer pixels would stream the weights too often; more would push the inputs out of L2.
  Dims choose_block(const runtime::Cpu& cpu) const {
    double inputs =
        static_cast<double>(staged_ ? inputs_of(0).count : g_.groups * g_.group_inputs());
    for (const loops::Window& window : g_.windows)
      inputs *= static_cast<double>(std::min(window.stride, window.kernel));
    const double pixel_bytes = inputs * static_cast<double>(size_of(tile_.type)) +
                               static_cast<double>(panels_.width()) * sizeof(float);
    const auto fitting = static_cast<Index>(static_cast<double>(cpu.l2_bytes) / 2 / pixel_bytes);
    // Starting a box must take little time beside its products. A staged one should stay near L1.
    const Index pixel_products =
        g_.taps() * g_.tap_steps(tile_) * ceil_div(g_.output_shape[channel_dim], tile_.lanes);
    const bool small_pixels = pixel_products <= 128 && (!staged_ || inputs <= 16);
    const Index pixels = std::clamp<Index>(fitting, 16 * tile_.max_rows, small_pixels ? 1024 : 512);

    Dims shape = g_.pixel_shape();
    // A staged box of one long row would copy each input once for each row of taps.
    const loops::Window& down = g_.windows[1];
    const Index shared_rows = down.kernel - (small_pixels ? down.stride : 1);
    const Index rows = std::min(2 * shared_rows, down.output);
    if (staged_ && rows > 1)
      shape.back() = std::min(shape.back(), std::max<Index>(pixels / rows, 32));
    return loops::trailing_block(shape, pixels);
  }

  void rehearse() const {
    const auto room = static_cast<std::size_t>(product(grid_.largest()) + 1);
    std::vector<Region> regions(room);
    std::vector<Index> offsets(2 * room);
    const PixelRows rows{regions.data(), offsets.data(), offsets.data() + room};
    const auto shared_taps = [&](int dim, Range outputs) -> std::optional<Index> {
      if (dim < first_axis_dim) return 0;
      const loops::Window& window = windows_[dim - first_axis_dim];
      if (window.end_of_same_taps(outputs.first, outputs.end()) != outputs.end()) return {};
      return window.taps(outputs.first).count;
    };
    loops::for_each_kind_of_box(
        g_.pixel_shape(), grid_.largest(), shared_taps, [&](const Box& box) {
          list_regions(windows_, patch_, 0, box, values_.strides, rows);
          panels_.rehearse([&](kernels::TileArguments& arguments) {
            multiply_regions(tile_, patch_, panels_, g_.tap_steps(tile_), rows, arguments);
          });
        });
  }

  double estimate_cycles(const Problem& problem) const {
    const auto boxes = static_cast<double>(grid_.count());
    const auto panels = static_cast<double>(panels_.count());
    const double pixels = static_cast<double>(product(g_.pixel_shape())) / boxes;
    const Index columns = ceil_div(g_.output_shape[channel_dim], panels_.count());
    const double products =
        panels * regions_cycles(tile_, windows_, grid_.largest(), columns, g_.tap_steps(tile_));
    const double values = pixels * static_cast<double>(g_.output_shape[channel_dim]);
    const double traffic =
        loops::traffic_cycles(sizeof(float) * values +
                              static_cast<double>(size_of(tile_.type) * product(g_.weights_shape)));
    const double staging =
        patch_.cycles() * (tile_.lanewise ? panels : static_cast<double>(g_.groups));
    const bool by_task = panels_.use() == loops::Panels::Use::packed_by_task;
    const double packing =
        problem.constant_weights ? 0 : panels_.pack_cycles() * (by_task ? boxes : 1);
    const double finishing = ending_.cycles(values);
    return boxes * (300 + std::max(products, traffic) + staging + finishing) + packing;
  }

  /// Lists a box's regions, unless those of the worker's last box will do. Gives the bytes by which
  /// the inputs have moved since they were listed.
  Index list_or_reuse(const Box& box, Index corner_offset, bool has_listed, const PixelRows& rows,
                      Listed* listed) const {
    if (has_listed && corner_offset >= listed->corner_offset &&
        have_same_regions(windows_, listed->box, box))
      return (corner_offset - listed->corner_offset) * patch_.element_bytes();
    list_regions(windows_, patch_, corner_offset, box, values_.strides, rows);
    std::construct_at(listed, Listed{box, corner_offset});
    return 0;
  }

  /// `held` is the index of the worker's last box, or -1.
  void run_task(const Call& call, const loops::ProductTasks& tasks, Index task, Index held,
                std::byte* scratch) const {
    Box box = tasks.box(task);
    const Range panels = tasks.panels(task);
    const std::byte* const input = call.input(0);
    std::byte* const stage = stage_.in(scratch);
    const PixelRows rows{regions_.in(scratch), input_offsets_.in(scratch),
                         output_offsets_.in(scratch)};
    const Index moved = list_or_reuse(box, patch_.corner(input, box, 0, stage).offset, held >= 0,
                                      rows, listed_.in(scratch));

    kernels::TileArguments arguments;
    arguments.groups = g_.lanes();
    const bool shares_inputs = g_.groups == 1;
    Index staged_channel = held == tasks.box_index(task) && shares_inputs ? 0 : -1;
    for (Index panel = panels.first; panel < panels.end(); ++panel) {
      const Range inputs = inputs_of(panel);
      if (patch_.staged() && std::exchange(staged_channel, inputs.first) != inputs.first) {
        patch_.stage(g_, input, box, inputs, stage);
      }
      arguments.a = patch_.corner(input, box, inputs.first, stage).data + moved;
      box.origin[channel_dim] = panels_.columns(panel).first;
      box.extent[channel_dim] = panels_.columns(panel).count;
      kernels::IntegerEnding integers = ending_.requantizer.at(call, box);
      panels_.select(panel, {call.input(weights_input), call.packed, panel_.in(scratch)}, arguments,
                     &integers);
      const auto [values, finish] = ending_.finisher.target(call, box.origin, buffer_.in(scratch));
      arguments.c = values;
      arguments.finish = finish;
      kernels::Lookahead lookahead;
      if (foresight_.outputs && ending_.finisher.buffered())
        ending_.finisher.foresee(lookahead, call, box);
      if (foresight_.inputs) foresee_next_inputs(lookahead, g_, panels_, input, tasks, task, panel);
      panels_.foresee_after(panel, lookahead, call.input(weights_input));
      arguments.lookahead = loops::paced(lookahead, tile_, product(box.extent) / arguments.columns,
                                         g_.taps() * g_.tap_steps(tile_));
      multiply_regions(tile_, patch_, panels_, g_.tap_steps(tile_), rows, arguments,
                       ending_.rounding.at(call, values_, box.origin));
      ending_.finish(call, box, values, values_);
    }
  }

  Geometry g_;
  loops::Windows windows_;  // Over the patch.
  bool staged_;
  kernels::Tile tile_;
  ProductEnding ending_;
  loops::Panels panels_;
  loops::Grid grid_;
  Patch patch_;
  Foresight foresight_;
  Layout values_;
  runtime::Slot<Listed> listed_;
  runtime::Slot<Region> regions_;
  runtime::Slot<Index> input_offsets_;
  runtime::Slot<Index> output_offsets_;
  runtime::Slot<std::byte> panel_;
  runtime::Slot<std::byte> stage_;
  runtime::Slot<float> buffer_;
};

/// On `tile`, or on a faster form of it for a first layer with few filters.
Offer offer_native(const kernels::Tile& tile, const Problem& problem, const runtime::Cpu& cpu) {
  const Geometry g(problem);
  const loops::Window& across = g.windows.back();
  const auto sliding =
      tile.type == DataType::float32 && g.groups == 1 && g.group_outputs() <= tile.lanes &&
              across.dilation == 1
          ? kernels::sliding_tile(cpu.isa, {g.group_inputs(), across.kernel, across.stride})
          : std::nullopt;
  return offer<Direct>(problem, cpu, g, sliding.value_or(tile), false);
}

}  // namespace

Offer offer_direct_on(const kernels::Tile& tile, const Problem& problem, const runtime::Cpu& cpu) {
  return offer<Direct>(problem, cpu, Geometry(problem), tile, false);
}

Offer plan_direct(const Problem& problem, const runtime::Cpu& cpu) {
  return offer_native(direct_tile(problem, cpu.isa), problem, cpu);
}

Offer plan_direct_widened(const Problem& problem, const runtime::Cpu& cpu) {
  if (!has_own_tile(problem, cpu.isa)) return refuse(direct_is_float32);
  return offer_native(kernels::broadcast_tile(cpu.isa, DataType::float32), problem, cpu);
}

Offer plan_direct_padded(const Problem& problem, const runtime::Cpu& cpu) {
  const Geometry g(problem);
  const kernels::Tile tile =
      fastest_lanewise_tile(problem, cpu.isa, g).value_or(direct_tile(problem, cpu.isa));
  // The few rows of any border leave a narrow tile of pairs waiting for its sums.
  const bool waits = tile.type == DataType::bfloat16 && g.group_outputs() < tile.max_columns();
  const auto has_wide_border = [&](const loops::Window& window) {
    return waits && window.stride == 1 ? window.before > 0
                                       : ceil_div(window.before, window.stride) > window.dilation;
  };
  if (std::ranges::none_of(g.windows, has_wide_border))
    return refuse("the padding is too narrow to be worth storing");
  return offer<Direct>(problem, cpu, g, tile, true);
}

Offer plan_quad(const Problem& problem, const runtime::Cpu& cpu) {
  const TensorDesc& weights = problem.inputs[weights_input];
  const Index groups = std::get<ConvOptions>(problem.options).groups;
  const Index inputs = weights.size(1);
  if (inputs == 0 || inputs % 4 != 0) return refuse("a group's inputs are not a multiple of 4");
  const auto tile = kernels::quad_tile(cpu.isa, groups == 1 ? 0 : inputs);
  if (!tile || (groups == 1 ? weights.size(0) > 2 * tile->max_columns()
                            : weights.size(0) != groups * inputs)) {
    return refuse("it needs few filters, or square groups that fit a vector");
  }
  return offer<Direct>(problem, cpu, Geometry(problem), *tile, false);
}

Offer plan_lanewise(const Problem& problem, const runtime::Cpu& cpu) {
  const TensorDesc& weights = problem.inputs[weights_input];
  const Index groups = std::get<ConvOptions>(problem.options).groups;
  const auto tile = fastest_lanewise_tile(problem, cpu.isa, problem.inputs[0].type(), groups,
                                          weights.size(1), weights.size(0) / groups);
  if (!tile) return refuse("the groups do not fit evenly within a vector");
  return offer<Direct>(problem, cpu, Geometry(problem), *tile, false);
}

}  // namespace ranvier::ops::conv
