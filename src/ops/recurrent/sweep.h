#pragma once

#include <algorithm>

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

/// Calls `body(block, the worker's memory)` for each block of a step that takes `cycles`. A thread
/// has the same blocks at each step. With an `order` of 1 and -1 in turn it walks them to and fro:
/// if they do not all fit in its cache, those that it needs first are still there.
template <class Body>
void walk_blocks(const Matrix& matrix, double cycles, const runtime::Team& team, int order,
                 const Body& body) {
  const Index parts = worth_sharing(cycles) ? std::min<Index>(team.size(), matrix.blocks()) : 1;
  team.for_each(parts, [&](Index part, runtime::Worker& worker) {
    const loops::Range blocks = loops::even_part(matrix.blocks(), parts, part);
    for (Index turn = 0; turn < blocks.count; ++turn)
      body(order > 0 ? blocks.first + turn : blocks.end() - 1 - turn, worker.scratch);
  });
}

/// Into how many parts to cut a product's rows, where there are more threads than blocks.
Index row_parts(const Matrix& matrix, Index rows, int threads);

/// How threads share the sweeps of a layer. It changes no sum.
struct Sharing {
  Index slices;  ///< Of the batch.
  bool apart;  ///< Each sweep has a thread to itself. Otherwise they share the blocks of each step.
};

Sharing share_sweeps(const Geometry& g, const Matrix& hidden, double step_cycles,
                     Index least_slices, int threads);

}  // namespace ranvier::ops::recurrent
