#include "backends/cuda/gpu.h"

#include "backends/cuda/kernels/rows.h"
#include "core/message.h"

namespace ranvier::backends::cuda {

void check(cudaError_t status, std::string_view doing) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Or the next launch would report it again.
  fail_device("CUDA failed while ", doing, ": ", cudaGetErrorString(status), " (",
              cudaGetErrorName(status), ")");
}

int gpu_count() {
  int count = 0;
  return cudaGetDeviceCount(&count) == cudaSuccess ? count : 0;
}

Gpu Gpu::of(Device device) {
  const auto attribute = [&](cudaDeviceAttr which) {
    int value = 0;
    check(cudaDeviceGetAttribute(&value, which, device.index), "reading the GPU's properties");
    return value;
  };
  const int major = attribute(cudaDevAttrComputeCapabilityMajor);
  if (major < 8) {
    fail_device(device, " has the compute capability ", major, ".",
                attribute(cudaDevAttrComputeCapabilityMinor), ", but must have 8.0 or more");
  }
  Gpu gpu{.processors = attribute(cudaDevAttrMultiProcessorCount),
          .shared_bytes = attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin)};
  check(find_max_cluster(gpu.max_cluster), "loading the kernels");
  return gpu;
}

CurrentGpu::CurrentGpu(Device device) : index_(device.index) {
  int count = 0;
  check(cudaGetDeviceCount(&count), "looking for a GPU and its driver");
  if (index_ < 0 || index_ >= count)
    fail_device("the device is ", device, ", but the last GPU is ", Device::cuda(count - 1));
  check(cudaGetDevice(&previous_), "asking for the current GPU");
  // Also when it is current already: a new thread has no context until then.
  check(cudaSetDevice(index_), "selecting the GPU");
}

CurrentGpu::~CurrentGpu() {
  if (previous_ != index_) cudaSetDevice(previous_);
}

}  // namespace ranvier::backends::cuda
