#pragma once

// Builds each row from runs of several sources, so that the destination is written in order.

#include <span>

#include "core/integer.h"
#include "ranvier/isa.h"

namespace ranvier::kernels {

/// Neighbouring 32-bit words of each row of the destination. Strides count words.
struct JoinRun {
  const float* source;
  Index row_stride;
  Index step;
  Index count;
};

/// The runs follow each other in a row. Every bit is kept.
using JoinKernel = void (*)(std::span<const JoinRun> runs, Index rows, float* destination,
                            Index row_stride);

JoinKernel join_kernel(Isa isa);

}  // namespace ranvier::kernels
