#pragma once

// The GPU's memory, through the CUDA runtime and not through the library under test.

#include <cstddef>
#include <cstdint>
#include <memory>

namespace ranvier::test::gpu_memory {

/// Exactly `bytes`.
std::shared_ptr<std::byte> allocate(std::int64_t bytes);

/// In either direction. It returns when the copy is done.
void copy(void* to, const void* from, std::int64_t bytes);

/// Returns once the GPU is idle, and throws if a kernel has failed.
void wait();

}  // namespace ranvier::test::gpu_memory
