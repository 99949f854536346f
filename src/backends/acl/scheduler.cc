// ACL has one scheduler for the whole process. In place of a built-in one we set a router, which
// sends our work to our threads and anyone else's to where it would have gone.

#include "backends/acl/scheduler.h"

#include <arm_compute/core/CPP/ICPPKernel.h>
#include <arm_compute/runtime/Scheduler.h>
#include <arm_compute/runtime/SchedulerFactory.h>

#include <algorithm>
#include <atomic>
#include <memory>
#include <mutex>
#include <utility>

#include "backends/acl/locks.h"

namespace ranvier::backends::acl {
namespace {

namespace arm = arm_compute;
using Type = arm::Scheduler::Type;

thread_local const runtime::Team* current_team = nullptr;

class Router final : public arm::IScheduler {
 public:
  /// ACL starts its own threads when it is first asked for a scheduler, so this asks only if
  /// someone has before.
  explicit Router(Type replaced)
      : type_(replaced),
        built_in_(arm::Scheduler::is_available(replaced) ? &arm::Scheduler::get() : nullptr) {}

  void set_num_threads(unsigned count) override { built_in().set_num_threads(count); }
  void set_num_threads_with_affinity(unsigned count, BindFunc bind) override {
    built_in().set_num_threads_with_affinity(count, std::move(bind));
  }
  unsigned num_threads() const override {
    return current_team ? static_cast<unsigned>(current_team->size()) : built_in().num_threads();
  }

  void schedule(arm::ICPPKernel* kernel, const Hints& hints) override {
    if (current_team) {
      arm::ITensorPack none;
      schedule_common(kernel, hints, kernel->window(), none);
    } else {
      built_in().schedule(kernel, hints);
    }
  }
  void schedule_op(arm::ICPPKernel* kernel, const Hints& hints, const arm::Window& window,
                   arm::ITensorPack& tensors) override {
    if (current_team) {
      schedule_common(kernel, hints, window, tensors);
    } else {
      built_in().schedule_op(kernel, hints, window, tensors);
    }
  }
  void run_tagged_workloads(std::vector<Workload>& workloads, const char* tag) override {
    if (current_team) {
      run_workloads(workloads);
    } else {
      built_in().run_tagged_workloads(workloads, tag);
    }
  }

 protected:
  void run_workloads(std::vector<Workload>& workloads) override {
    const runtime::Team& team = *current_team;
    // A host's pool may give this thread work of its own while it waits.
    const OnTeam paused(nullptr);
    // ACL picks a part of its workspace by the thread's number, so each number is one task.
    const auto tasks = static_cast<int>(std::min<Index>(team.size(), std::ssize(workloads)));
    team.for_each(tasks, [&](Index task, runtime::Worker&) {
      const arm::ThreadInfo info{static_cast<int>(task), tasks, &cpu_info()};
      for (Index i = task; i < std::ssize(workloads); i += tasks) workloads[i](info);
    });
  }

 private:
  arm::IScheduler& built_in() const {
    std::call_once(once_, [&] {
      if (built_in_ != nullptr) return;
      using Factory = arm::SchedulerFactory;
      made_ = Factory::create(type_ == Type::OMP ? Factory::Type::OMP : Factory::Type::CPP);
      built_in_ = made_.get();
    });
    return *built_in_;
  }

  Type type_;
  mutable std::once_flag once_;
  mutable arm::IScheduler* built_in_;
  mutable std::unique_ptr<arm::IScheduler> made_;
};

/// Only once, so that whatever the host sets later stays.
void offer_router() {
  static std::atomic<bool> offered = false;
  if (offered) return;
  const std::scoped_lock lock(locks().configuring);
  if (offered) return;
  const Type type = arm::Scheduler::get_type();
  if (type == Type::CPP || type == Type::OMP) arm::Scheduler::set(std::make_shared<Router>(type));
  arm::Scheduler::get();  // Its first call is not safe from two threads.
  offered = true;
}

}  // namespace

OnTeam::OnTeam(const runtime::Team* team) : outer_(current_team) {
  offer_router();
  current_team = team;
}

OnTeam::~OnTeam() { current_team = outer_; }

int scheduler_threads() { return static_cast<int>(arm::Scheduler::get().num_threads()); }

}  // namespace ranvier::backends::acl
