// Naming a GPU on a machine that has none.

#include <gtest/gtest.h>

#include <functional>
#include <string>
#include <vector>

#include "ranvier/ranvier.h"
#include "runtime/gpu.h"

#ifdef RANVIER_HAS_CUDA
#include <cuda_runtime_api.h>
#endif

namespace ranvier::test::device_test {
namespace {

int gpu_count() {
  int count = 0;  // NOLINT(misc-const-correctness)
#ifdef RANVIER_HAS_CUDA
  if (cudaGetDeviceCount(&count) != cudaSuccess) return 0;
#endif
  return count;
}

void expect_device_error(const std::function<void()>& body) {
  try {
    body();
    ADD_FAILURE() << "nothing was thrown";
  } catch (const Error& error) {
    EXPECT_EQ(error.kind(), Error::Kind::device) << error.what();
    const std::string message = error.what();
    EXPECT_TRUE(message.find("CUDA") != std::string::npos ||
                message.find("cuda:0") != std::string::npos)
        << message;
  }
}

TEST(Devices, AreTheCpuAndThenEachGpu) {
  std::vector<Device> expected{Device()};
  for (int index = 0; index < gpu_count(); ++index) expected.push_back(Device::cuda(index));
  EXPECT_EQ(available_devices(), expected);
}

#ifdef RANVIER_HAS_CUDA
TEST(Devices, TheCudaBackEndLoadsWithOrWithoutADriver) {
  EXPECT_FALSE(runtime::gpu_backend().candidates(Operator::softmax).empty());
}
#endif

TEST(Devices, WithoutAGpuNamingOneIsAnError) {
  if (gpu_count() > 0) GTEST_SKIP() << "this machine has a GPU";
  const TensorDesc desc(DataType::float32, {4, 4});
  std::vector<float> x(16, 1);
  const View named(x.data(), desc, Device::cuda());
  expect_device_error([&] { const Tensor tensor(desc, Device::cuda()); });
  expect_device_error([&] { run(Operator::softmax, SoftmaxOptions{}, {named}, {named}); });
  expect_device_error([&] { matmul(named, named); });
  expect_device_error([&] { const Linear layer(named); });
  EXPECT_EQ(x, std::vector<float>(16, 1));
  EXPECT_EQ(softmax({x.data(), desc}).values()[0], 0.25F);
}

}  // namespace
}  // namespace ranvier::test::device_test
