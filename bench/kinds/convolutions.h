#pragma once

// Convolutions and transposed convolutions, each of which is the other's data gradient.

#include "kinds/kind.h"
#include "kinds/window.h"

namespace ranvier::bench {

Case conv_case(const WindowDescriptor& descriptor, const Modifiers& modifiers);
Case deconv_case(const WindowDescriptor& descriptor, const Modifiers& modifiers);

/// The pass that `--dir` asks for, of a layer of this kind.
Case parse_convolution(std::string_view text, const Modifiers& modifiers, WindowKind kind);

/// Not for the command line: `--dir=BWD_W` turns a convolution's case into one of these.
extern const Kind weight_gradient_kind;

}  // namespace ranvier::bench
