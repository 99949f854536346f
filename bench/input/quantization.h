#pragma once

// benchdnn's --attr-scales and --attr-zero-points.

#include <string_view>

#include "case.h"
#include "input/modifiers.h"

namespace ranvier::bench {

/// What "src" or "dst" stands for, if it has one scale. Absent unless `type` has 8 bits.
Quantization parse_quantization(const Modifiers& modifiers, std::string_view argument,
                                DataType type);

/// Adds the scales and zero points to an 8-bit product that has its operands and its bias. Those
/// that were not asked for give the results a variance near 1.
void append_quantization(const Modifiers& modifiers, int channel_dim, Case& c);

}  // namespace ranvier::bench
