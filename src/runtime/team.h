#pragma once

#include <cstddef>

#include "core/function_ref.h"
#include "core/integer.h"
#include "ranvier/thread_pool.h"

namespace ranvier::runtime {

/// What a task may use while it runs. No two tasks use one worker at the same time.
struct Worker {
  std::byte* scratch;
  /// Free for tasks to note what they left in `scratch`, so that the next need not make it again.
  Index scratch_holds = -1;
};

/// The threads and the scratch memory of one run.
class Team {
 public:
  /// `scratch` holds `worker_bytes` for each of `size` workers. A team of one needs no pool.
  Team(ThreadPool* pool, int size, std::byte* scratch, Index worker_bytes)
      : pool_(pool), size_(size), scratch_(scratch), worker_bytes_(worker_bytes) {}

  int size() const { return size_; }

  /// How many tasks to cut a job into, if it can be cut freely: enough to even out slow cores.
  Index wanted_tasks() const { return size_ == 1 ? 1 : Index{4} * size_; }

  /// Calls `body(task, worker)` for each task in [0, count), in the caller's floating-point mode.
  /// A worker takes neighbouring tasks in order, then helps the others. `body` must not throw.
  template <class Body>
  void for_each(Index count, const Body& body) const {
    if (size_ > 1 && count > 1) return spread(count, body);
    Worker worker{scratch_};
    for (Index task = 0; task < count; ++task) body(task, worker);
  }

 private:
  void spread(Index count, FunctionRef<void(Index, Worker&)> body) const;

  ThreadPool* pool_;
  int size_;
  std::byte* scratch_;
  Index worker_bytes_;
};

}  // namespace ranvier::runtime
