#pragma once

#include "core/layout.h"
#include "ops/operator.h"

namespace ranvier::ops {

/// Copies the first input to the first output, seen through these layouts.
Offer offer_copy(const Dims& shape, const Layout& source, const Layout& destination,
                 const runtime::Cpu& cpu);

}  // namespace ranvier::ops
