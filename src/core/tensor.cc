#include "ranvier/tensor.h"

#include <sys/mman.h>

#include <new>

#include "core/huge_page.h"
#include "core/message.h"

namespace ranvier {
namespace {

std::align_val_t alignment_for(std::size_t bytes) {
  return std::align_val_t{bytes >= huge_page_bytes ? huge_page_bytes : memory_alignment};
}

}  // namespace

Buffer::Buffer(std::size_t bytes)
    : memory_(static_cast<std::byte*>(::operator new(bytes, alignment_for(bytes))), Free{bytes}) {
  // Only advice, so a failure does not matter. Streaming weights is otherwise bound by TLB misses.
  if (bytes >= huge_page_bytes) madvise(data(), bytes - bytes % huge_page_bytes, MADV_HUGEPAGE);
}

void Buffer::Free::operator()(std::byte* memory) const {
  ::operator delete(memory, alignment_for(bytes));
}

Tensor::Tensor(const TensorDesc& desc)
    : desc_(desc), memory_(static_cast<std::size_t>(desc.byte_count())) {}

std::size_t Tensor::value_count(DataType type) const {
  if (type != desc_.type()) fail_type("the tensor holds ", desc_.type(), ", not ", type);
  return memory_.size() / static_cast<std::size_t>(size_of(type));
}

}  // namespace ranvier
