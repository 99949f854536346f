#include "ops/conv/winograd_task.h"

#include <utility>

#include "loops/foresee.h"
#include "ops/conv/phases.h"
#include "ops/conv/winograd_filters.h"

namespace ranvier::ops::conv {
namespace {

using loops::Box;
using loops::Range;
using Target = loops::Finisher::Target;

class Task {
 public:
  Task(const WinogradPlan& plan, const Call& call, std::byte* scratch)
      : plan_(plan), call_(call), scratch_(scratch) {}

  void run(const loops::ProductTasks& tasks, Index task, runtime::Worker& worker) {
    const Box tiles = tasks.box(task);
    box_ = plan_.plane.positions_of(tiles);
    places_ = {plan_.places_slot.in(scratch_), static_cast<std::size_t>(product(tiles.extent))};

    const Range panels = tasks.panels(task);
    for (Index panel = panels.first; panel < panels.end(); ++panel) {
      const Range channels = plan_.geometry.inputs_of(plan_.panels.columns(panel));
      corner_ =
          plan_.patch.corner(call_.input(0), box_, channels.first, plan_.stage_slot.in(scratch_));
      const Index inputs = tasks.box_index(task) * plan_.geometry.groups +
                           channels.first / plan_.geometry.group_inputs();
      if (std::exchange(worker.scratch_holds, inputs) != inputs) transform_inputs(tiles, channels);
      box_.origin[channel_dim] = plan_.panels.columns(panel).first;
      box_.extent[channel_dim] = plan_.panels.columns(panel).count;
      const Phases phases(plan_.geometry, box_, plan_.values_layout.strides);

      kernels::Lookahead lookahead;
      if (plan_.foresight.outputs) plan_.finisher.foresee(lookahead, call_, phases.outputs());
      if (plan_.foresight.inputs) {
        foresee_next_inputs(lookahead, plan_.geometry, plan_.panels, call_.input(0), tasks, task,
                            panel, [&](const Box& next) { return plan_.plane.positions_of(next); });
      }
      const Target target =
          plan_.finisher.target(call_, phases.outputs().origin, plan_.buffer_slot.in(scratch_));
      kernels::TileArguments direct;
      for (Index which = 0; which < phases.count(); ++which) {
        const Phase phase = phases[which];
        multiply(panel, phase, lookahead, phases.count() - which);
        transform_outputs(panel, phase, phases.value_steps(),
                          target.moved(plan_.rounding ? 0 : phase.values_offset, 0),
                          plan_.rounding.at(call_, plan_.values_layout, phases.outputs().origin,
                                            phase.values_offset),
                          direct);
      }
      if (!plan_.rounding)
        plan_.finisher.finish(call_, phases.outputs(), target.values, plan_.values_layout);
    }
  }

 private:
  void transform_inputs(const Box& tiles, Range channels) const {
    if (plan_.patch.staged())
      plan_.patch.stage(plan_.geometry, call_.input(0), box_, channels,
                        plan_.stage_slot.in(scratch_));
    std::fill_n(plan_.zeros_slot.in(scratch_), channels.count, 0.0F);
    std::array<TileAxis::Tile, max_box_tiles> columns;  // NOLINT(*-member-init)
    for (Index i = 0; i < tiles.extent[column_dim]; ++i)
      columns[i] = plan_.plane.across.tile(tiles.origin[column_dim] + i);
    kernels::WinogradInputs inputs;  // NOLINT(*-member-init)
    inputs.channels = channels.count;
    inputs.point_stride = plan_.inputs_stride;

    Index index = 0;
    for_each_index(
        {tiles.extent[batch_dim], 1, tiles.extent[first_axis_dim], tiles.extent[row_dim]},
        [&](const Dims& at) {
          const TileAxis::Tile row = plan_.plane.down.tile(tiles.origin[row_dim] + at[row_dim]);
          const Range slices =
              plan_.geometry.windows[0].taps(box_.origin[first_axis_dim] + at[first_axis_dim]);
          for (const TileAxis::Tile& column : std::span(columns.data(), tiles.extent[column_dim])) {
            TilePlace& place = places_[index];
            place = {at[batch_dim],
                     at[first_axis_dim],
                     row.first_output - box_.origin[row_dim],
                     column.first_output - box_.origin[column_dim],
                     row.outputs,
                     column.outputs,
                     true};
            const Index corner = corner_.offset + offset_of(place, plan_.patch.output_steps());
            for (Index slice = 0; slice < plan_.geometry.windows[0].kernel; ++slice) {
              plan_.plane.point_at(inputs, plan_.patch, corner_.data,
                                   corner + slice * plan_.patch.tap_step(0),
                                   slices.holds(slice) ? row : TileAxis::Tile{}, column,
                                   plan_.zeros_slot.in(scratch_));
              inputs.transformed = plan_.inputs_slot.in(scratch_) + index * plan_.tile_stride +
                                   slice * channels.count;
              place.safe &= plan_.form.transform_inputs(inputs);
            }
            ++index;
          }
        });
  }

  static Index offset_of(const TilePlace& place, const Dims& strides) {
    return place.image * strides[batch_dim] + place.slice * strides[first_axis_dim] +
           place.row * strides[row_dim] + place.column * strides[column_dim];
  }

  /// Tiles as the rows of a product.
  struct Tiles {
    Index count;
    std::array<Index, max_box_tiles> inputs;
    std::array<Index, max_box_tiles> products;
  };

  /// An axis's last point serves only its last output, which a tile at the edge may not have.
  void list_tiles(Tiles& list, bool in_last_row_of_points, bool in_last_column_of_points) const {
    list.count = 0;
    for (Index tile = 0; tile < std::ssize(places_); ++tile) {
      if (in_last_row_of_points && places_[tile].rows < plan_.form.rows.outputs) continue;
      if (in_last_column_of_points && places_[tile].columns < plan_.form.columns.outputs) continue;
      list.inputs[list.count] = tile * plan_.tile_stride * Index{sizeof(float)};
      list.products[list.count++] = tile * plan_.panels.width();
    }
  }

  /// An axis's first point has only its first tap, which a phase may lack.
  bool is_zero(const Phase& phase, Index point) const {
    const Index width = plan_.form.columns.points();
    return (phase.taps[1].first_tap > 0 && point < width) ||
           (phase.taps[2].first_tap > 0 && point % width == 0);
  }

  /// Where the filters that follow this point's start, or 0 if they are in cache.
  std::uintptr_t next_filters(const Phase& phase, Index point, const float* own) const {
    if (!plan_.transforms_ahead) return 0;
    const Index floats = (is_zero(phase, point + 1) ? 2 : 1) * plan_.filters_stride;
    return reinterpret_cast<std::uintptr_t>(own) +
           static_cast<std::uintptr_t>(floats) * sizeof(float);
  }

  void multiply(Index panel, const Phase& phase, kernels::Lookahead& lookahead,
                Index phases_left) const {
    std::array<Tiles, 4> lists;  // NOLINT(*-member-init)
    for (int i = 0; i < 4; ++i) list_tiles(lists[i], i / 2 == 1, i % 2 == 1);
    const Index tiles = std::ssize(places_);
    const Index width = plan_.form.columns.points();
    const Range columns = plan_.panels.columns(panel);
    kernels::TileArguments arguments{.b_stride = plan_.panels.width() * Index{sizeof(float)},
                                     .b_padded = true,
                                     .columns = columns.count,
                                     .groups = plan_.geometry.lanes()};
    const float* const filters =
        plan_.transforms_ahead
            ? reinterpret_cast<const float*>(call_.packed) + panel * plan_.panel_floats() +
                  plan_.geometry.phase_index(phase.residues) * plan_.phase_floats()
            : plan_.filters_slot.in(scratch_);
    const Index start = phase.taps[0].first_tap * plan_.geometry.group_inputs();
    for (Index first = start; first < plan_.depth; first += plan_.chunk_steps) {
      const Index steps = std::min(plan_.chunk_steps, plan_.depth - first);
      if (!plan_.transforms_ahead) {
        transform_filters(plan_.geometry, plan_.form, plan_.isa, call_.input(weights_input),
                          columns, {first, steps}, plan_.panels.width(), plan_.filters_stride,
                          plan_.filters_slot.in(scratch_));
        foresee_filters(lookahead, first + steps < plan_.depth ? panel : panel + 1,
                        (first + steps) % plan_.depth);
      }
      arguments.lookahead = loops::paced(lookahead, plan_.product_tile, tiles, steps,
                                         phases_left * plan_.form.points());
      for (Index point = 0; point < plan_.form.points(); ++point) {
        const Tiles& list = lists[(point + width >= plan_.form.points() ? 2 : 0) +
                                  (point % width == width - 1 ? 1 : 0)];
        if (list.count == 0) continue;
        arguments.rows = list.count;
        arguments.a_rows = list.inputs.data();
        arguments.c_rows = list.products.data();
        arguments.a = reinterpret_cast<const std::byte*>(plan_.inputs_slot.in(scratch_) +
                                                         point * plan_.inputs_stride + first);
        const float* const own =
            filters + point * plan_.filters_stride + start * plan_.panels.width();
        arguments.b = reinterpret_cast<const std::byte*>(own);
        arguments.next_b = next_filters(phase, point, own);
        arguments.c = plan_.products_slot.in(scratch_) + point * plan_.products_stride;
        arguments.finish.addend = first == start ? nullptr : arguments.c;
        loops::multiply(plan_.product_tile, {.run_steps = is_zero(phase, point) ? 0 : steps},
                        arguments);
      }
    }
  }

  void foresee_filters(kernels::Lookahead& lookahead, Index panel, Index first_step) const {
    if (panel == plan_.panels.count() || plan_.geometry.windows[0].kernel > 1) return;
    Dims extent = plan_.geometry.weights_shape;
    extent[filter_dim] = plan_.panels.columns(panel).count;
    extent[channel_dim] = std::min(plan_.chunk_steps, plan_.depth - first_step);
    loops::foresee(lookahead, extent,
                   {call_.input(weights_input),
                    plan_.geometry.weights,
                    {plan_.panels.columns(panel).first, first_step, 0, 0, 0}});
  }

  /// The part of a tile at which a phase has outputs, placed from the phase's first.
  static TilePlace within(TilePlace tile, const Dims& first, const Dims& extent) {
    const auto clip = [&](Index& at, Index& count, int dim) {
      at -= first[dim];
      count = std::min(count, extent[dim] - at) + std::min<Index>(at, 0);
      at = std::max<Index>(at, 0);
    };
    Index slices = 1;
    clip(tile.slice, slices, first_axis_dim);
    clip(tile.row, tile.rows, row_dim);
    clip(tile.column, tile.columns, column_dim);
    if (slices < 1) tile.rows = 0;
    return tile;
  }

  /// `direct` keeps the plain panel, once a tile has needed it. With `rounding`, `target` is only
  /// room for one tile.
  void transform_outputs(Index panel, const Phase& phase, const Dims& steps, const Target& target,
                         const loops::Rounding& rounding, kernels::TileArguments& direct) const {
    const Range columns = plan_.panels.columns(panel);
    Dims first = phase.positions.origin;
    for (int dim = 0; dim < first.size(); ++dim) first[dim] -= box_.origin[dim];
    const Index corner = corner_.offset + dot(first, plan_.patch.output_steps());
    const bool is_cut = phase.positions.extent != box_.extent;
    // Each tile changes only its own fields: copying all anew would wait on the stores to them.
    kernels::WinogradOutputs outputs{};
    outputs.point_stride = plan_.products_stride;
    outputs.row_stride = steps[row_dim] * plan_.plane.down.window.dilation;
    outputs.column_stride = rounding ? loops::Rounding::stride(columns.count)
                                     : steps[column_dim] * plan_.plane.across.window.dilation;
    outputs.finish = target.finish;

    for (Index tile = 0; tile < std::ssize(places_); ++tile) {
      const TilePlace place =
          is_cut ? within(places_[tile], first, phase.positions.extent) : places_[tile];
      if (place.rows < 1 || place.columns < 1) continue;
      const float* const products = plan_.products_slot.in(scratch_) + tile * plan_.panels.width();
      outputs.lacks_first_row = places_[tile].row < first[row_dim];
      outputs.lacks_first_column = places_[tile].column < first[column_dim];
      outputs.rows = place.rows;
      outputs.columns = place.columns;
      if (rounding) outputs.row_stride = place.columns * outputs.column_stride;
      const Target values = target.moved(rounding ? 0 : offset_of(place, steps), 0);
      const auto transform = [&](Range channels) {
        const Target own = values.moved(0, channels.first);
        outputs.products = products + channels.first;
        outputs.channels = channels.count;
        outputs.outputs = own.values;
        outputs.finish.bias = own.finish.bias;
        outputs.finish.addend = own.finish.addend;
        return plan_.form.transform_outputs(outputs);
      };
      if (!place.safe || !transform({0, columns.count})) [[unlikely]] {
        select_plain_panel(panel, direct);
        // Channels whose filters are sound keep the bits that they would have had.
        const Index part = place.safe ? separable_channels() : columns.count;
        const Dims tile_steps{0, 0, 0, outputs.row_stride, outputs.column_stride};
        for (Range channels{0, part}; channels.first < columns.count; channels.first += part) {
          if (!place.safe || !transform(channels))
            redo_directly({phase, phase.positions, corner, tile_steps}, place, channels, values,
                          direct);
        }
      }
      if (rounding) round_tile(rounding, values.values, columns.count, place, steps);
    }
  }

  void select_plain_panel(Index panel, kernels::TileArguments& direct) const {
    if (direct.b != nullptr) return;
    plan_.panels.select(
        panel, {call_.input(weights_input), nullptr, plan_.direct_panel_slot.in(scratch_)}, direct);
  }

  /// The fewest channels that can be redone directly by themselves.
  Index separable_channels() const {
    return plan_.product_tile.lanewise ? plan_.geometry.group_outputs() : 1;
  }

  void round_tile(const loops::Rounding& rounding, const float* sums, Index channels,
                  const TilePlace& tile, const Dims& steps) const {
    const Index first = offset_of(tile, steps);
    const Index row_stride = steps[row_dim] * plan_.plane.down.window.dilation;
    const Index column_stride = steps[column_dim] * plan_.plane.across.window.dilation;
    std::array<Index, kernels::max_winograd_points> pixels;  // NOLINT(*-member-init)
    for (Index i = 0; i < tile.rows; ++i) {
      for (Index j = 0; j < tile.columns; ++j)
        pixels[i * tile.columns + j] = first + i * row_stride + j * column_stride;
    }
    rounding.store(sums, channels, pixels.data(), tile.rows * tile.columns);
  }

  /// `target` and the steps of `whole` are those of the tile's own outputs.
  void redo_directly(const PhasePart& whole, const TilePlace& tile, Range channels,
                     const Target& target, const kernels::TileArguments& panel) const {
    std::array<Region, kernels::max_winograd_points> regions;        // NOLINT(*-member-init)
    std::array<Index, kernels::max_winograd_points> input_offsets;   // NOLINT(*-member-init)
    std::array<Index, kernels::max_winograd_points> output_offsets;  // NOLINT(*-member-init)
    const PixelRows rows{regions.data(), input_offsets.data(), output_offsets.data()};
    const Index first_input =
        plan_.product_tile.lanewise ? plan_.geometry.inputs_of(channels).first : 0;
    // A dilated tile is no box, so its pixels go one by one.
    const Index box_rows = plan_.plane.down.window.dilation == 1 ? tile.rows : 1;
    const Index box_columns = plan_.plane.across.window.dilation == 1 ? tile.columns : 1;
    for_each_index({tile.rows / box_rows, tile.columns / box_columns}, [&](const Dims& pixel) {
      TilePlace place = tile;
      place.row += pixel[0] * plan_.plane.down.window.dilation;
      place.column += pixel[1] * plan_.plane.across.window.dilation;
      const Dims& origin = whole.positions.origin;
      const Box box{{0, 0, origin[first_axis_dim] + place.slice, origin[row_dim] + place.row,
                     origin[column_dim] + place.column},
                    {1, 1, 1, box_rows, box_columns}};
      const Index corner = whole.corner_offset + offset_of(place, plan_.patch.output_steps());
      const auto [values, finish] = target.moved(
          pixel[0] * whole.value_steps[row_dim] + pixel[1] * whole.value_steps[column_dim],
          channels.first);
      const kernels::TileArguments arguments{
          .a = corner_.data + first_input * plan_.patch.element_bytes(),
          .b = panel.b + channels.first * kernels::step_bytes,
          .b_stride = panel.b_stride,
          .c = values,
          .columns = channels.count,
          .finish = finish,
          .groups = plan_.geometry.lanes()};
      multiply_phase(plan_.product_tile, plan_.patch, plan_.panels, plan_.geometry.group_inputs(),
                     {whole.phase, box, corner, whole.value_steps}, rows, arguments);
    });
  }

  const WinogradPlan& plan_;
  const Call& call_;
  std::byte* scratch_;
  Box box_;  // Of positions.
  std::span<TilePlace> places_;
  Patch::Corner corner_{};
};

}  // namespace

void run_winograd_task(const WinogradPlan& plan, const Call& call, const loops::ProductTasks& tasks,
                       Index task, runtime::Worker& worker) {
  Task(plan, call, worker.scratch).run(tasks, task, worker);
}

}  // namespace ranvier::ops::conv
