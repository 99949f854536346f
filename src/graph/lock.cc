#include "graph/lock.h"

#include <pthread.h>

namespace ranvier::graph {
namespace {

constinit std::mutex tables;
[[maybe_unused]] const int fork_handlers =
    pthread_atfork([] { tables.lock(); }, [] { tables.unlock(); }, [] { tables.unlock(); });

}  // namespace

std::unique_lock<std::mutex> lock_tables() { return std::unique_lock(tables); }

}  // namespace ranvier::graph
