#pragma once

#include "case.h"
#include "measure/data.h"

namespace ranvier::bench {

/// A float64 result, and how far from it the accuracy contracts let a float32 one be.
struct Bounded {
  double value = 0;
  double radius = 0;
};

/// Carries the output at `index`, and its bound, through the case's epilogue.
Bounded apply_epilogue(const Case& c, const Data& data, const Dims& index, Bounded x);

}  // namespace ranvier::bench
