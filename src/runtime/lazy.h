#pragma once

#include <atomic>
#include <memory>

namespace ranvier::runtime {

/// A process-wide object, made on first use and never destroyed. A function's static would hold a
/// lock while it is made, and a `fork` at that moment would leave the child waiting for ever. Here
/// racing threads each make one, and all but the first discard theirs.
template <class T>
class Lazy {
 public:
  T& get() {
    T* current = object_.load(std::memory_order_acquire);
    if (current != nullptr) [[likely]] {
      return *current;
    }
    auto made = std::make_unique<T>();
    return object_.compare_exchange_strong(current, made.get()) ? *made.release() : *current;
  }

  /// For a forked child, in which the object may be half changed. The next `get` makes another.
  void abandon() noexcept { object_.store(nullptr); }

 private:
  std::atomic<T*> object_ = nullptr;
};

}  // namespace ranvier::runtime
