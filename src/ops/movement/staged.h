#pragma once

#include "ops/operator.h"

namespace ranvier::ops {

/// The description to use in place of a tensor's own.
using StandIn = TensorDesc (*)(const TensorDesc& desc);

/// Row-major in place of a blocked layout.
TensorDesc unblocked(const TensorDesc& desc);

/// The offer of `plan`, if each tensor is its own stand-in. Otherwise `family` computes on the
/// stand-ins, in scratch memory.
Offer plan_staged(const Family& family, Planner* plan, StandIn stand_in, const Problem& problem,
                  const runtime::Cpu& cpu);

/// A problem of `reorder_family`.
inline Problem reorder_problem(const TensorDesc& from, const TensorDesc& to) {
  return {Operator::reorder, ReorderOptions{}, {from}, {to}};
}

}  // namespace ranvier::ops
