#include "ops/conv/winograd_plan.h"

#include <utility>

#include "loops/copy.h"
#include "loops/product.h"

namespace ranvier::ops::conv {

WinogradPlan::WinogradPlan(const Problem& problem, const runtime::Cpu& cpu,
                           const Geometry& convolution, const kernels::Winograd& transforms,
                           const kernels::Tile& tile)
    : geometry(convolution),
      isa(cpu.isa),
      form(transforms),
      plane{{geometry.windows[1], form.rows}, {geometry.windows[2], form.columns}},
      product_tile(tile),
      finisher(problem, cpu.isa, geometry.frame()),
      rounding(finisher, cpu.isa),
      panels(product_tile, cpu.isa, geometry.weights_for(tile, false)),
      panel_inputs(geometry.inputs_of(panels.columns(0)).count),
      depth(geometry.windows[0].kernel * geometry.group_inputs()),
      grid(choose_grid(cpu)),
      patch(geometry, cpu.isa, Patch::Format::of(tile), plane.positions_of(grid.box(0)).extent,
            panel_inputs),
      foresight(problem, cpu) {
  panels.choose_use(1, 1, false);
  // Weights that change are transformed in cache, unless many boxes would each repeat that.
  transforms_ahead = problem.constant_weights || grid.count() > 4 || depth > 4096 || phases() > 1;
  chunk_steps = transforms_ahead ? depth : std::min<Index>(depth, 64);
  filters_stride =
      transforms_ahead ? depth * panels.width() : odd_lines(chunk_steps * panels.width());
  lay_out_scratch();
  needs.cycles = estimate_cycles(problem, cpu);
  if (transforms_ahead)
    needs.packed_bytes = checked_product(panels.count(), panel_floats() * Index{sizeof(float)});
  needs.packed_form = static_cast<std::uint64_t>(Index{form.points()} << 48 | panels.width());
  needs.heap_bytes = finisher.heap_bytes();
}

/// Each box streams all the filters, so where those are far larger than L2, boxes are as large as
/// the shared cache can feed. Otherwise a box's transformed inputs and products stay in L2.
loops::Grid WinogradPlan::choose_grid(const runtime::Cpu& cpu) const {
  const Index point_bytes = form.points() * Index{sizeof(float)};
  const bool streams = phases() * depth * geometry.group_outputs() > 4 * cpu.l2_bytes / point_bytes;
  const Index fitting =
      cpu.l2_bytes * 5 / 8 /
      (point_bytes * (geometry.windows[0].kernel * panel_inputs + panels.width()));
  const Index tiles = streams ? 64 : std::clamp<Index>(fitting, 42, max_box_tiles);
  return plane.grid(geometry.pixel_shape(), tiles);
}

void WinogradPlan::lay_out_scratch() {
  const Index tiles = product(grid.largest());
  Dims largest = geometry.most_outputs(plane.positions_of(grid.box(0)).extent);
  largest[channel_dim] = panels.width();
  values_layout = rounding ? finisher.output() : finisher.values_layout(largest);
  if (rounding) largest = {form.points(), loops::Rounding::stride(panels.width())};
  // A slice's last vector may spill past its channels.
  tile_stride =
      odd_lines((geometry.windows[0].kernel - 1) * panel_inputs + round_up(panel_inputs, 16));
  inputs_stride = odd_lines(tiles * tile_stride);
  products_stride = odd_lines(tiles * panels.width());

  runtime::ScratchLayout scratch;
  inputs_slot = scratch.reserve<float>(form.points() * inputs_stride);
  products_slot = scratch.reserve<float>(form.points() * products_stride);
  if (!transforms_ahead) filters_slot = scratch.reserve<float>(panel_floats());
  places_slot = scratch.reserve<TilePlace>(tiles);
  zeros_slot = scratch.reserve<float>(panel_inputs);
  stage_slot = scratch.reserve<std::byte>(patch.buffer_bytes());
  if (finisher.buffered()) buffer_slot = scratch.reserve<float>(product(largest));
  direct_panel_slot = scratch.reserve<std::byte>(panels.buffer_bytes());
  needs.worker_bytes = scratch.bytes();
}

double WinogradPlan::estimate_cycles(const Problem& problem, const runtime::Cpu& cpu) const {
  const auto boxes = static_cast<double>(grid.count());
  const auto panel_count = static_cast<double>(panels.count());
  const auto steps = static_cast<double>(depth);
  const double points = form.points();
  const double tiles = static_cast<double>(product(plane.shape(geometry.pixel_shape()))) / boxes;
  const Index columns = ceil_div(geometry.output_shape[channel_dim], panels.count());
  const auto column_vectors = static_cast<double>(ceil_div(columns, product_tile.lanes));
  const auto input_vectors = static_cast<double>(ceil_div(panel_inputs, product_tile.lanes));

  const double inputs =
      (product_tile.lanewise ? panel_count : static_cast<double>(geometry.groups)) *
      (patch.cycles() + tiles * static_cast<double>(geometry.windows[0].kernel) *
                            (100 + (product_tile.lanewise ? 6 : 4) * points * input_vectors));
  // A phase that lacks a tap skips a slice, or a row or column of points.
  double full_phases = 1;
  for (int axis = 0; axis < 3; ++axis) {
    const Index taps = geometry.windows[axis].kernel;
    const Index lacking =
        geometry.phases(axis) * taps - geometry.weights_shape[first_axis_dim + axis];
    const Index parts = axis == 0 ? taps : (axis == 1 ? form.rows : form.columns).points();
    full_phases *=
        static_cast<double>(geometry.phases(axis) * parts - lacking) / static_cast<double>(parts);
  }
  const double outputs =
      static_cast<double>(phases()) * panel_count * tiles * (40 + 2.5 * points * column_vectors);
  const auto chunks = static_cast<double>(ceil_div(depth, chunk_steps));
  const double products = full_phases * panel_count * points * chunks *
                          loops::multiply_cycles(product_tile, tiles, columns, steps / chunks);
  const double filter_vectors = full_phases * panel_count * points * steps * column_vectors;
  const double filter_bytes = filter_vectors * product_tile.lanes * sizeof(float);
  // Within a model, constant weights come from memory once.
  const double traffic =
      filter_bytes > static_cast<double>(cpu.l2_bytes) ? loops::traffic_cycles(filter_bytes) : 0;
  const double first_read = problem.constant_weights ? loops::memory_cycles(filter_bytes) : 0;
  // The filters of several phases are so many that the products never hide all of that read.
  const double stalls = phases() > 1 ? first_read / 4 : 0;
  // Filters that are transformed ahead on each run and leave L2 are written out, too.
  const double spilling = transforms_ahead && traffic > 0 ? loops::memory_cycles(filter_bytes) : 0;
  const double filters = problem.constant_weights
                             ? 0
                             : spilling + filter_vectors * (transforms_ahead ? 5 : 3.5 * boxes);
  const auto values = static_cast<double>(problem.outputs[0].element_count());
  return std::max(boxes * std::max(products, transforms_ahead ? traffic : 0), first_read) +
         boxes * (500 + inputs + outputs) + filters + stalls + finisher.cycles(values);
}

}  // namespace ranvier::ops::conv
