#pragma once

#include <cstddef>

#include "core/integer.h"
#include "ranvier/tensor.h"

namespace ranvier::runtime {

/// An array's place within a worker's scratch memory.
template <class T>
struct Slot {
  Index offset = 0;

  T* in(std::byte* scratch) const { return reinterpret_cast<T*>(scratch + offset); }
};

/// Lays out a worker's arrays while planning.
class ScratchLayout {
 public:
  template <class T>
  Slot<T> reserve(Index count) {
    const Slot<T> slot{bytes_};
    bytes_ += round_up(checked_product(count, sizeof(T)), memory_alignment);
    return slot;
  }

  Index bytes() const { return bytes_; }

 private:
  Index bytes_ = 0;
};

/// The calling thread's scratch memory, for a run that was given none. It is taken away from the
/// thread while in use, because a host's pool may start another run on this thread meanwhile.
class ThreadScratch {
 public:
  explicit ThreadScratch(Index bytes);
  ThreadScratch(const ThreadScratch&) = delete;
  ThreadScratch& operator=(const ThreadScratch&) = delete;
  ~ThreadScratch();

  std::byte* data() const { return buffer_.data(); }

 private:
  Buffer buffer_;
};

}  // namespace ranvier::runtime
