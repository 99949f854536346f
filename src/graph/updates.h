#pragma once

// Outputs that replace an input.

#include <span>
#include <vector>

#include "graph/model.h"
#include "ranvier/view.h"

namespace ranvier::graph {

/// The position of the first input that is exactly the same tensor as `output`, or `absent`.
int input_that_is(const View& output, List<ConstView> inputs);

/// For each node, whether it is a call that leads from an input to the output that replaces it, and
/// is the last in `order` to read the value before it. `updated_inputs` has an entry for each
/// output.
std::vector<bool> find_updates_in_place(const Model& model, std::span<const Id> order,
                                        std::span<const int> updated_inputs);

}  // namespace ranvier::graph
