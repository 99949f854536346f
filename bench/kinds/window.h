#pragma once

// What convolution and pooling share: their descriptor, and the taps of a sliding window.

#include <functional>
#include <string>
#include <string_view>

#include "case.h"
#include "input/modifiers.h"

namespace ranvier::bench {

enum class WindowKind : std::uint8_t { pooling, convolution, transposed };

struct WindowDescriptor {
  std::int64_t groups = 1;
  std::int64_t batch = 2;
  std::int64_t input_channels = 0;
  std::int64_t output_channels = 0;
  Window window;
};

/// Reads "mb1ic64ih56oc64kh3ph1" and the like, and deduces what it leaves out as benchdnn does.
/// A pooling has no `g` or `oc`.
WindowDescriptor parse_window(std::string_view descriptor, const Modifiers& modifiers,
                              WindowKind kind);

/// A case with the descriptor's input and output, channels-last unless a tag says otherwise.
/// `one_axis` is the operator's 1-D form.
Case window_case(const WindowDescriptor& descriptor, const Modifiers& modifiers, Operator one_axis);

/// `leading`, followed by one field of each axis.
Dims per_axis(const Window& window, std::int64_t Axis::* field, Dims leading = {});

template <class WindowOptions>
WindowOptions window_options(const Window& window) {
  WindowOptions options;
  options.stride = PerAxis(per_axis(window, &Axis::stride));
  options.dilation = PerAxis(per_axis(window, &Axis::dilation));
  options.padding = Padding::asymmetric(PerAxis(per_axis(window, &Axis::before)),
                                        PerAxis(per_axis(window, &Axis::after)));
  return options;
}

/// A convolution's `--alg`.
Algorithm parse_conv_algorithm(std::string_view text);

/// "56x56 k3 s2 b16"
std::string describe(const WindowDescriptor& descriptor);

/// Calls `visit(input_index, kernel_index)` for each tap of the output at `index` that is not in
/// the padding. The first two entries of both are zero.
void for_each_tap(const Window& window, const Dims& index,
                  const std::function<void(const Dims&, const Dims&)>& visit);

}  // namespace ranvier::bench
