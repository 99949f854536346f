#include "runtime/team.h"

#include <algorithm>
#include <array>
#include <atomic>

#include "runtime/float_mode.h"
#include "runtime/task_observer.h"

namespace ranvier::runtime {
namespace {

/// Neighbouring tasks. Each has its own cache line, as its counter is written all the time.
struct alignas(64) Share {
  std::atomic<Index> next;
  Index end;
};

/// Workers past this many start on the same shares.
constexpr int max_shares = 32;

constinit std::atomic<TaskObserver> task_observer = nullptr;

}  // namespace

void observe_tasks(TaskObserver observer) { task_observer = observer; }

void Team::spread(Index count, FunctionRef<void(Index, Worker&)> body) const {
  const auto workers = static_cast<int>(std::min<Index>(size_, count));
  const int share_count = std::min(workers, max_shares);
  std::array<Share, max_shares> shares{};
  for (int i = 0; i < share_count; ++i) {
    shares[i].next.store(count * i / share_count, std::memory_order_relaxed);
    shares[i].end = count * (i + 1) / share_count;
  }
  const femode_t mode = current_mode();
  const TaskObserver observer = task_observer.load(std::memory_order_relaxed);

  auto work = [&](int index) {
    const BorrowedMode borrowed(&mode);
    Worker worker{scratch_ + index * worker_bytes_};
    for (int turn = 0; turn < share_count; ++turn) {
      Share& share = shares[(index + turn) % share_count];
      // Every worker ends by visiting every share. Reading leaves the line in all their caches.
      if (share.next.load(std::memory_order_relaxed) >= share.end) continue;
      const auto claim = [&] { return share.next.fetch_add(1, std::memory_order_relaxed); };
      for (Index task = claim(); task < share.end; task = claim()) {
        body(task, worker);
        if (observer != nullptr) observer();
      }
    }
  };
  pool_->run(
      workers, [](void* context, int index) { (*static_cast<decltype(work)*>(context))(index); },
      &work);
}

}  // namespace ranvier::runtime
