#pragma once

#include <mutex>

namespace ranvier::graph {

/// Guards the tables of all graphs. It is held only for a look-up, and across `fork`, so that a
/// child finds them whole.
std::unique_lock<std::mutex> lock_tables();

}  // namespace ranvier::graph
