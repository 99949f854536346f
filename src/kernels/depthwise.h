#pragma once

#include <array>

#include "core/integer.h"
#include "kernels/finish.h"

#include "kernels/lookahead.h"
#include "ranvier/isa.h"

namespace ranvier::kernels {

/// Part of one row of a channels-last depthwise convolution, or of two neighbouring rows, which
/// share most of their loads. Offsets and strides count floats.
struct DepthwiseRow {
  /// One row of inputs that lies inside the image.
  struct Taps {
    Index input;               ///< To the first output's first tap, which may be padding.
    std::array<bool, 2> used;  ///< By each row of outputs.
    std::array<Index, 2> weights;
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
  Index second_row;  ///< From `output`, or 0 if there is none.
  Finish finish;
  Lookahead* lookahead;  ///< May be null. Each strip of each vector of channels fetches some.
};

/// Slides along the row, so that each input is loaded once for all the outputs that read it.
struct DepthwiseKernel {
  void (*run)(const DepthwiseRow& row);
  bool takes_two_rows;
};

/// `stride` is 1 or 2.
DepthwiseKernel depthwise_kernel(Isa isa, Index kernel_width, Index stride);

}  // namespace ranvier::kernels
