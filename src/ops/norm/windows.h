#pragma once

#include "kernels/normalize.h"
#include "ops/norm/matrices.h"

namespace ranvier::ops::norm {

/// The tiles of a local response norm. Each holds every channel, between margins of zeros.
struct Windows {
  Windows(const Problem& problem, const Frame& frame, const runtime::Cpu& cpu);

  /// For a box of `grid`, or of a finer one.
  Tile tile_of(const loops::Box& box) const {
    const loops::Range some{box.origin[1], box.extent[1]};
    const loops::Range all{0, channels};
    return channels_are_rows ? Tile{box.origin[0], all, some} : Tile{box.origin[0], some, all};
  }

  bool channels_are_rows;
  Index channels;
  Index positions;
  Index tile_positions;
  Index stride;  ///< Of the padded buffer, whose values start after `margin`.
  Index margin;
  Index padded_size;
  kernels::LocalResponse response{};
  loops::Grid grid;  ///< Of matrices by positions.
};

}  // namespace ranvier::ops::norm
