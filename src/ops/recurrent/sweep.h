#pragma once

#include "ops/recurrent/schedule.h"

namespace ranvier::ops::recurrent {

/// A slice of the batch, through all the steps of one cell.
struct Sweep {
  Index cell;
  loops::Range rows;
  /// The layer's input and output. They may be one tensor if there is one direction.
  const void* from;
  const Layout& from_layout;
  void* to;
  const Layout& to_layout;
};

/// `team` shares out the blocks of units within each step. `scratch` is the sweep's own memory.
void run_sweep(const Schedule& schedule, const Call& call, const Sweep& sweep,
               const runtime::Team& team, std::byte* scratch);

/// Whether a step is long enough to repay handing it to other threads.
inline bool worth_sharing(double cycles) { return cycles > 8000; }

}  // namespace ranvier::ops::recurrent
