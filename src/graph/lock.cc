#include "graph/lock.h"

#include <pthread.h>

namespace ranvier::graph {
namespace {

constinit std::mutex tables;

void before_fork() noexcept { tables.lock(); }
void after_fork() noexcept { tables.unlock(); }

[[maybe_unused]] const int fork_handlers = pthread_atfork(before_fork, after_fork, after_fork);

}  // namespace

std::unique_lock<std::mutex> lock_tables() { return std::unique_lock(tables); }

}  // namespace ranvier::graph
