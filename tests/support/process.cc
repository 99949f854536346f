#include "support/process.h"

#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <new>

namespace {
constinit std::atomic<std::int64_t> allocations = 0;
constinit std::atomic<std::int64_t> live_blocks = 0;
// The allocations with these numbers fail.
constinit std::atomic<std::int64_t> first_failure = 0;
constinit std::atomic<std::int64_t> failures_end = 0;
}  // namespace

#if RANVIER_SANITIZED

// A sanitizer keeps its own `operator new`, and calls this for each allocation.
extern "C" void __sanitizer_malloc_hook(const volatile void* /*memory*/, std::size_t /*bytes*/) {
  allocations.fetch_add(1, std::memory_order_relaxed);
}

#else

// The standard library's array and nothrow forms call these.
void* operator new(std::size_t bytes, std::align_val_t alignment) {
  const std::int64_t number = allocations.fetch_add(1, std::memory_order_relaxed);
  if (number >= first_failure && number < failures_end) throw std::bad_alloc();
  void* memory = nullptr;  // NOLINT(misc-const-correctness)
  const std::size_t at_least = std::max(static_cast<std::size_t>(alignment), sizeof(void*));
  if (posix_memalign(&memory, at_least, bytes) != 0) throw std::bad_alloc();
  ++live_blocks;
  return memory;
}
void* operator new(std::size_t bytes) {
  return operator new(bytes, std::align_val_t{alignof(std::max_align_t)});
}
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
void operator delete(void* memory) noexcept {
  if (memory != nullptr) --live_blocks;
  std::free(memory);
}
void operator delete(void* memory, std::size_t /*bytes*/) noexcept { operator delete(memory); }
void operator delete(void* memory, std::align_val_t /*alignment*/) noexcept {
  operator delete(memory);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

#endif

namespace ranvier::test {

SavedSettings::~SavedSettings() {
  set_num_threads(threads_);
  set_max_isa(isa_);
  set_backend(backend_);
  set_tuning(tuning_);
  set_algorithm(algorithm_);
  set_cache_bytes(cache_bytes_);
  set_verbose(verbosity_);
  set_thread_pool(nullptr);
}

testing::AssertionResult passes_in_child(const std::function<void()>& body) {
  static_cast<void>(std::fflush(nullptr));
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    EXPECT_NO_THROW(body());
    static_cast<void>(std::fflush(nullptr));
    _exit(testing::Test::HasFailure() ? EXIT_FAILURE : EXIT_SUCCESS);
  }
  int status = -1;
  if (child > 0 && waitpid(child, &status, 0) == child && status == 0) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "the child ended with the wait status " << status;
}

std::int64_t allocations_during(const std::function<void()>& body) {
  const std::int64_t before = allocations;
  body();
  return allocations - before;
}

bool with_failing_allocations(std::int64_t spared, std::int64_t count,
                              const std::function<void()>& body) {
  first_failure = allocations + spared;
  failures_end = first_failure + count;
  body();
  failures_end = 0;
  return allocations > first_failure;
}

std::int64_t live_allocations() { return live_blocks; }

std::int64_t resident_bytes() {
  std::int64_t mapped_pages = 0;
  std::int64_t resident_pages = 0;
  std::ifstream("/proc/self/statm") >> mapped_pages >> resident_pages;
  return resident_pages * sysconf(_SC_PAGESIZE);
}

}  // namespace ranvier::test
