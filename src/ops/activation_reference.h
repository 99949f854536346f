#pragma once

#include "ranvier/epilogue.h"

namespace ranvier::ops {

/// An activation in float64, from the standard library's functions.
double reference_activation(const ActivationFn& function, double x);

}  // namespace ranvier::ops
