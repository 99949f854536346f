#pragma once

// What convolution and pooling share: windows over images in (N, H, W, C).

#include <string_view>

#include "backends/acl/method.h"
#include "loops/window.h"

namespace ranvier::backends::acl {

inline constexpr int channels_dim = 3;

/// (N, H, W, C) among (N, C, D, H, W).
inline Dims nhwc() { return {0, 3, 4, 1}; }

/// Why ACL cannot be given these windows. Empty if it can.
std::string_view window_refusal(const loops::Windows& windows);

/// The part of an outline that follows from the largest box of outputs, and the input channels
/// that a piece of it reads.
Outline image_outline(const loops::Windows& windows, const Dims& shape, const Dims& block,
                      Index inputs);

/// A block with these channels, whose pixels each take `floats` somewhere.
Dims image_block(const loops::Windows& windows, Dims shape, Index channels, Index floats);

/// Its parameters are its padding: top, bottom, left and right.
Piece image_piece(const loops::Windows& windows, const loops::Box& outputs, loops::Range inputs);

arm::PadStrideInfo pad_stride(const loops::Windows& windows, const Piece& piece);

inline arm::Size2D size_2d(Index height, Index width) {
  return {static_cast<std::size_t>(width), static_cast<std::size_t>(height)};
}

}  // namespace ranvier::backends::acl
