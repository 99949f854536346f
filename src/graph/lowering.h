#pragma once

#include "graph/executable.h"
#include "graph/folding.h"

namespace ranvier::graph {

/// Gives each value of a fused model its layout and its memory, and plans each call. The views give
/// the layouts of the inputs and the outputs; with no outputs, they are row-major.
Executable lower(const Model& model, List<ConstView> inputs, List<View> outputs, Folder& folder);

}  // namespace ranvier::graph
