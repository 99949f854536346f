#pragma once

#include <span>

#include "ranvier/graph.h"

namespace ranvier::graph {

/// Sets each node's `limit_seconds`, from products and copies that it times now on `pool`.
void measure_limits(std::span<NodeProfile> nodes, ThreadPool* pool);

}  // namespace ranvier::graph
