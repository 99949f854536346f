#include "backends/acl/images.h"

#include <algorithm>

namespace ranvier::backends::acl {

std::string_view window_refusal(const loops::Windows& windows) {
  const loops::Window& depth = windows[0];
  if (depth.input != 1 || depth.output != 1 || depth.kernel != 1 || depth.before != 0)
    return "ACL's operator has two spatial dimensions";
  for (const loops::Window& window : windows) {
    if (std::max(window.stride, window.span()) > 1024) return "a stride or a window is over 1024";
    if (window.before >= window.span() || window.start(window.output - 1) >= window.input ||
        window.input < window.dilation) {
      return "some windows hold only padding";
    }
  }
  return {};
}

Dims image_block(const loops::Windows& windows, Dims shape, Index channels, Index floats) {
  shape[channels_dim] = 1;
  const Index per_pixel = std::max(channels, floats * windows[1].stride * windows[2].stride);
  Dims block = loops::trailing_block(shape, std::max<Index>(box_floats / per_pixel, 1));
  block[channels_dim] = channels;
  return block;
}

Outline image_outline(const loops::Windows& windows, const Dims& shape, const Dims& block,
                      Index inputs) {
  Outline outline{.frame = {}, .boxes = {shape, block}, .images = true};
  const Dims largest = outline.boxes.largest();
  outline.input_floats = largest[0] * inputs;
  for (const int axis : {1, 2}) {
    const loops::Window& window = windows[axis];
    outline.input_floats *=
        std::min(window.input, largest[axis] * window.stride + window.span() - 1);
  }
  return outline;
}

Piece image_piece(const loops::Windows& windows, const loops::Box& outputs, loops::Range inputs) {
  Piece piece{.input = outputs, .output = outputs.extent};
  piece.input.origin[channels_dim] = inputs.first;
  piece.input.extent[channels_dim] = inputs.count;
  for (const int axis : {1, 2}) {
    const loops::Window& window = windows[axis];
    const Index start = window.start(outputs.origin[axis]);
    const Index end = start + (outputs.extent[axis] - 1) * window.stride + window.span();
    const Index first = std::max<Index>(start, 0);
    // A rest that is too short for another window is left in, so that the rows stay dense.
    const Index last = window.input - end < window.stride && outputs.extent[axis] == window.output
                           ? window.input
                           : std::min(end, window.input);
    piece.input.origin[axis] = first;
    piece.input.extent[axis] = last - first;
    piece.parameters.push_back(first - start);
    piece.parameters.push_back(std::max<Index>(end - last, 0));
  }
  return piece;
}

arm::PadStrideInfo pad_stride(const loops::Windows& windows, const Piece& piece) {
  const auto narrow = [](Index value) { return static_cast<unsigned>(value); };
  const Dims& pads = piece.parameters;
  return {narrow(windows[2].stride),
          narrow(windows[1].stride),
          narrow(pads[2]),
          narrow(pads[3]),
          narrow(pads[0]),
          narrow(pads[1]),
          arm::DimensionRoundingType::FLOOR};
}

}  // namespace ranvier::backends::acl
