// Forks, sandboxes, CPU quotas and the end of the process.

#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <chrono>
#include <ctime>
#include <filesystem>
#include <fstream>

#include "kernels/tile.h"
#include "runtime/cpu.h"
#include "runtime/cpu_count.h"
#include "support/pools.h"
#include "support/process.h"
#include "support/samples.h"

namespace ranvier::test::process_test {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

Case threaded_product() {
  Random random(1);
  return {Operator::matmul, MatmulOptions{}, {random.array({150, 200}), random.array({200, 300})}};
}

/// The threads of this process apart from its first.
std::vector<pid_t> other_threads() {
  std::vector<pid_t> threads;
  for (const fs::directory_entry& task : fs::directory_iterator("/proc/self/task")) {
    const pid_t id = std::stoi(task.path().filename());
    if (id != getpid()) threads.push_back(id);
  }
  return threads;
}

TEST(Fork, TheChildRunsOnThreadsOfItsOwn) {
  if (RANVIER_EMULATED) GTEST_SKIP() << "QEMU aborts if a forked child starts threads";
  const SavedSettings saved;
  set_num_threads(4);
  const Case given = threaded_product();
  const Array expected = run_once(given);
  HostPool parents(2, [](int, const HostPool::Body&) { FAIL() << "the parent's pool was used"; });
  set_thread_pool(&parents);
  EXPECT_TRUE(passes_in_child([&] {
    EXPECT_TRUE(have_same_bits(run_once(given), expected));
    EXPECT_EQ(other_threads().size(), 3U);
  }));
}

TEST(Fork, WhileAnotherThreadPlansAndRuns) {
  if (RANVIER_EMULATED) GTEST_SKIP() << "QEMU aborts if a forked child starts threads";
  const SavedSettings saved;
  set_num_threads(3);
  const Case given = threaded_product();
  const Array expected = run_once(given);
  const Array output = expected.clone();
  const Linear layer(given.inputs[0]);
  const std::jthread runner([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) run(given.op, given.options, given.views(), {output});
  });
  const std::jthread planner([&](const std::stop_token& stop) {
    for (Index rows = 1; !stop.stop_requested(); ++rows) {
      layer.output_desc({DataType::float32, {rows, 200}});
    }
  });
  for (int round = 0; round < 30 && !HasFailure(); ++round) {
    EXPECT_TRUE(passes_in_child([&] {
      EXPECT_TRUE(have_same_bits(run_once(given), expected));
      EXPECT_EQ(layer(given.inputs[0]).shape(), Dims({150, 150}));
      EXPECT_EQ(other_threads().size(), 2U);
    }));
  }
}

TEST(Workers, SleepWithinAMillisecond) {
  if (RANVIER_EMULATED) GTEST_SKIP() << "QEMU has threads of its own";
  EXPECT_TRUE(passes_in_child([] {
    set_num_threads(2);
    const Case given = threaded_product();
    run_once(given);
    const Array output = run_once(given);
    ASSERT_EQ(other_threads().size(), 1U);
    // The best of a few tries, since a busy machine charges its interruptions to whoever runs.
    std::clock_t least = CLOCKS_PER_SEC;
    for (int round = 0; round < 5; ++round) {
      run(given.op, given.options, given.views(), {output});
      const std::clock_t start = std::clock();
      std::this_thread::sleep_for(30ms);
      least = std::min(least, std::clock() - start);
    }
    EXPECT_LT(least, CLOCKS_PER_SEC / 1000);
  }));
}

TEST(Workers, DoNotInheritThePinningOfTheirFirstCaller) {
  if (RANVIER_EMULATED) GTEST_SKIP() << "QEMU has threads of its own";
  cpu_set_t allowed;
  ASSERT_EQ(sched_getaffinity(0, sizeof(allowed), &allowed), 0);
  if (CPU_COUNT(&allowed) < 2) GTEST_SKIP() << "it takes two CPUs";
  EXPECT_TRUE(passes_in_child([&] {
    set_num_threads(2);
    const int pinned = sched_getcpu();
    on_new_threads(1, [&](int) {
      cpu_set_t one{};
      CPU_SET(pinned, &one);
      ASSERT_EQ(sched_setaffinity(0, sizeof(one), &one), 0);
      run_once(threaded_product());
    });
    std::this_thread::sleep_for(20ms);  // A joined thread stays listed for a moment.
    ASSERT_EQ(other_threads().size(), 1U);
    cpu_set_t workers;
    ASSERT_EQ(sched_getaffinity(other_threads().front(), sizeof(workers), &workers), 0);
    // All but the one that the caller was on.
    EXPECT_EQ(CPU_COUNT(&workers), std::max(CPU_COUNT(&allowed) - 1, 1));
    EXPECT_TRUE(CPU_COUNT(&allowed) == 1 || !CPU_ISSET(pinned, &workers));
  }));
}

TEST(Workers, ACallFromADestructorAtTheEndOfAThreadWorks) {
  const Case given = samples().front();
  const Array expected = run_once(given);
  on_new_threads(1, [&](int) {
    // Made before the thread's first call, and so destroyed after whatever that call keeps.
    thread_local const std::shared_ptr<void> at_exit(
        nullptr, [&](void*) { EXPECT_TRUE(have_same_bits(run_once(given), expected)); });
    run_once(given);
  });
}

TEST(Sandbox, NoExecutablePagesAreNeeded) {
  // PR_SET_MDWE, PR_GET_MDWE and PR_MDWE_REFUSE_EXEC_GAIN, which older headers lack.
  constexpr int set_mdwe = 65;
  constexpr int get_mdwe = 66;
  constexpr unsigned long refuse_exec_gain = 1;
  if (prctl(get_mdwe, 0UL, 0UL, 0UL, 0UL) < 0) GTEST_SKIP() << "it takes Linux 6.3";
  std::vector<Array> expected;
  for_each_sample([&](const Case& given, const Plan& plan) {
    // LIBXSMM's candidates do need them, and refuse in the sandbox.
    if (!plan.candidate().starts_with("xsmm")) expected.push_back(given.run(plan));
  });
  EXPECT_TRUE(passes_in_child([&] {
    ASSERT_EQ(prctl(set_mdwe, refuse_exec_gain, 0UL, 0UL, 0UL), 0);
    // NOLINTNEXTLINE(*.MmapWriteExec): this shows that the sandbox is in force.
    ASSERT_EQ(mmap(nullptr, 1, PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0),
              MAP_FAILED);
    auto next = expected.begin();
    for_each_sample([&](const Case& given, const Plan& plan) {
      EXPECT_TRUE(have_same_bits(given.run(plan), *next++));
    });
  }));
}

/// A folder that stands in for the root of the file system.
struct Cgroups : testing::Test {
  void TearDown() override { fs::remove_all(root); }

  void write(const std::string& path, std::string_view text) const {
    fs::create_directories(fs::path(root + path).parent_path());
    std::ofstream(root + path) << text << "\n";
  }

  std::optional<int> quota() const { return runtime::cgroup_cpu_quota(root); }

  std::string root = testing::TempDir() + "ranvier_cgroups_" + std::to_string(getpid());
};

TEST_F(Cgroups, Version2TakesTheTightestAncestor) {
  write("/proc/self/cgroup", "0::/outer/inner");
  write("/sys/fs/cgroup/outer/inner/cpu.max", "max 100000");
  write("/sys/fs/cgroup/sibling/cpu.max", "100000 100000");
  EXPECT_EQ(quota(), std::nullopt);
  write("/sys/fs/cgroup/outer/inner/cpu.max", "850000 100000");
  EXPECT_EQ(quota(), 8);
  write("/sys/fs/cgroup/outer/cpu.max", "400000 100000");
  EXPECT_EQ(quota(), 4);
}

TEST_F(Cgroups, Version1FollowsTheCpuController) {
  write("/proc/self/cgroup", "5:cpuset:/other\n3:cpu,cpuacct:/job");
  for (const std::string group : {"/sys/fs/cgroup/cpu/job", "/sys/fs/cgroup/cpu/other"}) {
    write(group + "/cpu.cfs_period_us", "100000");
    write(group + "/cpu.cfs_quota_us", group.ends_with("job") ? "-1" : "100000");
  }
  EXPECT_EQ(quota(), std::nullopt);
  write("/sys/fs/cgroup/cpu/job/cpu.cfs_quota_us", "400000");
  EXPECT_EQ(quota(), 4);
}

TEST_F(Cgroups, AContainerSeesItsOwnGroupAtTheRoot) {
  write("/proc/self/cgroup", "0::/a/path/on/the/host");
  write("/sys/fs/cgroup/cpu.max", "50000 100000");
  EXPECT_EQ(runtime::usable_cpu_count(root), 1);
}

TEST_F(Cgroups, WithNoFilesTheAffinityDecides) {
  cpu_set_t allowed;
  ASSERT_EQ(sched_getaffinity(0, sizeof(allowed), &allowed), 0);
  EXPECT_EQ(runtime::usable_cpu_count(root), CPU_COUNT(&allowed));
}

using Caches = Cgroups;

TEST_F(Caches, TheDataCachesAreFoundWhereLinuxListsThem) {
  EXPECT_EQ(runtime::listed_cache_bytes(1, root), std::nullopt);
  const auto list = [&](int index, const char* level, const char* type, const char* size) {
    const std::string folder = "/sys/devices/system/cpu/cpu0/cache/index" + std::to_string(index);
    write(folder + "/level", level);
    write(folder + "/type", type);
    write(folder + "/size", size);
  };
  list(0, "1", "Instruction", "48K");
  list(1, "1", "Data", "32K");
  list(2, "2", "Unified", "2048K");
  list(3, "3", "Unified", "");
  EXPECT_EQ(runtime::listed_cache_bytes(1, root), 32 << 10);
  EXPECT_EQ(runtime::listed_cache_bytes(2, root), 2 << 20);
  EXPECT_EQ(runtime::listed_cache_bytes(3, root), std::nullopt);
}

TEST(InstructionSets, SveIsTheDefaultOnlyIfItsVectorsAreLonger) {
  const SavedSettings saved;
  const Isa highest = supported_isas().back();
  set_max_isa(highest);
  EXPECT_EQ(isa(), highest);
  const bool as_short_as_neon =
      highest == Isa::sve && kernels::broadcast_tile(highest, DataType::float32).lanes == 4;
  EXPECT_EQ(runtime::default_isa(), as_short_as_neon ? supported_isas().rbegin()[1] : highest);
}

}  // namespace
}  // namespace ranvier::test::process_test
