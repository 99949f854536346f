#pragma once

#include <optional>

#include "core/integer.h"
#include "kernels/finish.h"
#include "ranvier/data_type.h"
#include "ranvier/isa.h"

namespace ranvier::kernels {

/// A rectangle of outputs of a channels-last depthwise convolution with a square kernel. Offsets
/// and strides count elements.
struct DepthwiseRectangle {
  struct Axis {
    Index outputs;
    Index output_stride;
    Index input_stride;
    Index
        first_inside;  ///< The inputs inside the image, counted from the first output's first tap.
    Index end_inside;
  };

  const void* input;  ///< Of the kernel's type.
  Index first_tap;    ///< From `input`. It may be padding.
  Axis down;          ///< At most half a kernel of rows at either end is padding.
  Axis across;
  const float* weights;  ///< In panels of channels.
  Index panel_width;
  Index panel_stride;
  Index tap_row_stride;
  Index tap_stride;
  Index channels;
  void* output;
  bool rounds;  ///< The output has the kernel's 16-bit type, and else it is float32.
  Finish finish;
  /// From `input` and `output` to the next rectangle's new rows, which are fetched in order while
  /// this one is computed, at stride 1. Both are 0 for no fetching.
  Index next_inputs;
  Index next_outputs;
};

/// Sweeps a band of rows from left to right, a vector of channels at a time. Each column of inputs
/// is loaded once, and added to all the outputs whose windows hold it.
struct SquareDepthwiseKernel {
  void (*run)(const DepthwiseRectangle& rectangle);
  DataType type;
  Index band_rows;
};

/// With AVX2 or AVX-512 there is one for the common sides and strides, if a band fits the
/// registers.
std::optional<SquareDepthwiseKernel> square_depthwise_kernel(Isa isa, DataType type, Index side,
                                                             Index stride);

}  // namespace ranvier::kernels
