#include "runtime/scratch.h"

#include <bit>
#include <utility>

#include "core/huge_page.h"

namespace ranvier::runtime {
namespace {

/// A thread gives back anything larger, so that one giant call does not pin its memory.
constexpr std::size_t max_kept_bytes = std::size_t{256} << 20;

/// A destructor that runs late in a thread's or the process's exit may still call an operator.
constinit thread_local bool kept_is_gone = false;

struct Kept {
  Buffer buffer;

  ~Kept() { kept_is_gone = true; }
};

thread_local Kept kept;

/// Rounded up, so that growing sizes seldom reallocate. A working set near the size of L2 gets a
/// huge page: small pages land on cache sets at random, and would overfill some.
std::size_t size_class(std::size_t bytes) {
  if (bytes < huge_page_bytes / 8) return std::bit_ceil(bytes);
  return (bytes + huge_page_bytes - 1) / huge_page_bytes * huge_page_bytes;
}

}  // namespace

ThreadScratch::ThreadScratch(Index bytes) {
  if (!kept_is_gone) buffer_ = std::move(kept.buffer);
  const auto wanted = static_cast<std::size_t>(bytes);
  if (buffer_.size() >= wanted) return;
  buffer_ = Buffer();
  buffer_ = Buffer(size_class(wanted));
}

ThreadScratch::~ThreadScratch() {
  if (!kept_is_gone && buffer_.size() <= max_kept_bytes) kept.buffer = std::move(buffer_);
}

}  // namespace ranvier::runtime
