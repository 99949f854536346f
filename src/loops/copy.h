#pragma once

#include "loops/strided.h"
#include "ranvier/isa.h"
#include "ranvier/view.h"

namespace ranvier::loops {

/// Copies a box between any two layouts, and converts its type. All packing and staging is this.
void copy(Isa isa, const Dims& extent, const Source& source, const Destination& destination);

/// Writes zeros to the part of a blocked tensor's last blocks that is past its shape.
void zero_block_padding(Isa isa, const View& tensor);

/// The expected cycles to copy `elements` within cache, from `source` to a layout whose unit stride
/// is along `innermost`.
double copy_cycles(Isa isa, double elements, const Layout& source, int innermost);

/// The expected cycles to move `bytes` to or from the shared cache.
constexpr double traffic_cycles(double bytes) { return bytes / 24; }
/// The same, from main memory.
constexpr double memory_cycles(double bytes) { return bytes / 10; }

}  // namespace ranvier::loops
