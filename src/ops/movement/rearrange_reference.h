#pragma once

#include "ops/operator.h"

namespace ranvier::ops {

Offer plan_rearrange_reference(const Problem& problem, const runtime::Cpu& cpu);

}  // namespace ranvier::ops
