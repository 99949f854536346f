// Limits and errors.

#include <cuda_runtime_api.h>

#include "cuda/fixture.h"

namespace ranvier::test::cuda_test {
namespace {

using CudaHuge = Cuda;

TEST_F(CudaHuge, MoreThan2To31Elements) {
  constexpr Index columns = 4096;
  constexpr Index count = (Index{1} << 31) + 64 * columns;
  const auto memory = gpu_memory::allocate(count * 2);
  auto* const data = reinterpret_cast<BFloat16*>(memory.get());
  const View flat(data, {bfloat16, {count}}, gpu);
  const View rows(data, {bfloat16, {count / columns, columns}}, gpu);

  // Zeros, but for a 2 at each mark. No two marks share a row.
  const Index marks[] = {0, (Index{1} << 31) - 1, (Index{1} << 31) + 2, count - 1};
  const auto reset = [&] {
    ASSERT_EQ(cudaMemset(data, 0, count * 2), cudaSuccess);
    const BFloat16 two = BFloat16::from_float(2);
    for (const Index mark : marks) gpu_memory::copy(data + mark, &two, 2);
  };
  const auto expect_marks = [&](double marked, double beside) {
    gpu_memory::wait();
    for (const Index mark : marks) {
      for (const auto& [at, expected] : {std::pair(mark, marked), std::pair(mark ^ 1, beside)}) {
        BFloat16 value{};
        gpu_memory::copy(&value, data + at, 2);
        EXPECT_NEAR(value.to_float(), expected, 0x1p-7 * expected) << "at " << at;
      }
    }
  };
  const auto total = [&] {
    const GpuArray result(Array(Dims{}, {NAN}));
    run(Operator::sum, ReduceOptions{}, {flat}, {result});
    return result.to_host().get({});
  };

  reset();
  EXPECT_EQ(total(), 8);
  run(Operator::elementwise, ElementwiseOptions{.activation = {Activation::linear, 1, 1}}, {flat},
      {flat});
  expect_marks(3, 1);
  EXPECT_NEAR(total(), count + 8, 1e-5 * count);

  const double peak = std::exp(2);
  run(Operator::softmax, SoftmaxOptions{}, {rows}, {rows});
  expect_marks(peak / (columns - 1 + peak), 1 / (columns - 1 + peak));
  reset();
  run(Operator::softmax, SoftmaxOptions{}, {flat}, {flat});
  expect_marks(peak / count, 1.0 / count);
}

TEST_F(Cuda, NewTensorsAreOnTheInputsDevice) {
  const GpuArray x(Array({2}, {-1, 3}));
  const Tensor y = activate(x, Activation::relu);
  EXPECT_EQ(y.device(), gpu);
  std::vector<float> values(2);
  gpu_memory::copy(values.data(), y.data(), 2 * sizeof(float));
  EXPECT_EQ(values, (std::vector<float>{0, 3}));
  EXPECT_THROW(y.values(), Error);
}

TEST_F(Cuda, MixedDevicesAreRefused) {
  const Array host({4, 4}, {1});
  const GpuArray x(host);
  const auto expect_refused = [](const std::function<void()>& body) {
    EXPECT_TRUE(fails_with(body, {"cpu", "cuda:0"}));
  };
  expect_refused([&] { run(Operator::add, MapOptions{}, {x, host}); });
  expect_refused([&] { run(Operator::add, MapOptions{}, {host, x}); });
  expect_refused([&] { run(Operator::softmax, SoftmaxOptions{}, {x}, {host}); });
  expect_refused([&] { run(Operator::softmax, SoftmaxOptions{}, {host}, {x}); });
  expect_refused([&] { Plan({Operator::softmax, SoftmaxOptions{}, {host.desc()}}).apply({x}); });
  expect_refused([&] { Linear(x).apply(host); });
  expect_refused([&] { Linear(host).apply(x); });
  EXPECT_TRUE(are_equal(host.values(), std::vector(16, 1.0)));
}

TEST_F(Cuda, ScratchOnTheHostIsRefused) {
  const Case given{Operator::softmax, SoftmaxOptions{0}, {Array({5, 3}, {1})}};
  const GpuCall call(given, gpu_plan(given));
  const Buffer on_host(call.plan.scratch_bytes());
  EXPECT_TRUE(fails_with(
      [&] { call.plan.run(call.input_views(), call.output_views(), {.scratch = on_host}); },
      {"softmax", "scratch", "cuda:0"}));
}

TEST_F(Cuda, WhatTheBackEndLacksIsNamed) {
  const GpuArray x(Array({4, 4}, {1}));
  EXPECT_TRUE(fails_with([&] { cumsum(x, {0}); }, {"cumsum", "cuda:0", "only on the CPU"}));
  const GpuArray blocked(random.array(TensorDesc::from_tag(float32, {1, 8, 2, 2}, "nChw8c")));
  EXPECT_TRUE(fails_with([&] { softmax(blocked); }, {"softmax", "cuda:0", "blocked"}));
  const GpuArray integers(random.array({DataType::int64, {4}}));
  EXPECT_TRUE(fails_with([&] { sum(integers); }, {"sum", "cuda:0", "integers"}));
}

TEST_F(Cuda, AGpuThatDoesNotExistIsNamed) {
  const Case given{Operator::softmax, SoftmaxOptions{}, {Array({4}, {1})}};
  const GpuArray x(given.inputs[0]);
  for (const int index : {99, -7}) {
    View view = x;
    view.device = Device::cuda(index);
    const std::string number = std::to_string(index);
    EXPECT_TRUE(fails_with([&] { const Tensor tensor(view.desc, view.device); }, {number}));
    EXPECT_TRUE(fails_with([&] { run(given.op, given.options, {view}, {view}); }, {number}));
  }
  expect_values(given, std::vector(4, 0.25));  // The failure is not left for the next call.
}

}  // namespace
}  // namespace ranvier::test::cuda_test
