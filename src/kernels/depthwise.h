#pragma once

#include "core/integer.h"
#include "kernels/finish.h"
#include "ranvier/settings.h"

namespace ranvier::kernels {

/// Part of one row of a channels-last depthwise convolution. Offsets and strides count floats.
struct DepthwiseRow {
  /// One row of the kernel that lies inside the image.
  struct Taps {
    Index input;  ///< To the first output's first tap, which may be padding.
    Index weights;
  };

  const float* input;
  Index pixel_stride;
  Index first_inside;  ///< The pixels inside the image, counted from that first tap.
  Index end_inside;
  const Taps* taps;
  Index tap_rows;
  const float* weights;  ///< In panels of channels.
  Index panel_width;
  Index panel_stride;
  Index tap_stride;
  Index kernel_width;
  Index channels;
  float* output;
  Index output_stride;
  Index outputs;
  Finish finish;
};

/// Slides along the row, so that each input is loaded once for all the outputs that read it.
using DepthwiseKernel = void (*)(const DepthwiseRow& row);

/// `stride` is 1 or 2.
DepthwiseKernel depthwise_kernel(Isa isa, Index kernel_width, Index stride);

}  // namespace ranvier::kernels
