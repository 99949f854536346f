#pragma once

#include "ranvier/epilogue.h"
#include "ranvier/options/backward.h"

namespace ranvier::ops {

/// An activation in float64, from the standard library's functions.
double reference_activation(const ActivationFn& function, double x);

/// `g` times the derivative at `x`, which may be the function's result instead.
double reference_gradient(const ActivationBackwardOptions& options, double g, double x);

}  // namespace ranvier::ops
