#pragma once

#include "ranvier/thread_pool.h"

namespace ranvier::runtime {

/// `given` if there is one, else the pool of `set_thread_pool`, else Ranvier's own.
ThreadPool& choose_pool(ThreadPool* given);

/// How many tasks to give `pool` at once.
int concurrency(const ThreadPool& pool);

}  // namespace ranvier::runtime
