#pragma once

// The gradient of a map that blends along each axis in turn is that map with its taps transposed.

#include "ops/interpolate/blend.h"
#include "ops/operator.h"

namespace ranvier::ops {

/// The problem maps `grad_output` to `grad_input`, whose last dimensions are `axes`. Each input's
/// outputs are neighbours, and neither its first nor its last comes before the previous input's.
Offer plan_transposed(const Problem& problem, const Blends& axes, const runtime::Cpu& cpu);

/// Plain float64 loops, for any blends.
Offer plan_transposed_reference(const Problem& problem, Blends axes);

}  // namespace ranvier::ops
