#include "runtime/cpu_count.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <fstream>
#include <limits>

#include "core/integer.h"

namespace ranvier::runtime {
namespace {

std::optional<int> read_quota(const std::string& folder) {
  // A missing file, "max" and -1 all leave no positive quota.
  Index quota = 0;
  Index period = 0;
  std::ifstream(folder + "/cpu.max") >> quota >> period;
  if (quota <= 0) {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  // Rounding down: one thread too many gets the whole group throttled.
  return static_cast<int>(std::clamp<Index>(quota / period, 1, std::numeric_limits<int>::max()));
}

using Mask = std::array<cpu_set_t, 8>;  // Linux supports 8192 CPUs.

/// The process's mask, not the caller's: a host may have pinned the calling thread.
std::optional<Mask> process_affinity() {
  Mask mask{};
  if (sched_getaffinity(getpid(), sizeof(mask), mask.data()) != 0) return std::nullopt;
  return mask;
}

/// The positive number that a variable starts with. It is not ours, so a bad value is no error.
std::optional<long> leading_count(const char* variable) {
  const char* const text = std::getenv(variable);  // NOLINT(concurrency-mt-unsafe)
  const long count = text == nullptr ? 0 : std::strtol(text, nullptr, 10);
  return count > 0 ? std::optional(count) : std::nullopt;
}

}  // namespace

std::optional<int> cgroup_cpu_quota(const std::string& root) {
  std::optional<int> tightest;
  const auto read_up_from = [&](const std::string& mount, std::string group) {
    for (;; group.erase(group.rfind('/'))) {
      if (const auto quota = read_quota(concatenate(root, mount, group))) {
        tightest = std::min(*quota, tightest.value_or(*quota));
      }
      if (!group.starts_with('/')) return;
    }
  };
  // In a container the mount's root is the process's own group, whatever /proc says.
  const std::string unified = "/sys/fs/cgroup";
  const std::string legacy = "/sys/fs/cgroup/cpu";
  read_up_from(unified, "");
  read_up_from(legacy, "");

  std::ifstream groups(root + "/proc/self/cgroup");
  groups.exceptions(std::ios::badbit);  // Or a lack of memory would pass for the end of the file.
  std::string id;
  std::string controllers;
  std::string group;
  while (std::getline(groups, id, ':') && std::getline(groups, controllers, ':') &&
         std::getline(groups, group)) {
    if (controllers.empty()) read_up_from(unified, group);
    if (concatenate(",", controllers, ",").find(",cpu,") != std::string::npos) {
      read_up_from(legacy, group);
    }
  }
  return tightest;
}

int usable_cpu_count(const std::string& root) {
  const std::optional<Mask> mask = process_affinity();
  const int allowed = mask ? CPU_COUNT_S(sizeof(Mask), mask->data()) : 1;
  return std::min(allowed, cgroup_cpu_quota(root).value_or(allowed));
}

int share_of(int cpus) {
  const long equal_part = cpus / leading_count("LOCAL_WORLD_SIZE").value_or(1);
  const long share = leading_count("OMP_NUM_THREADS").value_or(equal_part);
  return static_cast<int>(std::max(std::min<long>(share, cpus), 1L));
}

void unpin(pthread_t thread, int avoided) {
  std::optional<Mask> mask = process_affinity();
  if (!mask) return;
  if (avoided >= 0 && CPU_COUNT_S(sizeof(Mask), mask->data()) > 1)
    CPU_CLR_S(avoided, sizeof(Mask), mask->data());
  // If this fails the thread still works, on the CPUs that it has.
  pthread_setaffinity_np(thread, sizeof(Mask), mask->data());
}

}  // namespace ranvier::runtime
