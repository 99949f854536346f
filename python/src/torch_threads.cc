#include "torch_threads.h"

#include <dlfcn.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>

#include "ranvier/settings.h"

namespace ranvier::python {
namespace {

/// GCC's entry point, which LLVM's and Intel's OpenMP have too.
using Parallel = void(void (*body)(void*), void* data, unsigned threads, unsigned flags);

constinit std::atomic<Parallel*> parallel = nullptr;
constinit std::atomic<bool> forked = false;
[[maybe_unused]] const int fork_handler = pthread_atfork(nullptr, nullptr, [] { forked = true; });

}  // namespace

void TorchThreads::find_in(const std::string& library) {
  if (void* const handle = dlopen(library.c_str(), RTLD_LAZY | RTLD_NOLOAD))
    parallel = reinterpret_cast<Parallel*>(dlsym(handle, "GOMP_parallel"));
}

TorchThreads::TorchThreads(int count) : size_(std::clamp(count, 1, num_threads())) {}

ThreadPool* TorchThreads::if_usable() {
  return size_ == 1 || (parallel != nullptr && !forked) ? this : nullptr;
}

void TorchThreads::run(int count, Task task, void* context) {
  std::atomic<int> next = 0;
  auto work = [&] {
    for (int index = next++; index < count; index = next++) task(context, index);
  };
  if (size_ == 1) {
    work();
    return;
  }
  // Always the same number, since a team that shrinks ends its spare threads.
  parallel.load()([](void* data) { (*static_cast<decltype(work)*>(data))(); }, &work,
                  static_cast<unsigned>(size_), 0);
}

}  // namespace ranvier::python
