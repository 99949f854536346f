#pragma once

#include <pthread.h>

#include <optional>
#include <string>

namespace ranvier::runtime {

/// The tightest CPU quota of this process's cgroup and its ancestors, version 1 or 2, in whole
/// CPUs. `root` is prefixed to the paths under /proc and /sys.
std::optional<int> cgroup_cpu_quota(const std::string& root);

/// The CPUs that this process may use, by its affinity and its quota.
int usable_cpu_count(const std::string& root = "");

/// This process's share of `cpus`: at most OMP_NUM_THREADS, which torchrun and Ray set. Without
/// that, an equal part for each of the host's LOCAL_WORLD_SIZE ranks.
int share_of(int cpus);

/// Lets `thread` run on all of the process's CPUs but `avoided`, or on that one if there is no
/// other. A new thread has only those of its creator.
void unpin(pthread_t thread, int avoided);

}  // namespace ranvier::runtime
