#pragma once

#include "loops/strided.h"
#include "ranvier/isa.h"

namespace ranvier::loops {

/// Writes zeros to a box.
void clear(Isa isa, const Dims& extent, const Destination& destination);

}  // namespace ranvier::loops
