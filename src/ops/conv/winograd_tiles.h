#pragma once

#include <algorithm>

#include "kernels/winograd.h"
#include "loops/window.h"
#include "ops/conv/patch.h"

namespace ranvier::ops::conv {

/// Winograd's tiles along one axis. With dilation d, a tile takes every d-th output, and d tiles
/// interleave to cover a stretch of the axis.
struct TileAxis {
  loops::Window window;
  kernels::WinogradAxis form;

  struct Tile {
    Index first_output;
    Index outputs;        ///< Those inside the image.
    loops::Range inputs;  ///< The points that lie inside the image and that those outputs read.

    /// Inputs such that each output's window holds one.
    Index witness(int which, Index taps) const {
      return std::min((which + 1) * taps, inputs.end()) - 1;
    }
  };

  Index count() const {
    const Index stretch = window.dilation * form.outputs;
    return window.output / stretch * window.dilation +
           std::min(window.output % stretch, window.dilation);
  }

  Index first_output(Index tile) const {
    if (window.dilation == 1) return tile * form.outputs;
    return tile / window.dilation * window.dilation * form.outputs + tile % window.dilation;
  }

  Tile tile(Index index) const {
    const Index first = first_output(index);
    const bool whole = first + (form.outputs - 1) * window.dilation < window.output;
    const Index outputs = whole ? form.outputs : ceil_div(window.output - first, window.dilation);
    loops::Window points = window;
    points.kernel = (outputs - 1) * form.stride + form.taps;
    return {first, outputs, points.taps(first)};
  }

  /// The outputs of a range of tiles that begins at a stretch.
  loops::Range outputs(loops::Range tiles) const {
    const Index first = first_output(tiles.first);
    return {first,
            std::min(round_up(tiles.count, window.dilation) * form.outputs, window.output - first)};
  }
};

/// The tiles of the last two axes.
struct TilePlane {
  TileAxis down;
  TileAxis across;

  /// (N, 1, D, tiles down, tiles across)
  Dims shape(Dims pixel_shape) const;
  /// Boxes of about so many tiles, which hold whole stretches.
  loops::Grid grid(const Dims& pixel_shape, Index tiles) const;
  /// The positions of a box of tiles.
  loops::Box positions_of(loops::Box box) const;
  /// Sets a tile's pixels and witnesses. `corner` is its first pixel's offset from `data`.
  void point_at(kernels::WinogradInputs& tile, const Patch& patch, const std::byte* data,
                Index corner, const TileAxis::Tile& row, const TileAxis::Tile& column,
                const float* zeros) const;
};

}  // namespace ranvier::ops::conv
