#pragma once

#include "ops/conv/regions.h"

namespace ranvier::ops::conv {

/// One phase of a box of positions: see `TransposedAxis`.
struct Phase {
  std::array<Index, 3> residues{};  ///< Its place within a position, on each axis.
  std::array<PhaseTaps, 3> taps;
  loops::Box positions;     ///< Those at which it has an output.
  Index values_offset = 0;  ///< From the box's first output to its own.

  /// From the start of a panel to its first weights.
  Index weights_bytes(const loops::Panels& panels) const;
};

/// The phases that have outputs in a box of positions. An ordinary convolution has one.
class Phases {
 public:
  /// `value_strides` are those of the box's outputs.
  Phases(const Geometry& geometry, const loops::Box& positions, const Dims& value_strides);

  Index count() const { return counts_[0] * counts_[1] * counts_[2]; }
  Phase operator[](Index which) const;
  const loops::Box& outputs() const { return outputs_; }
  /// The elements between neighbouring values of one phase.
  const Dims& value_steps() const { return value_steps_; }

 private:
  const Geometry& geometry_;
  const Dims& value_strides_;
  loops::Box outputs_;
  Dims value_steps_;
  std::array<Index, 3> counts_{1, 1, 1};
};

/// Some of a phase's positions, as a direct convolution.
struct PhasePart {
  const Phase& phase;
  const loops::Box& positions;
  Index corner_offset;  ///< Within the patch, of the first position's shared window.
  const Dims& value_steps;
};

/// One panel's products. `arguments` has the patch, the panel and the part's first value.
void multiply_phase(const kernels::Tile& tile, const Patch& patch, const loops::Panels& panels,
                    Index tap_steps, const PhasePart& part, const PixelRows& rows,
                    kernels::TileArguments arguments, const loops::Rounding& rounding = {});

}  // namespace ranvier::ops::conv
