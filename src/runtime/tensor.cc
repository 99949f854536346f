#include "ranvier/tensor.h"

#include <sys/mman.h>

#include <array>
#include <cstdio>
#include <new>

#include "core/huge_page.h"
#include "core/integer.h"
#include "core/message.h"
#include "runtime/gpu.h"

namespace ranvier {
namespace {

/// The size tells a full machine from an absurd request.
class NoRoom final : public std::bad_alloc {
 public:
  explicit NoRoom(std::size_t bytes) {
    static_cast<void>(std::snprintf(text_.data(), text_.size(), "no memory for %zu bytes", bytes));
  }

  const char* what() const noexcept override { return text_.data(); }

 private:
  std::array<char, 48> text_{};
};

}  // namespace

Buffer::Buffer(std::size_t bytes, Device device) {
  if (bytes > max_size) throw NoRoom(bytes);
  if (!device.is_cpu()) {
    memory_ = {runtime::gpu_backend().allocate(bytes, device), Free{bytes, 0, device}};
    return;
  }
  // Aligned by hand. glibc's aligned allocation bypasses its per-thread cache for small blocks, and
  // maps large ones afresh each time, so that every output would pay for its page faults.
  const bool huge = bytes >= huge_page_bytes;
  const std::size_t alignment = huge ? huge_page_bytes : memory_alignment;
  auto* const start = static_cast<std::byte*>(::operator new(bytes + alignment, std::nothrow));
  if (start == nullptr) throw NoRoom(bytes);
  const std::size_t skipped = -reinterpret_cast<std::uintptr_t>(start) & (alignment - 1);
  memory_ = {start + skipped, Free{bytes, skipped, device}};
  // Only advice, so a failure does not matter. Streaming weights is otherwise bound by TLB misses.
  if (huge) madvise(data(), bytes - bytes % huge_page_bytes, MADV_HUGEPAGE);
}

void Buffer::Free::operator()(std::byte* memory) const {
  if (device.is_cpu()) {
    ::operator delete(memory - skipped);
  } else {
    runtime::gpu_backend().release(memory);
  }
}

Tensor::Tensor(const TensorDesc& desc, Device device)
    : desc_(desc), memory_(static_cast<std::size_t>(desc.byte_count()), device) {}

std::size_t Tensor::value_count(DataType type) const {
  if (type != desc_.type()) fail_type("the tensor holds ", desc_.type(), ", not ", type);
  if (!device().is_cpu()) fail("the tensor is on ", device(), ", where the CPU cannot read it");
  return memory_.size() / static_cast<std::size_t>(size_of(type));
}

}  // namespace ranvier
