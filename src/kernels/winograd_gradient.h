#pragma once

// F(3x3, 4x4), for the gradient of 3x3 weights: a tile of 4x4 factors is the filter, and the
// weights are its outputs. The image is transformed as for the forward F(4x4, 3x3).

#include "kernels/winograd.h"

namespace ranvier::kernels {

struct WinogradFactors {
  /// The tile's positions, row by row. Those outside the image point at zeros.
  std::array<const float*, 16> pixels;
  Index channels;
  float* transformed;  ///< Written to the end of the last vector.
  Index point_stride;
};

struct WinogradGradient {
  /// Returns false if the tile is not finite.
  bool (*transform_factors)(const WinogradFactors& tile);
  /// Adds the 9 taps that a row of products gives, to the end of the last vector.
  void (*add_taps)(const float* products, Index point_stride, Index channels, float* taps,
                   Index tap_stride);
};

WinogradGradient winograd_gradient(Isa isa);

}  // namespace ranvier::kernels
