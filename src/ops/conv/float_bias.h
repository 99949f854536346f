#pragma once

#include "ops/operator.h"

namespace ranvier::ops::conv {

/// What `plan` offers. Kernels add a bias in registers only if it is float32, and the steps after
/// it only if they add the bias. So any other bias is widened at the start of each run.
Offer offer_with_float_bias(Planner* plan, const Problem& problem, const runtime::Cpu& cpu);

template <Planner* Plan>
Offer with_float_bias(const Problem& problem, const runtime::Cpu& cpu) {
  return offer_with_float_bias(Plan, problem, cpu);
}

}  // namespace ranvier::ops::conv
