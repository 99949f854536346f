#include "runtime/pool.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <thread>

#include "ranvier/settings.h"
#include "runtime/cpu_count.h"
#include "runtime/lazy.h"

namespace ranvier {
namespace runtime {
namespace {

/// Long enough to bridge the gap between two layers, short enough to leave the core to others.
constexpr std::chrono::microseconds spin_time{200};

/// Waits without sleeping, and returns whether `ready()` came true in time.
template <class Ready>
bool spin_until(Ready ready) {
  const auto deadline = std::chrono::steady_clock::now() + spin_time;
  while (!ready()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    // Costs well under a microsecond, and gives way at once if another thread wants this core.
    std::this_thread::yield();
  }
  return true;
}

/// Ranvier's own threads. They serve one caller at a time; a caller that finds them busy runs its
/// tasks itself. The caller takes tasks too, so it never waits for a worker to wake.
class OwnPool final : public ThreadPool {
 public:
  void run(int count, Task task, void* context) override {
    if (busy_.exchange(true, std::memory_order_acquire)) {
      for (int index = 0; index < count; ++index) task(context, index);
      return;
    }
    const int helpers = count - 1;
    caller_cpu_.store(sched_getcpu(), std::memory_order_relaxed);
    grow_to(helpers);

    task_ = task;
    context_ = context;
    unfinished_ = helpers;
    unclaimed_ = helpers;
    wake(helpers);

    task(context, 0);
    run_unclaimed();
    if (!spin_until([&] { return unfinished_ == 0; })) {
      std::unique_lock lock(mutex_);
      caller_sleeps_ = true;
      finished_.wait(lock, [&] { return unfinished_ == 0; });
      caller_sleeps_ = false;
    }
    busy_.store(false, std::memory_order_release);
  }

 private:
  void grow_to(int count) {
    try {
      for (; workers_ < count; ++workers_) {
        std::thread worker([this] { work(); });
        unpin(worker.native_handle(), caller_cpu_);
        worker.detach();
      }
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
      // The system allows no more threads. Those that exist take all the tasks.
    }
  }

  void wake(int helpers) {
    const int missing = helpers - (workers_ - sleepers_);
    if (missing <= 0) return;
    const std::scoped_lock lock(mutex_);
    for (int i = 0; i < std::min(missing, workers_); ++i) work_arrived_.notify_one();
  }

  void run_unclaimed() {
    for (int index = unclaimed_; index > 0; index = unclaimed_) {
      if (!unclaimed_.compare_exchange_weak(index, index - 1)) continue;
      // The claim keeps the caller in `run`, so these two cannot change now.
      task_(context_, index);
      if (--unfinished_ == 0 && caller_sleeps_) {
        const std::scoped_lock lock(mutex_);
        finished_.notify_one();
      }
    }
  }

  [[noreturn]] void work() {
    pthread_setname_np(pthread_self(), "ranvier");
    const auto has_work = [&] { return unclaimed_ > 0; };
    for (int avoided = -1;;) {
      // The kernel often wakes a thread on its waker's CPU, above all in a virtual machine. The
      // caller would then do all the work while this worker waits for that CPU.
      if (const int cpu = caller_cpu_.load(std::memory_order_relaxed); cpu != avoided) {
        avoided = cpu;
        unpin(pthread_self(), cpu);
      }
      if (!spin_until(has_work)) {
        std::unique_lock lock(mutex_);
        ++sleepers_;
        // Any wake-up leads back to spinning, since a call that ended first is seldom the last.
        if (!has_work()) work_arrived_.wait(lock);  // NOLINT(*-spuriously-wake-up-functions)
        --sleepers_;
      }
      run_unclaimed();
    }
  }

  std::atomic<bool> busy_ = false;
  int workers_ = 0;
  Task task_ = nullptr;
  void* context_ = nullptr;
  std::atomic<int> unclaimed_ = 0;
  std::atomic<int> unfinished_ = 0;
  std::atomic<int> sleepers_ = 0;
  std::atomic<int> caller_cpu_ = -1;
  std::atomic<bool> caller_sleeps_ = false;
  std::mutex mutex_;
  std::condition_variable work_arrived_;
  std::condition_variable finished_;
};

constinit Lazy<OwnPool> own_pool;
constinit std::atomic<ThreadPool*> host_pool = nullptr;

// A child has none of its parent's threads, ours or the host's.
[[maybe_unused]] const int pool_fork_handler = pthread_atfork(nullptr, nullptr, [] {
  own_pool.abandon();
  host_pool = nullptr;
});

}  // namespace

ThreadPool& choose_pool(ThreadPool* given) {
  ThreadPool* const pool = given != nullptr ? given : host_pool.load();
  return pool != nullptr ? *pool : own_pool.get();
}

int concurrency(const ThreadPool& pool) {
  const int size = pool.size();
  return size > 0 ? size : num_threads();
}

}  // namespace runtime

ThreadPool::~ThreadPool() = default;

void set_thread_pool(ThreadPool* pool) { runtime::host_pool = pool; }

}  // namespace ranvier
