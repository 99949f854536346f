#pragma once

#include "core/integer.h"
#include "ranvier/isa.h"

namespace ranvier::kernels {

/// One row times a panel of each gate of a recurrent cell, all at once. A tile of one row has too
/// few sums to hide their latency, and too few streams to draw the shared cache's bandwidth.
/// Strides count floats.
struct GateRowArguments {
  const float* a;
  Index depth;
  Index chain_steps;  ///< The most that are summed in one chain.
  const float* b;     ///< Its rows are read to the end of their last vector.
  Index b_stride;
  Index b_gate_stride;
  Index columns;  ///< No more than the broadcast tile has.
  float* c;       ///< It is written to the end of each gate's last vector.
  Index c_gate_stride;
};

using GateRowKernel = void (*)(const GateRowArguments& arguments);

/// Null unless there are 3 or 4 gates.
GateRowKernel gate_row_kernel(Isa isa, Index gates);

}  // namespace ranvier::kernels
