#include "ops/conv/phases.h"

namespace ranvier::ops::conv {

Index Phase::weights_bytes(const loops::Panels& panels) const {
  Index bytes = 0;
  for (int axis = 0; axis < 3; ++axis)
    bytes += taps[axis].first_weight * panels.stride_bytes(first_axis_dim + axis);
  return bytes;
}

Phases::Phases(const Geometry& geometry, const loops::Box& positions, const Dims& value_strides)
    : geometry_(geometry),
      value_strides_(value_strides),
      outputs_(geometry.outputs_at(positions)),
      value_steps_(value_strides) {
  for (int axis = 0; axis < 3; ++axis) {
    counts_[axis] = std::min(geometry.phases(axis), outputs_.extent[first_axis_dim + axis]);
    value_steps_[first_axis_dim + axis] *= counts_[axis];
  }
}

Phase Phases::operator[](Index which) const {
  Phase phase{.taps = {}, .positions = outputs_};
  for (int axis = 2; axis >= 0; --axis) {
    const int dim = first_axis_dim + axis;
    const Index stride = geometry_.phases(axis);
    Index residue = 0;
    if (stride > 1) {
      // A box with all the phases gives them in the order of their weights.
      const Index start = outputs_.origin[dim] + geometry_.axes[axis].lead();
      residue = counts_[axis] == stride ? which % stride : (start + which % counts_[axis]) % stride;
      which /= counts_[axis];
      const Index first = (residue + stride - start % stride) % stride;
      phase.positions.origin[dim] = (start + first) / stride;
      phase.positions.extent[dim] = ceil_div(outputs_.extent[dim] - first, stride);
      phase.values_offset += first * value_strides_[dim];
    }
    phase.residues[axis] = residue;
    phase.taps[axis] = geometry_.phase_taps(axis, residue);
  }
  return phase;
}

void multiply_phase(const kernels::Tile& tile, const Patch& patch, const loops::Panels& panels,
                    Index tap_steps, const PhasePart& part, const PixelRows& rows,
                    kernels::TileArguments arguments, const loops::Rounding& rounding) {
  loops::Windows windows;
  TapSpacing spacing;
  Index corner = part.corner_offset;
  for (int axis = 0; axis < 3; ++axis) {
    const PhaseTaps& taps = part.phase.taps[axis];
    windows[axis] = taps.window;
    spacing.inputs[axis] = taps.tap_step;
    spacing.weights[axis] = taps.weight_step;
    corner += taps.first_tap * patch.tap_step(axis);
  }
  arguments.b += part.phase.weights_bytes(panels);
  list_regions(windows, patch, corner, part.positions, part.value_steps, rows, spacing);
  multiply_regions(tile, patch, panels, tap_steps, rows, arguments, rounding, spacing);
}

}  // namespace ranvier::ops::conv
