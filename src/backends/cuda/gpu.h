#pragma once

// A GPU's properties, and CUDA's failures as errors.

#include <cuda_runtime_api.h>

#include <map>
#include <mutex>
#include <string_view>

#include "ranvier/device.h"

namespace ranvier::backends::cuda {

/// Throws `Error` unless `status` is success. `doing` completes "CUDA failed while".
void check(cudaError_t status, std::string_view doing);

/// Zero without a driver.
int gpu_count();

/// All that planning our own kernels needs to know.
struct Gpu {
  int processors = 0;
  int shared_bytes = 0;  ///< The most for one block.
  int max_cluster = 1;

  static Gpu of(Device device);
};

/// Makes a GPU this thread's current one for a while. Throws `Error` if there is no such GPU.
class CurrentGpu {
 public:
  explicit CurrentGpu(Device device);
  CurrentGpu(const CurrentGpu&) = delete;
  CurrentGpu& operator=(const CurrentGpu&) = delete;
  ~CurrentGpu();

 private:
  int previous_ = 0;
  int index_;
};

/// For a while, lets this thread make the calls that CUDA forbids during the capture of a graph.
/// cuBLASLt and cuDNN allocate as they start up, and a first call may well be captured.
class OutsideCapture {
 public:
  OutsideCapture() { cudaThreadExchangeStreamCaptureMode(&mode_); }
  OutsideCapture(const OutsideCapture&) = delete;
  OutsideCapture& operator=(const OutsideCapture&) = delete;
  ~OutsideCapture() { cudaThreadExchangeStreamCaptureMode(&mode_); }

 private:
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

/// One of a library's handles for each GPU, made on first use. They last as long as the process
/// does, since plans in static objects may outlive any destructor.
template <class Handle>
Handle& handle_for(Device device) {
  static auto& mutex = *new std::mutex;
  static auto& handles = *new std::map<int, Handle>;
  const std::scoped_lock lock(mutex);
  return handles[device.index];
}

}  // namespace ranvier::backends::cuda
