#pragma once

#include <span>

#include "graph/executable.h"

namespace ranvier::graph {

/// Lays blocks of these sizes out in one arena, where those that are never live together share
/// memory, and turns the stages' addresses in the blocks into addresses in it.
void lay_out_arena(Executable& executable, std::span<const Index> block_bytes);

}  // namespace ranvier::graph
