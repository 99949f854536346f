#include "ranvier/tensor.h"

#include <sys/mman.h>

#include <new>

#include "core/huge_page.h"
#include "core/integer.h"
#include "core/message.h"

namespace ranvier {

// Aligned by hand. glibc's aligned allocation bypasses its per-thread cache for small blocks, and
// maps large ones afresh each time, so that every output would pay for its page faults.
Buffer::Buffer(std::size_t bytes) {
  if (bytes > max_size) throw std::bad_alloc();
  const bool huge = bytes >= huge_page_bytes;
  const std::size_t alignment = huge ? huge_page_bytes : memory_alignment;
  auto* const start = static_cast<std::byte*>(::operator new(bytes + alignment));
  const std::size_t skipped = -reinterpret_cast<std::uintptr_t>(start) & (alignment - 1);
  memory_ = {start + skipped, Free{bytes, skipped}};
  // Only advice, so a failure does not matter. Streaming weights is otherwise bound by TLB misses.
  if (huge) madvise(data(), bytes - bytes % huge_page_bytes, MADV_HUGEPAGE);
}

void Buffer::Free::operator()(std::byte* memory) const { ::operator delete(memory - skipped); }

Tensor::Tensor(const TensorDesc& desc)
    : desc_(desc), memory_(static_cast<std::size_t>(desc.byte_count())) {}

std::size_t Tensor::value_count(DataType type) const {
  if (type != desc_.type()) fail_type("the tensor holds ", desc_.type(), ", not ", type);
  return memory_.size() / static_cast<std::size_t>(size_of(type));
}

}  // namespace ranvier
