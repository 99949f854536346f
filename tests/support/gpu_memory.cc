#include "support/gpu_memory.h"

#include <stdexcept>
#include <string>

#ifdef RANVIER_HAS_CUDA
#include <cuda_runtime_api.h>
#endif

namespace ranvier::test::gpu_memory {

#ifdef RANVIER_HAS_CUDA

namespace {

void check(cudaError_t status) {
  if (status != cudaSuccess)
    throw std::runtime_error(std::string("CUDA: ") + cudaGetErrorString(status));
}

}  // namespace

std::shared_ptr<std::byte> allocate(std::int64_t bytes) {
  void* memory = nullptr;
  check(cudaMalloc(&memory, bytes));
  return {static_cast<std::byte*>(memory), cudaFree};
}

void copy(void* to, const void* from, std::int64_t bytes) {
  if (bytes == 0) return;
  check(cudaMemcpy(to, from, bytes, cudaMemcpyDefault));
  check(cudaStreamSynchronize(nullptr));  // From pageable memory, the copy may only be staged.
}

void wait() { check(cudaDeviceSynchronize()); }

#else

std::shared_ptr<std::byte> allocate(std::int64_t /*bytes*/) {
  throw std::logic_error("these tests were built without CUDA");
}
void copy(void* /*to*/, const void* /*from*/, std::int64_t /*bytes*/) {}
void wait() {}

#endif

}  // namespace ranvier::test::gpu_memory
