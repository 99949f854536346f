#pragma once

#include <functional>

#include "loops/rounding.h"
#include "loops/tasks.h"
#include "ops/conv/geometry.h"
#include "runtime/cpu.h"

namespace ranvier::ops::conv {

/// Which images are too large to be found in L2, and so worth fetching ahead.
struct Foresight {
  bool inputs;
  bool outputs;

  /// The CPU's own prefetcher follows the short runs of `rounding`, unless they come from memory.
  Foresight(const Problem& problem, const runtime::Cpu& cpu, const loops::Rounding& rounding = {})
      : inputs(problem.inputs[0].byte_count() > cpu.l2_bytes / 2),
        outputs(problem.outputs[0].byte_count() >
                (rounding ? 4 * cpu.l2_bytes : cpu.l2_bytes / 2)) {}
};

/// Adds the inputs that the panel after this one reads, if they are new: those of its own groups,
/// or of the next task's box. `outputs_of` turns a task's box into one of outputs.
template <class OutputsOf = std::identity>
void foresee_next_inputs(kernels::Lookahead& lookahead, const Geometry& geometry,
                         const loops::Panels& panels, const void* input,
                         const loops::ProductTasks& tasks, Index task, Index panel,
                         const OutputsOf& outputs_of = {}) {
  const Index next_task = panel + 1 < tasks.panels(task).end() ? task : task + 1;
  if (next_task == tasks.count()) return;
  const loops::Range channels = geometry.inputs_of(panels.columns((panel + 1) % panels.count()));
  if (tasks.box_index(next_task) != tasks.box_index(task) ||
      channels.first != geometry.inputs_of(panels.columns(panel)).first) {
    geometry.foresee_inputs(lookahead, input, outputs_of(tasks.box(next_task)), channels);
  }
}

}  // namespace ranvier::ops::conv
