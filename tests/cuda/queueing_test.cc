// How work is queued.

#include <cuda_runtime_api.h>
#include <atomic>
#include <chrono>
#include <thread>

#include "cuda/fixture.h"

namespace ranvier::test::cuda_test {
namespace {

/// One case for each way in which the back end's own kernels are launched.
std::vector<Case> kernel_cases(Random& random) {
  std::vector<Case> cases;
  for (const TensorDesc& rows : {TensorDesc(float32, {50, 64}), TensorDesc(float16, {9, 4096}),
                                 TensorDesc(bfloat16, {2, 70'000})}) {
    const Array x = random.array(rows);
    const Array other = random.array(rows);
    const Array weight = random.array({rows.type(), {rows.size(1)}});
    cases.push_back(
        {Operator::layer_norm, LayerNormOptions{.return_sum = true}, {x, weight, weight, other}});
    cases.push_back({Operator::layer_norm_backward, NormBackwardOptions{}, {other, x, weight}});
    cases.push_back({Operator::softmax, SoftmaxOptions{}, {x}});
    cases.push_back({Operator::log_softmax, SoftmaxOptions{0}, {x}});
    cases.push_back({Operator::sum, ReduceOptions{}, {x}});
    cases.push_back({Operator::mean, ReduceOptions{.dim = 0}, {x}});
    cases.push_back({Operator::mul, MapOptions{.activation = Activation::gelu}, {x, weight}});
  }
  const Dims shape{2, 16, 24, 24};
  for (const Array& image : {random.array(shape), random.channels_last(shape)}) {
    cases.push_back({Operator::group_norm, GroupNormOptions{.num_groups = 4}, {image}});
    cases.push_back({Operator::avg_pool2d, PoolOptions{.kernel_size = 3}, {image}});
    cases.push_back({Operator::adaptive_avg_pool2d, AdaptivePoolOptions{}, {image}});
  }
  return cases;
}

std::vector<Case> product_cases(Random& random) {
  const auto half = [&](const Dims& shape) { return random.array({float16, shape}); };
  return {{Operator::linear,
           MatmulOptions{.activation = Activation::relu},
           {half({48, 256}), half({64, 256}), half({64})}},
          {Operator::matmul,
           MatmulOptions{.epilogue = {Step::mul()}},
           {random.array({3, 17, 900}), random.array({900, 21}), {}, random.array({21})}}};
}

std::vector<Case> convolution_cases(Random& random) {
  return {
      {Operator::conv2d,
       ConvOptions{.padding = 1, .activation = Activation::silu},
       {random.channels_last({2, 16, 12, 12}), random.array({32, 16, 3, 3}), random.array({32})}},
      {Operator::conv_transpose2d,
       ConvTransposeOptions{.stride = 2},
       {random.array({2, 8, 9, 9}), random.array({8, 6, 4, 4})}}};
}

using Cases = std::vector<Case> (*)(Random& random);

struct Family {
  const char* name;
  Cases cases;
};

constexpr Family families[] = {
    {"kernels", kernel_cases}, {"products", product_cases}, {"convolutions", convolution_cases}};

class CudaFamily : public Cuda, public testing::WithParamInterface<Family> {
 protected:
  std::vector<Case> draw() { return GetParam().cases(random); }
};
using CudaGraph = CudaFamily;
using CudaStream = CudaFamily;

constexpr auto family_name = [](const auto& each) { return each.param.name; };
INSTANTIATE_TEST_SUITE_P(, CudaFamily, testing::ValuesIn(families), family_name);
INSTANTIATE_TEST_SUITE_P(, CudaGraph, testing::ValuesIn(families), family_name);
INSTANTIATE_TEST_SUITE_P(, CudaStream, testing::ValuesIn(families), family_name);

/// A stream that does not wait for the default one, so that stray work there is out of order.
std::shared_ptr<CUstream_st> new_stream() {
  Stream stream = nullptr;
  EXPECT_EQ(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), cudaSuccess);
  return {stream, cudaStreamDestroy};
}

std::vector<Array> plain_results(const Case& given) {
  return GpuCall(given, gpu_plan(given), 0).run();
}

TEST_F(Cuda, AlignmentDoesNotChangeTheBits) {
  for (const Case& given : kernel_cases(random)) {
    SCOPED_TRACE(to_string(given.problem()));
    for_each_gpu_plan(given.problem(), [&](const Plan& plan) {
      const GpuCall aligned(given, plan, 0);
      const std::vector<Array> expected = aligned.run();
      expect_same_bits(GpuCall(given, plan, 1).run(), expected);
      // One tensor at a time, since each must have its own pointer checked.
      for (std::size_t i = 0; i < given.inputs.size(); ++i) {
        GpuCall call(given, plan, 0);
        call.inputs[i] = GpuArray(given.inputs[i], 2);
        expect_same_bits(call.run(), expected);
      }
      for (std::size_t o = 0; o < expected.size(); ++o) {
        GpuCall call(given, plan, 0);
        call.outputs[o] = GpuArray(Array(expected[o].desc()), 3);
        expect_same_bits(call.run(), expected);
      }
    });
  }
}

TEST_P(CudaFamily, TwoRunsGiveTheSameBits) {
  for (const Case& given : draw()) {
    SCOPED_TRACE(to_string(given.problem()));
    for_each_gpu_plan(given.problem(), [&](const Plan& plan) {
      const GpuCall call(given, plan);
      const std::vector<Array> first = call.run();
      expect_same_bits(call.run(), first);  // Its scratch memory is now used.
    });
  }
}

TEST_P(CudaFamily, SeveralThreadsAtOnce) {
  const std::vector<Case> cases = draw();
  std::vector<std::vector<Array>> expected(cases.size());
  std::ranges::transform(cases, expected.begin(), plain_results);
  const auto work = [&] {
    const auto stream = new_stream();
    std::vector<GpuCall> calls;
    calls.reserve(cases.size());
    for (const Case& given : cases) calls.emplace_back(given, gpu_plan(given), 0);
    for (int round = 0; round < 5; ++round) {
      for (const GpuCall& call : calls) {
        const Problem& problem = call.plan.problem();
        run(problem.op, problem.options, call.input_views(), call.output_views(),
            {.stream = stream.get()});
      }
    }
    for (std::size_t i = 0; i < calls.size(); ++i) {
      SCOPED_TRACE(to_string(cases[i].problem()));
      expect_same_bits(calls[i].results(), expected[i]);
    }
  };
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads) thread = std::jthread([&] { EXPECT_NO_THROW(work()); });
}

/// Captures `queue`, in the mode in which any thread's synchronization or allocation spoils it.
std::shared_ptr<CUgraph_st> capture(Stream stream, const std::function<void()>& queue) {
  cudaGraph_t graph = nullptr;
  EXPECT_EQ(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal), cudaSuccess);
  EXPECT_NO_THROW(queue());
  EXPECT_EQ(cudaStreamEndCapture(stream, &graph), cudaSuccess);
  return {graph, cudaGraphDestroy};
}

void expect_only_plain_nodes(cudaGraph_t graph) {
  std::size_t count = 0;
  ASSERT_EQ(cudaGraphGetNodes(graph, nullptr, &count), cudaSuccess);
  ASSERT_GT(count, 0U);
  std::vector<cudaGraphNode_t> nodes(count);
  ASSERT_EQ(cudaGraphGetNodes(graph, nodes.data(), &count), cudaSuccess);
  for (cudaGraphNode_t node : nodes) {
    cudaGraphNodeType type{};
    ASSERT_EQ(cudaGraphNodeGetType(node, &type), cudaSuccess);
    EXPECT_TRUE(type == cudaGraphNodeTypeKernel || type == cudaGraphNodeTypeMemset ||
                type == cudaGraphNodeTypeMemcpy)
        << "a node has the type " << type;
  }
}

/// Replays `graph`, which works on `inputs` and `outputs`, on the data of each case in turn.
void expect_replays(cudaGraph_t graph, Stream stream, const std::vector<GpuArray>& inputs,
                    const GpuArray& output, const std::vector<Case>& cases) {
  cudaGraphExec_t replay = nullptr;
  ASSERT_EQ(cudaGraphInstantiate(&replay, graph, 0), cudaSuccess);
  const std::shared_ptr<CUgraphExec_st> owner(replay, cudaGraphExecDestroy);
  for (const Case& given : cases) {
    for (std::size_t i = 0; i < inputs.size(); ++i) inputs[i].assign(given.inputs[i]);
    ASSERT_EQ(cudaGraphLaunch(replay, stream), cudaSuccess);
    const Array result = output.to_host();
    EXPECT_TRUE(have_same_bits(result, plain_results(given)[0]));
  }
}

// In a process of their own, these two capture the first call of all.

TEST_P(CudaGraph, APlanWithScratchOnlyLaunches) {
  const std::vector<Case> first = draw();
  const std::vector<Case> second = draw();
  const auto stream = new_stream();
  for (std::size_t i = 0; i < first.size(); ++i) {
    SCOPED_TRACE(to_string(first[i].problem()));
    const GpuCall call(first[i], gpu_plan(first[i]), 0);
    const auto graph = capture(stream.get(), [&] { call.queue(stream.get()); });
    ASSERT_NE(graph, nullptr);
    expect_only_plain_nodes(graph.get());
    expect_replays(graph.get(), stream.get(), call.inputs, call.outputs[0], {first[i], second[i]});
  }
}

TEST_P(CudaGraph, ACallIsPlannedWhileItIsCaptured) {
  const std::vector<Case> first = draw();
  const std::vector<Case> second = draw();
  const auto stream = new_stream();
  for (std::size_t i = 0; i < first.size(); ++i) {
    const Case& given = first[i];
    SCOPED_TRACE(to_string(given.problem()));
    const GpuCall call(given, Plan(given.problem()), 0);  // The CPU's plan, for its outputs alone.
    const auto graph = capture(stream.get(), [&] {
      run(given.op, given.options, call.input_views(), call.output_views(),
          {.stream = stream.get()});
    });
    ASSERT_NE(graph, nullptr);
    expect_replays(graph.get(), stream.get(), call.inputs, call.outputs[0], {given, second[i]});
  }
}

/// Holds a stream back until it is opened, or for long enough to show that it never will be.
class Gate {
 public:
  explicit Gate(Stream stream) : stream_(stream) {
    EXPECT_EQ(cudaLaunchHostFunc(stream, hold, this), cudaSuccess);
  }
  Gate(const Gate&) = delete;
  Gate& operator=(const Gate&) = delete;
  ~Gate() {
    open_ = true;
    EXPECT_EQ(cudaStreamSynchronize(stream_), cudaSuccess);
  }

  bool is_closed() const { return !open_; }

 private:
  static void hold(void* gate) {
    std::atomic<bool>& open = static_cast<Gate*>(gate)->open_;
    for (int waited = 0; waited < 5000 && !open; ++waited)
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    open = true;
  }

  Stream stream_;
  std::atomic<bool> open_ = false;
};

TEST_P(CudaStream, WorkWaitsForItsStreamAndTheCallDoesNot) {
  const auto stream = new_stream();
  for (const Case& given : draw()) {
    SCOPED_TRACE(to_string(given.problem()));
    // Loading a kernel may wait for the GPU, so that is done first.
    const GpuCall source(given, gpu_plan(given), 0);
    const std::vector<Array> expected = source.run();
    const GpuCall call(given, source.plan, 0);
    for (std::size_t i = 0; i < given.inputs.size(); ++i)
      call.inputs[i].assign(Array(given.inputs[i].desc()));
    {
      // The inputs are NaNs until the gate opens.
      const Gate gate(stream.get());
      for (std::size_t i = 0; i < given.inputs.size(); ++i) {
        const std::span<std::byte> from = source.inputs[i].bytes();
        if (from.empty()) continue;
        ASSERT_EQ(cudaMemcpyAsync(call.inputs[i].bytes().data(), from.data(), from.size(),
                                  cudaMemcpyDeviceToDevice, stream.get()),
                  cudaSuccess);
      }
      call.queue(stream.get());
      ASSERT_TRUE(gate.is_closed()) << "the call waited for the GPU";
      EXPECT_EQ(cudaStreamSynchronize(nullptr), cudaSuccess);
    }
    expect_same_bits(call.results(), expected);
  }
}

}  // namespace
}  // namespace ranvier::test::cuda_test
