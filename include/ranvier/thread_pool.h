#pragma once

#include "ranvier/export.h"

namespace ranvier {

/// A host's threads, for Ranvier to run on instead of its own.
class RANVIER_API ThreadPool {
 public:
  using Task = void (*)(void* context, int index);

  ThreadPool() = default;
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  virtual ~ThreadPool();

  /// How many tasks can run at once, or 0 if the pool does not say; `num_threads()` then stands in.
  virtual int size() const { return 0; }

  /// Calls `task(context, i)` once for each i in [0, count), and returns when all have returned.
  /// Any order on any threads will do, one by one included. Tasks never throw or wait for each
  /// other.
  virtual void run(int count, Task task, void* context) = 0;
};

}  // namespace ranvier
