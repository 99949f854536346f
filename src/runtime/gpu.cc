#include "runtime/gpu.h"

#include <dlfcn.h>

#include <atomic>

#include "core/message.h"

namespace ranvier {

const runtime::GpuBackend& runtime::gpu_backend() {
  // No lock, which a fork could leave held. Loading twice gives the same library.
  static std::atomic<const GpuBackend*> loaded = nullptr;
  if (const GpuBackend* backend = loaded) return *backend;
  // The two libraries share internal types, so the name holds the whole version.
  void* library = dlopen("libranvier_cuda-" RANVIER_VERSION ".so", RTLD_NOW | RTLD_LOCAL);
  const void* backend = library == nullptr ? nullptr : dlsym(library, "ranvier_gpu_backend");
  if (backend == nullptr) {
    // NOLINTNEXTLINE(concurrency-mt-unsafe): glibc keeps this text for each thread.
    fail_device("a GPU needs a build with the CUDA back end, which cannot be loaded: ", dlerror());
  }
  return *(loaded = static_cast<const GpuBackend*>(backend));
}

std::vector<Device> available_devices() {
  int count = 0;
  try {
    count = runtime::gpu_backend().count();
  } catch (const Error&) {
    return {Device()};
  }
  std::vector<Device> devices{Device()};
  for (int index = 0; index < count; ++index) devices.push_back(Device::cuda(index));
  return devices;
}

}  // namespace ranvier
