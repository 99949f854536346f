#pragma once

// Results and concatenations get their places before the operators that write them are planned, so
// the layouts of those are foreseen.

#include <span>
#include <vector>

#include "graph/model.h"

namespace ranvier::graph {

/// Whether the node writes channels-last.
bool is_batched_conv(const Model& model, const Node& node);

/// For each node, the dimension whose elements will probably be neighbours in memory, or `absent`
/// if it is row-major. A wrong guess costs only time.
std::vector<int> foresee_innermost(const Model& model, std::span<const Id> order,
                                   List<ConstView> inputs);

/// Dense and row-major, but for `innermost`, which may be `absent`.
TensorDesc with_innermost(const Node& node, int innermost);

/// Whether its elements are neighbours along `innermost`, which may be `absent`.
bool has_innermost(const TensorDesc& desc, int innermost);

}  // namespace ranvier::graph
