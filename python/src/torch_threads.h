#pragma once

#include <string>

#include "ranvier/thread_pool.h"

namespace ranvier::python {

/// The OpenMP threads that PyTorch computes on. Two pools that both spin would fight for the cores.
class TorchThreads final : public ThreadPool {
 public:
  /// Finds OpenMP among the dependencies of a library that is already loaded.
  static void find_in(const std::string& library);

  /// At most `count` threads, and no more than Ranvier itself may use.
  explicit TorchThreads(int count);

  /// This, or null for Ranvier's own threads: if PyTorch has no OpenMP, and in a forked child,
  /// where GCC's OpenMP would wait for ever.
  ThreadPool* if_usable();

  int size() const override { return size_; }
  void run(int count, Task task, void* context) override;

 private:
  int size_;
};

}  // namespace ranvier::python
