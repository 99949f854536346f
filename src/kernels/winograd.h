#pragma once

// Winograd's transforms, vectorized across channels. A tile of outputs is computed from its
// inputs as one product at each of `points()` points.

#include <array>
#include <optional>

#include "core/integer.h"
#include "kernels/finish.h"
#include "ranvier/isa.h"

namespace ranvier::kernels {

inline constexpr int max_winograd_points = 36;

/// F(outputs, taps) along one axis. F(1, 1) leaves the axis alone.
struct WinogradAxis {
  int outputs = 1;
  int taps = 1;
  int stride = 1;

  constexpr int points() const { return (outputs - 1) * stride + taps; }
  /// Inputs, `taps` apart, that are enough for each output's window to hold one.
  constexpr int witnesses() const { return outputs == 1 ? 1 : (outputs > 2 * taps ? 3 : 2); }
  bool operator==(const WinogradAxis&) const = default;
};

struct WinogradInputs {
  /// The tile's pixels, row by row. Those outside the image point at zeros.
  std::array<const float*, max_winograd_points> pixels;
  /// Pixels such that each output's window holds at least one.
  std::array<const float*, 9> witnesses;
  Index channels;
  float* transformed;  ///< Written to the end of the last vector.
  Index point_stride;
};

struct WinogradFilters {
  const float* filters;
  Index input_stride;
  Index row_stride;
  Index column_stride;
  /// Such taps are zero, and `filters` starts after them.
  bool lacks_first_row;
  bool lacks_first_column;
  Index inputs;
  Index columns;       ///< Filters, side by side.
  float* transformed;  ///< (points, inputs, width), written to the end of the last vector.
  Index point_stride;
  Index width;
};

struct WinogradOutputs {
  const float* products;
  Index point_stride;
  Index channels;
  float* outputs;
  Index row_stride;
  Index column_stride;
  /// Such outputs are before the image, and `outputs` starts after them.
  bool lacks_first_row;
  bool lacks_first_column;
  Index rows;  ///< Of the tile's outputs, those inside the image.
  Index columns;
  Finish finish;
};

struct Winograd {
  WinogradAxis rows;
  WinogradAxis columns;

  /// Rounding errors scale with the whole tile. This returns false if they could swamp an output
  /// that does not depend on their source: if the tile is not finite, or dwarfs a witness.
  bool (*transform_inputs)(const WinogradInputs& tile) = nullptr;
  void (*transform_filters)(const WinogradFilters& filters) = nullptr;
  /// Returns false, with nothing written, if a filter turns out not to be finite.
  bool (*transform_outputs)(const WinogradOutputs& tile) = nullptr;

  int points() const { return rows.points() * columns.points(); }
};

/// Nothing, if that form is not among those that meet the accuracy contract.
std::optional<Winograd> winograd(Isa isa, WinogradAxis rows, WinogradAxis columns);

}  // namespace ranvier::kernels
