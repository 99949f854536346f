#pragma once

#include <algorithm>
#include <functional>
#include <thread>
#include <utility>
#include <vector>

#include "ranvier/thread_pool.h"

namespace ranvier::test {

/// A host's pool that reports `size`, and leaves the running of tasks to `schedule`.
class HostPool final : public ThreadPool {
 public:
  using Body = std::function<void(int)>;
  using Schedule = std::function<void(int count, const Body& body)>;

  HostPool(int size, Schedule schedule) : size_(size), schedule_(std::move(schedule)) {}

  int size() const override { return size_; }
  void run(int count, Task task, void* context) override {
    most_tasks_ = std::max(most_tasks_, count);
    schedule_(count, [task, context](int index) { task(context, index); });
  }

  /// The most tasks that it was given at once since the last time that this was asked.
  int take_most_tasks() { return std::exchange(most_tasks_, 0); }

 private:
  int size_;
  Schedule schedule_;
  int most_tasks_ = 0;
};

inline void in_order(int count, const HostPool::Body& body) {
  for (int index = 0; index < count; ++index) body(index);
}

inline void in_reverse(int count, const HostPool::Body& body) {
  while (count > 0) body(--count);
}

inline void on_new_threads(int count, const HostPool::Body& body) {
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (int index = 0; index < count; ++index) threads.emplace_back(body, index);
}

}  // namespace ranvier::test
