#pragma once

// benchdnn's --attr-scales and --attr-zero-points.

#include "case.h"
#include "input/modifiers.h"

namespace ranvier::bench {

/// What the 8-bit output of a case stands for. Absent for any other type.
Quantization output_quantization(const Modifiers& modifiers, DataType type);

/// Adds the scales and zero points to an 8-bit product that has its operands and its bias. Those
/// that were not asked for give the results a variance near 1.
void append_quantization(const Modifiers& modifiers, int channel_dim, Case& c);

}  // namespace ranvier::bench
