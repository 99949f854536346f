// Fused Winograd convolution. A task takes a box of tiles: it transforms their inputs, and then for
// each panel of filters does one product at each point and transforms the results back, all within
// the core's caches. A kernel's depth axis is not transformed; its slices lengthen the products.
//
// What Winograd cannot do within the accuracy contract is redone directly: a tile with a pixel
// that is not finite or dwarfs the others, and a filter that is not finite.

#include <utility>

#include "loops/copy.h"
#include "loops/foresee.h"
#include "loops/tasks.h"
#include "ops/conv/conv.h"
#include "ops/conv/foresight.h"
#include "ops/conv/regions.h"
#include "ops/conv/winograd_filters.h"
#include "ops/conv/winograd_tiles.h"
#include "runtime/scratch.h"

namespace ranvier::ops::conv {
namespace {

using loops::Box;
using loops::Range;

constexpr int row_dim = first_axis_dim + 1;
constexpr int column_dim = first_axis_dim + 2;
constexpr Index max_box_tiles = 128;

/// A whole, odd number of cache lines, so that a strided walk uses every set of the cache.
Index odd_lines(Index floats) { return (ceil_div(floats, 16) | 1) * 16; }

class Winograd final : public Computation {
 public:
  Winograd(const Problem& problem, const runtime::Cpu& cpu, const Geometry& geometry,
           const kernels::Winograd& form, const kernels::Tile& tile)
      : g_(geometry),
        isa_(cpu.isa),
        form_(form),
        rows_{g_.windows[1], form.rows},
        columns_{g_.windows[2], form.columns},
        tile_(tile),
        finisher_(problem, cpu.isa, g_.frame()),
        panels_(tile_, cpu.isa, g_.weights_for(tile, false)),
        channels_(g_.inputs_of(panels_.columns(0)).count),
        steps_(g_.windows[0].kernel * g_.group_inputs()),
        grid_(choose_grid(cpu)),
        patch_(g_, cpu.isa, outputs_of(grid_.box(0)).extent, channels_),
        foresight_(problem, cpu) {
    panels_.choose_use(1, 1, false);
    // Weights that change are transformed in cache, unless many boxes would each repeat that.
    transforms_ahead_ = problem.constant_weights || grid_.count() > 4 || steps_ > 4096;
    chunk_steps_ = transforms_ahead_ ? steps_ : std::min<Index>(steps_, 64);
    filters_stride_ =
        transforms_ahead_ ? steps_ * panels_.width() : odd_lines(chunk_steps_ * panels_.width());
    lay_out_scratch();
    needs_.cycles = estimate_cycles(problem, cpu);
    if (transforms_ahead_)
      needs_.packed_bytes = checked_product(panels_.count(), panel_floats() * Index{sizeof(float)});
    needs_.packed_form = static_cast<std::uint64_t>(Index{form.points()} << 48 | panels_.width());
    needs_.heap_bytes = finisher_.heap_bytes();
  }

  void pack(const std::byte* weights, std::byte* packed, const runtime::Team& team) const override {
    const Index parts =
        std::min(ceil_div(team.wanted_tasks(), panels_.count()), ceil_div(steps_, 16));
    team.for_each(panels_.count() * parts, [&](Index task, runtime::Worker&) {
      const Index panel = task / parts;
      const Range steps = loops::even_part(steps_, parts, task % parts);
      transform_filters(g_, form_, isa_, reinterpret_cast<const float*>(weights),
                        panels_.columns(panel), steps, panels_.width(), filters_stride_,
                        reinterpret_cast<float*>(packed) + panel * panel_floats() +
                            steps.first * panels_.width());
    });
  }

  void run(const Call& call) const override {
    const loops::ProductTasks tasks(grid_, product(tile_shape()), 4 * tile_.max_rows,
                                    panels_.count(), call.team);
    call.team.for_each(tasks.count(), [&](Index task, runtime::Worker& worker) {
      const Box tiles = tasks.box(task);
      Work work{call,
                worker.scratch,
                outputs_of(tiles),
                {places_.in(worker.scratch), static_cast<std::size_t>(product(tiles.extent))}};
      const Range panels = tasks.panels(task);
      for (Index panel = panels.first; panel < panels.end(); ++panel) {
        const Range channels = g_.inputs_of(panels_.columns(panel));
        work.corner = patch_.corner(call.input<float>(0), work.box, channels.first,
                                    stage_.in(worker.scratch));
        const Index inputs = tasks.box_index(task) * g_.groups + channels.first / g_.group_inputs();
        if (std::exchange(worker.scratch_holds, inputs) != inputs)
          transform_inputs(work, tiles, channels);
        work.box.origin[channel_dim] = panels_.columns(panel).first;
        work.box.extent[channel_dim] = panels_.columns(panel).count;

        kernels::Lookahead lookahead;
        if (foresight_.outputs) finisher_.foresee(lookahead, call, work.box);
        if (foresight_.inputs) {
          foresee_next_inputs(lookahead, g_, panels_, call.input<float>(0), tasks, task, panel,
                              [&](const Box& next) { return outputs_of(next); });
        }
        multiply(work, panel, lookahead);
        transform_outputs(work, panel);
      }
    });
  }

 private:
  /// A tile within its box.
  struct Place {
    Index image;
    Index slice;
    Index row;
    Index column;
    Index rows;
    Index columns;
    bool safe;
  };

  struct Work {
    const Call& call;
    std::byte* scratch;
    Box box;  ///< Of outputs.
    std::span<Place> places;
    Patch::Corner corner{};
  };

  Index panel_floats() const { return checked_product(form_.points(), filters_stride_); }

  Dims tile_shape() const {
    Dims shape = g_.pixel_shape();
    shape[row_dim] = rows_.count();
    shape[column_dim] = columns_.count();
    return shape;
  }

  Box outputs_of(Box box) const {
    for (const auto& [dim, axis] : {std::pair(row_dim, &rows_), std::pair(column_dim, &columns_)}) {
      const Range outputs = axis->outputs({box.origin[dim], box.extent[dim]});
      box.origin[dim] = outputs.first;
      box.extent[dim] = outputs.count;
    }
    return box;
  }

  /// Each box streams all the filters, so where those are far larger than L2, boxes are as large as
  /// the shared cache can feed. Otherwise a box's transformed inputs and products stay in L2.
  loops::Grid choose_grid(const runtime::Cpu& cpu) const {
    const Index point_bytes = form_.points() * Index{sizeof(float)};
    const bool streams = steps_ * g_.group_outputs() > 4 * cpu.l2_bytes / point_bytes;
    const Index fitting =
        cpu.l2_bytes * 5 / 8 / (point_bytes * (g_.windows[0].kernel * channels_ + panels_.width()));
    const Index tiles = streams ? 64 : std::clamp<Index>(fitting, 42, max_box_tiles);
    const Dims granule{1, 1, 1, rows_.window.dilation, columns_.window.dilation};
    Dims stretches = tile_shape();
    for (const int dim : {row_dim, column_dim})
      stretches[dim] = ceil_div(stretches[dim], granule[dim]);
    Dims block = loops::trailing_block(stretches, tiles / product(granule));
    for (const int dim : {row_dim, column_dim}) block[dim] *= granule[dim];
    return {tile_shape(), block, granule};
  }

  void lay_out_scratch() {
    const Index tiles = product(grid_.largest());
    Dims largest = outputs_of(grid_.box(0)).extent;
    largest[channel_dim] = panels_.width();
    values_ = finisher_.values_layout(largest);
    // A slice's last vector may spill past its channels.
    tile_stride_ = odd_lines((g_.windows[0].kernel - 1) * channels_ + round_up(channels_, 16));
    inputs_stride_ = odd_lines(tiles * tile_stride_);
    products_stride_ = odd_lines(tiles * panels_.width());

    runtime::ScratchLayout scratch;
    inputs_ = scratch.reserve<float>(form_.points() * inputs_stride_);
    products_ = scratch.reserve<float>(form_.points() * products_stride_);
    if (!transforms_ahead_) filters_ = scratch.reserve<float>(panel_floats());
    places_ = scratch.reserve<Place>(tiles);
    zeros_ = scratch.reserve<float>(channels_);
    stage_ = scratch.reserve<float>(patch_.buffer_size());
    if (finisher_.buffered()) buffer_ = scratch.reserve<float>(product(largest));
    direct_panel_ = scratch.reserve<std::byte>(panels_.buffer_bytes());
    needs_.worker_bytes = scratch.bytes();
  }

  double estimate_cycles(const Problem& problem, const runtime::Cpu& cpu) const {
    const auto boxes = static_cast<double>(grid_.count());
    const auto panels = static_cast<double>(panels_.count());
    const auto steps = static_cast<double>(steps_);
    const double points = form_.points();
    const double tiles = static_cast<double>(product(tile_shape())) / boxes;
    const Index columns = ceil_div(g_.output_shape[channel_dim], panels_.count());
    const auto column_vectors = static_cast<double>(ceil_div(columns, tile_.lanes));
    const auto input_vectors = static_cast<double>(ceil_div(channels_, tile_.lanes));

    const double inputs = (tile_.lanewise ? panels : static_cast<double>(g_.groups)) *
                          (patch_.cycles() + tiles * static_cast<double>(g_.windows[0].kernel) *
                                                 (100 + 4 * points * input_vectors));
    const double outputs = panels * tiles * (40 + 2.5 * points * column_vectors);
    const auto chunks = static_cast<double>(ceil_div(steps_, chunk_steps_));
    const double products =
        panels * points * chunks * loops::multiply_cycles(tile_, tiles, columns, steps / chunks);
    const double filter_vectors = panels * points * steps * column_vectors;
    const double filter_bytes = filter_vectors * tile_.lanes * sizeof(float);
    // Within a model, constant weights come from memory once.
    const double traffic =
        filter_bytes > static_cast<double>(cpu.l2_bytes) ? loops::traffic_cycles(filter_bytes) : 0;
    const double first_read = problem.constant_weights ? loops::memory_cycles(filter_bytes) : 0;
    const double filters =
        problem.constant_weights ? 0 : filter_vectors * (transforms_ahead_ ? 5 : 3.5 * boxes);
    const double values = static_cast<double>(product(g_.output_shape));
    return std::max(boxes * std::max(products, transforms_ahead_ ? traffic : 0), first_read) +
           boxes * (500 + inputs + outputs) + filters + finisher_.cycles(values);
  }

  void transform_inputs(const Work& work, const Box& tiles, Range channels) const {
    if (patch_.staged())
      patch_.stage(g_, work.call.input<float>(0), work.box, channels, stage_.in(work.scratch));
    std::fill_n(zeros_.in(work.scratch), channels.count, 0.0F);
    std::array<TileAxis::Tile, max_box_tiles> columns;  // NOLINT(*-member-init)
    for (Index i = 0; i < tiles.extent[column_dim]; ++i)
      columns[i] = columns_.tile(tiles.origin[column_dim] + i);
    kernels::WinogradInputs inputs;  // NOLINT(*-member-init)
    inputs.channels = channels.count;
    inputs.point_stride = inputs_stride_;

    Index index = 0;
    for_each_index(
        {tiles.extent[batch_dim], 1, tiles.extent[first_axis_dim], tiles.extent[row_dim]},
        [&](const Dims& at) {
          const TileAxis::Tile row = rows_.tile(tiles.origin[row_dim] + at[row_dim]);
          const Range slices =
              g_.windows[0].taps(work.box.origin[first_axis_dim] + at[first_axis_dim]);
          for (const TileAxis::Tile& column : std::span(columns.data(), tiles.extent[column_dim])) {
            Place& place = work.places[index];
            place = {at[batch_dim],
                     at[first_axis_dim],
                     row.first_output - work.box.origin[row_dim],
                     column.first_output - work.box.origin[column_dim],
                     row.outputs,
                     column.outputs,
                     true};
            const Index corner = work.corner.offset + offset_of(place, patch_.output_steps());
            for (Index slice = 0; slice < g_.windows[0].kernel; ++slice) {
              point_at(inputs, work, corner + slice * patch_.tap_step(0),
                       slices.holds(slice) ? row : TileAxis::Tile{}, column);
              inputs.transformed =
                  inputs_.in(work.scratch) + index * tile_stride_ + slice * channels.count;
              place.safe &= form_.transform_inputs(inputs);
            }
            ++index;
          }
        });
  }

  void point_at(kernels::WinogradInputs& tile, const Work& work, Index corner,
                const TileAxis::Tile& row, const TileAxis::Tile& column) const {
    const Index width = form_.columns.points();
    const Index row_step = patch_.tap_step(1);
    const Index column_step = patch_.tap_step(2);
    const float* const data = work.corner.data;
    if (row.inputs.count * column.inputs.count < form_.points())
      tile.pixels.fill(zeros_.in(work.scratch));
    for (Index i = row.inputs.first; i < row.inputs.end(); ++i) {
      for (Index j = column.inputs.first; j < column.inputs.end(); ++j) {
        tile.pixels[i * width + j] = data + (corner + i * row_step + j * column_step);
      }
    }
    for (int i = 0; i < 4; ++i) {
      const Index point =
          row.witness(i / 2, form_.rows.taps) * width + column.witness(i % 2, form_.columns.taps);
      tile.witnesses[i] = tile.pixels[std::max<Index>(point, 0)];
    }
  }

  static Index offset_of(const Place& place, const Dims& strides) {
    return place.image * strides[batch_dim] + place.slice * strides[first_axis_dim] +
           place.row * strides[row_dim] + place.column * strides[column_dim];
  }

  void multiply(const Work& work, Index panel, kernels::Lookahead& lookahead) const {
    std::array<Index, max_box_tiles> input_rows;    // NOLINT(*-member-init)
    std::array<Index, max_box_tiles> product_rows;  // NOLINT(*-member-init)
    const Index tiles = std::ssize(work.places);
    for (Index tile = 0; tile < tiles; ++tile) {
      input_rows[tile] = tile * tile_stride_ * Index{sizeof(float)};
      product_rows[tile] = tile * panels_.width();
    }
    const Range columns = panels_.columns(panel);
    kernels::TileArguments arguments{.a_rows = input_rows.data(),
                                     .b_stride = panels_.width() * Index{sizeof(float)},
                                     .b_padded = true,
                                     .c_rows = product_rows.data(),
                                     .rows = tiles,
                                     .columns = columns.count,
                                     .groups = g_.lanes()};
    const float* const filters =
        transforms_ahead_
            ? reinterpret_cast<const float*>(work.call.packed) + panel * panel_floats()
            : filters_.in(work.scratch);
    for (Index first = 0; first < steps_; first += chunk_steps_) {
      const Index steps = std::min(chunk_steps_, steps_ - first);
      if (!transforms_ahead_) {
        transform_filters(g_, form_, isa_, work.call.input<float>(weights_input), columns,
                          {first, steps}, panels_.width(), filters_stride_,
                          filters_.in(work.scratch));
      }
      if (!transforms_ahead_)
        foresee_filters(lookahead, work, first + steps < steps_ ? panel : panel + 1,
                        (first + steps) % steps_);
      arguments.lookahead = loops::paced(lookahead, tile_, tiles, steps, form_.points());
      for (Index point = 0; point < form_.points(); ++point) {
        arguments.a = reinterpret_cast<const std::byte*>(inputs_.in(work.scratch) +
                                                         point * inputs_stride_ + first);
        arguments.b = reinterpret_cast<const std::byte*>(filters + point * filters_stride_);
        arguments.next_b =
            transforms_ahead_
                ? reinterpret_cast<std::uintptr_t>(filters + (point + 1) * filters_stride_)
                : 0;
        arguments.c = products_.in(work.scratch) + point * products_stride_;
        arguments.finish.addend = first == 0 ? nullptr : arguments.c;
        loops::multiply(tile_, {.run_steps = steps}, arguments);
      }
    }
  }

  void foresee_filters(kernels::Lookahead& lookahead, const Work& work, Index panel,
                       Index first_step) const {
    if (panel == panels_.count() || g_.windows[0].kernel > 1) return;
    Dims extent = g_.weights_shape;
    extent[filter_dim] = panels_.columns(panel).count;
    extent[channel_dim] = std::min(chunk_steps_, steps_ - first_step);
    loops::foresee(lookahead, extent,
                   {work.call.input(weights_input),
                    g_.weights,
                    {panels_.columns(panel).first, first_step, 0, 0, 0}});
  }

  void transform_outputs(const Work& work, Index panel) const {
    const Range columns = panels_.columns(panel);
    const Box& box = work.box;
    const loops::Finisher::Target target =
        finisher_.target(work.call, box.origin, buffer_.in(work.scratch));
    kernels::TileArguments direct;

    const float* products = products_.in(work.scratch);
    for (const Place& place : work.places) {
      const auto transform = [&](Range channels) {
        const auto [values, finish] =
            target.moved(offset_of(place, values_.strides), channels.first);
        return form_.transform_outputs({products + channels.first, products_stride_, channels.count,
                                        values, values_.strides[row_dim] * rows_.window.dilation,
                                        values_.strides[column_dim] * columns_.window.dilation,
                                        place.rows, place.columns, finish});
      };
      if (!place.safe || !transform({0, columns.count})) [[unlikely]] {
        if (direct.b == nullptr)
          panels_.select(panel,
                         {work.call.input(weights_input), nullptr, direct_panel_.in(work.scratch)},
                         direct);
        // Channels whose filters are sound keep the bits that they would have had.
        const Index part = !place.safe ? columns.count : tile_.lanewise ? g_.group_outputs() : 1;
        for (Range channels{0, part}; channels.first < columns.count; channels.first += part) {
          if (!place.safe || !transform(channels))
            redo_directly(work, place, channels, target, direct);
        }
      }
      products += panels_.width();
    }
    finisher_.finish(work.call, box, target.values, values_);
  }

  void redo_directly(const Work& work, const Place& tile, Range channels,
                     const loops::Finisher::Target& target,
                     const kernels::TileArguments& panel) const {
    std::array<Region, kernels::max_winograd_points> regions;        // NOLINT(*-member-init)
    std::array<Index, kernels::max_winograd_points> input_offsets;   // NOLINT(*-member-init)
    std::array<Index, kernels::max_winograd_points> output_offsets;  // NOLINT(*-member-init)
    const PixelRows rows{regions.data(), input_offsets.data(), output_offsets.data()};
    // A dilated tile is no box, so its pixels go one by one.
    const Index box_rows = rows_.window.dilation == 1 ? tile.rows : 1;
    const Index box_columns = columns_.window.dilation == 1 ? tile.columns : 1;
    for_each_index({tile.rows / box_rows, tile.columns / box_columns}, [&](const Dims& pixel) {
      Place place = tile;
      place.row += pixel[0] * rows_.window.dilation;
      place.column += pixel[1] * columns_.window.dilation;
      const Dims& origin = work.box.origin;
      const Box box{{0, 0, origin[first_axis_dim] + place.slice, origin[row_dim] + place.row,
                     origin[column_dim] + place.column},
                    {1, 1, 1, box_rows, box_columns}};
      list_regions(g_.windows, patch_, work.corner.offset + offset_of(place, patch_.output_steps()),
                   box, values_.strides, rows);

      const auto [values, finish] = target.moved(offset_of(place, values_.strides), channels.first);
      kernels::TileArguments arguments{
          .a = reinterpret_cast<const std::byte*>(
              work.corner.data + (tile_.lanewise ? g_.inputs_of(channels).first : 0)),
          .b = panel.b + channels.first * kernels::step_bytes,
          .b_stride = panel.b_stride,
          .c = values,
          .columns = channels.count,
          .finish = finish,
          .groups = g_.lanes()};
      multiply_regions(tile_, patch_, panels_, g_.group_inputs(), rows, arguments);
    });
  }

  Geometry g_;
  Isa isa_;
  kernels::Winograd form_;
  TileAxis rows_;
  TileAxis columns_;
  kernels::Tile tile_;
  loops::Finisher finisher_;
  loops::Panels panels_;  // Of the plain weights.
  Index channels_;        // That one panel reads.
  Index steps_;
  loops::Grid grid_;  // Of tiles.
  Patch patch_;
  Foresight foresight_;
  Layout values_;
  bool transforms_ahead_ = false;
  Index chunk_steps_ = 0;
  // In floats: between tiles of the transformed inputs, and between points of each array.
  Index tile_stride_ = 0;
  Index inputs_stride_ = 0;
  Index filters_stride_ = 0;
  Index products_stride_ = 0;
  runtime::Slot<float> inputs_;
  runtime::Slot<float> filters_;
  runtime::Slot<float> products_;
  runtime::Slot<Place> places_;
  runtime::Slot<float> zeros_;
  runtime::Slot<float> stage_;
  runtime::Slot<float> buffer_;
  runtime::Slot<std::byte> direct_panel_;
};

Offer plan_winograd(const Problem& problem, const runtime::Cpu& cpu, int outputs) {
  const TensorDesc& weights = problem.inputs[weights_input];
  if (weights.size(-1) != 3 && weights.size(-1) != 5)
    return refuse("the kernel is not 3 or 5 wide");
  const Geometry geometry(problem);
  const auto axis = [&](const loops::Window& window) -> kernels::WinogradAxis {
    if (window.kernel == 1) return {};
    const auto small = [](Index value) { return static_cast<int>(std::min<Index>(value, 99)); };
    return {outputs, small(window.kernel), small(window.stride)};
  };
  const auto form =
      kernels::winograd(cpu.isa, axis(geometry.windows[1]), axis(geometry.windows[2]));
  if (!form) return refuse("it has no form for this kernel and stride");
  const kernels::Tile tile = geometry.windows[0].kernel == 1
                                 ? best_tile(geometry, cpu.isa)
                                 : kernels::broadcast_tile(cpu.isa, DataType::float32);
  // With few channels the transforms cost more than they save.
  if (geometry.group_inputs() < 8) return refuse("a group has fewer than 8 input channels");
  for (const loops::Window& window : std::span(geometry.windows).last(2)) {
    if (window.stride > 1 && window.dilation > 1)
      return refuse("it has both a stride and a dilation");
    if (std::max(window.before, window.after) >= window.span() || window.input < window.dilation) {
      return refuse("some windows hold only padding");
    }
  }
  if (geometry.windows[1].dilation > max_box_tiles / 2 / geometry.windows[2].dilation)
    return refuse("the dilation is too large");
  return offer<Winograd>(problem, cpu, geometry, *form, tile);
}

}  // namespace

Offer plan_winograd_2(const Problem& problem, const runtime::Cpu& cpu) {
  return plan_winograd(problem, cpu, 2);
}
Offer plan_winograd_4(const Problem& problem, const runtime::Cpu& cpu) {
  return plan_winograd(problem, cpu, 4);
}

Offer plan_winograd_6(const Problem& problem, const runtime::Cpu& cpu) {
  return plan_winograd(problem, cpu, 6);
}

}  // namespace ranvier::ops::conv
