#include "ops/conv/regions.h"

#include <algorithm>
#include <array>
#include <utility>

namespace ranvier::ops::conv {
namespace {

/// Calls `visit(outputs, taps)` for each run of a box's outputs on one axis that share their taps.
template <class Visit>
void for_each_run(const loops::Windows& windows, const loops::Box& box, int axis,
                  const Visit& visit) {
  const Index origin = box.origin[first_axis_dim + axis];
  const Index limit = origin + box.extent[first_axis_dim + axis];
  for (Index first = origin; first < limit;) {
    const Index end = windows[axis].end_of_same_taps(first, limit);
    visit(loops::Range{first - origin, end - first}, windows[axis].taps(first));
    first = end;
  }
}

}  // namespace

void list_regions(const loops::Windows& windows, const Patch& patch, Index corner_offset,
                  const loops::Box& box, const Dims& value_strides, const PixelRows& rows,
                  const TapSpacing& spacing) {
  using loops::Range;
  Region* region = rows.regions;
  Index row = 0;
  Dims extent = box.extent;
  extent[channel_dim] = 1;
  const auto add = [&](const std::array<Range, 3>& outputs, const std::array<Range, 3>& taps) {
    Index input = corner_offset;
    Index output = 0;
    for (int axis = 0; axis < 3; ++axis) {
      const int dim = first_axis_dim + axis;
      extent[dim] = outputs[axis].count;
      input += outputs[axis].first * patch.output_steps()[dim] +
               taps[axis].first * spacing.inputs[axis] * patch.tap_step(axis);
      output += outputs[axis].first * value_strides[dim];
    }
    const Index bytes = patch.element_bytes();
    loops::list_offsets(extent, patch.output_steps(), bytes, input * bytes,
                        rows.input_offsets + row);
    loops::list_offsets(extent, value_strides, 1, output, rows.output_offsets + row);
    *region = {{row, product(extent)}, taps};
    row += region->rows.count;
    // The first region brings the panel into cache, and the largest hides that best.
    if (region->rows.count > rows.regions->rows.count) std::swap(*region, *rows.regions);
    ++region;
  };
  for_each_run(windows, box, 0, [&](Range d, Range d_taps) {
    for_each_run(windows, box, 1, [&](Range h, Range h_taps) {
      for_each_run(windows, box, 2,
                   [&](Range w, Range w_taps) { add({d, h, w}, {d_taps, h_taps, w_taps}); });
    });
  });
  region->rows = {row, 0};
}

bool have_same_regions(const loops::Windows& windows, const loops::Box& a, const loops::Box& b) {
  if (a.extent[batch_dim] != b.extent[batch_dim]) return false;
  for (int axis = 0; axis < 3; ++axis) {
    const int dim = first_axis_dim + axis;
    if (a.extent[dim] != b.extent[dim]) return false;
    if (a.origin[dim] == b.origin[dim]) continue;
    const loops::Window& window = windows[axis];
    const auto [first, last] = std::minmax(a.origin[dim], b.origin[dim]);
    if (window.start(first) < 0 ||
        window.start(last + a.extent[dim] - 1) + window.span() > window.input)
      return false;
  }
  return true;
}

void multiply_regions(const kernels::Tile& tile, const Patch& patch, const loops::Panels& panels,
                      Index tap_steps, const PixelRows& rows, kernels::TileArguments& arguments,
                      const loops::Rounding& rounding, const TapSpacing& spacing) {
  const std::byte* const panel = arguments.b;
  loops::Depth depth{.run_steps = tap_steps};
  for (int axis = 0; axis < 3; ++axis) {
    depth.loops[axis] = {1, spacing.inputs[axis] * patch.tap_step(axis) * patch.element_bytes(),
                         spacing.weights[axis] * panels.stride_bytes(first_axis_dim + axis)};
  }
  for (const Region* region = rows.regions; region->rows.count > 0; ++region) {
    arguments.b = panel;
    for (int axis = 0; axis < 3; ++axis) {
      depth.loops[axis].count = region->taps[axis].count;
      arguments.b += region->taps[axis].first * depth.loops[axis].b_bytes;
    }
    arguments.a_rows = rows.input_offsets + region->rows.first;
    arguments.c_rows = rows.output_offsets + region->rows.first;
    arguments.rows = region->rows.count;
    if (rounding) {
      rounding.multiply(tile, depth, arguments);
    } else {
      loops::multiply(tile, depth, arguments);
    }
    arguments.next_b = 0;
  }
}

double regions_cycles(const kernels::Tile& tile, const loops::Windows& windows, const Dims& largest,
                      Index columns, Index tap_steps) {
  // Along each axis a box has a run of whole windows, and its share of the border's short runs.
  struct Runs {
    double count;
    double length;
  };
  std::array<std::array<Runs, 2>, 3> axes{};
  auto steps = static_cast<double>(tap_steps);
  for (int axis = 0; axis < 3; ++axis) {
    const loops::Window& window = windows[axis];
    const auto boxes = static_cast<double>(ceil_div(window.output, largest[first_axis_dim + axis]));
    const auto border = static_cast<double>(window.border_outputs());
    const auto outputs = static_cast<double>(window.output);
    const double length =
        std::clamp(static_cast<double>(window.dilation) / static_cast<double>(window.stride), 1.0,
                   outputs / boxes);
    axes[axis] = {{{border < outputs ? 1.0 : 0.0, (outputs - border) / boxes},
                   {border / length / boxes, length}}};
    steps *= window.mean_taps();
  }
  // Beside products of pairs, which are twice as fast, starting each further region counts too.
  const double start = tile.type == DataType::bfloat16 ? 150 : 0;
  double cycles = -start;
  for (const Runs& d : axes[0]) {
    for (const Runs& h : axes[1]) {
      for (const Runs& w : axes[2]) {
        const double rows =
            static_cast<double>(largest[batch_dim]) * d.length * h.length * w.length;
        const double count = d.count * h.count * w.count;
        if (count > 0)
          cycles += count * (start + loops::multiply_cycles(tile, rows, columns, steps));
      }
    }
  }
  return cycles;
}

}  // namespace ranvier::ops::conv
