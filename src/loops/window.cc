#include "loops/window.h"

namespace ranvier::loops {

double Window::mean_taps() const {
  if (before == 0 && after == 0) return static_cast<double>(kernel);
  // The taps that fall in a pad form a triangle.
  const auto lost = [&](Index pad) {
    const auto size = static_cast<double>(std::max<Index>(pad, 0));
    return size * (size + static_cast<double>(dilation)) / 2 / static_cast<double>(stride) /
           static_cast<double>(dilation);
  };
  const double mean_lost =
      (lost(before) + lost(start(output - 1) + span() - input)) / static_cast<double>(output);
  return std::max(static_cast<double>(kernel) - mean_lost, 1.0);
}

Index Window::fewest_inputs_of_a_tap() const {
  Index fewest = output;
  for (Index tap = 0; tap < kernel; ++tap) {
    const auto outputs_before = [&](Index at) {
      return std::min(ceil_div(std::max<Index>(at + before - tap * dilation, 0), stride), output);
    };
    fewest = std::min(fewest, outputs_before(input) - outputs_before(0));
  }
  return fewest;
}

Index Window::end_of_same_taps(Index position, Index limit) const {
  const Range own = taps(position);
  if (own.count == kernel) return std::min(limit, (input + before - span()) / stride + 1);
  Index end = position + 1;
  while (end < limit && taps(end).first == own.first && taps(end).count == own.count) ++end;
  return end;
}

Window make_window(int axis, Index input, Index kernel, Index stride, Index dilation,
                   const Padding& padding) {
  Window window{.input = input, .kernel = kernel, .stride = stride, .dilation = dilation};
  const Index span = checked_product(kernel - 1, dilation) + 1;
  if (padding.mode == PaddingMode::given) {
    window.before = padding.before[axis];
    window.after = padding.after[axis];
  } else {
    const Index total = std::max<Index>((ceil_div(input, stride) - 1) * stride + span - input, 0);
    window.before = padding.mode == PaddingMode::same ? total / 2 : total - total / 2;
    window.after = total - window.before;
  }
  const Index padded = input + window.before + window.after;
  if (padded < span) {
    fail("the kernel spans ", span, " on spatial dimension ", axis, ", but input has only ", padded,
         " there with its padding");
  }
  window.output = (padded - span) / stride + 1;
  // Values that are never used must not overflow the products that they take part in.
  if (window.output == 1) window.stride = std::min(stride, padded);
  if (kernel == 1) window.dilation = 1;
  return window;
}

Dims image_dims(int rank, int spatial_rank) {
  const int channels = rank - spatial_rank - 1;
  Dims dims{channels - 1, channels};
  for (int axis = spatial_rank - 3; axis < spatial_rank; ++axis) {
    dims.push_back(axis < 0 ? -1 : channels + 1 + axis);
  }
  return dims;
}

}  // namespace ranvier::loops
