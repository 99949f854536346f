#pragma once

#include "ops/conv/winograd_plan.h"

namespace ranvier::ops::conv {

/// Takes one box of tiles through a range of panels.
void run_winograd_task(const WinogradPlan& plan, const Call& call, const loops::ProductTasks& tasks,
                       Index task, runtime::Worker& worker);

}  // namespace ranvier::ops::conv
