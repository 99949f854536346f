// What is particular to the GPU. The operators' own tests reach it through `for_each_result`.

#include <cuda_runtime_api.h>

#include <atomic>
#include <chrono>
#include <cmath>
#include <numbers>
#include <numeric>
#include <thread>

#include "core/message.h"
#include "support/activations.h"
#include "support/gpu.h"
#include "support/gpu_memory.h"
#include "support/samples.h"

namespace ranvier::test::cuda_test {
namespace {

constexpr DataType float32 = DataType::float32;
constexpr DataType float16 = DataType::float16;
constexpr DataType bfloat16 = DataType::bfloat16;

struct Cuda : testing::Test {
  void SetUp() override {
    if (!tests_gpu()) GTEST_SKIP() << "no GPU is being tested, so no kernel can run";
  }

  Random random{1};
};

/// The error that an output may have, besides the rounding to its type.
struct Bound {
  double absolute = 1e-5;
  double relative = 1e-5;
};

/// Every output of the CPU's reference, on the same values in float32.
std::vector<std::vector<double>> reference_values(Case given) {
  for (Array& input : given.inputs) {
    if (size_of(input.desc().type()) == 2) input = input.converted({float32, input.shape()});
  }
  const Plan plan(given.problem(), "reference");
  const std::vector<Array> outputs(plan.problem().outputs.begin(), plan.problem().outputs.end());
  plan.run(given.views(), std::vector<View>(outputs.begin(), outputs.end()));
  std::vector<std::vector<double>> values(outputs.size());
  std::ranges::transform(outputs, values.begin(), &Array::values);
  return values;
}

/// The last of `bounds` also serves the outputs after it. `overwritten` lists, for the first
/// outputs, the inputs that they replace.
void expect_reference(const Case& given, const std::vector<Bound>& bounds = {Bound()},
                      const std::vector<int>& overwritten = {}) {
  SCOPED_TRACE(to_string(given.problem()));
  const auto expected = reference_values(given);
  for_each_gpu_plan(given.problem(), [&](const Plan& plan) {
    GpuCall call(given, plan);
    for (std::size_t o = 0; o < overwritten.size(); ++o)
      call.outputs[o] = call.inputs[overwritten[o]];
    const std::vector<Array> results = call.run();
    for (std::size_t o = 0; o < results.size(); ++o) {
      const Bound bound = bounds[std::min(o, bounds.size() - 1)];
      const DataType type = results[o].desc().type();
      const double* const exact = expected[o].data();
      const auto allowed = [&](std::size_t i) {
        return bound.absolute + bound.relative * std::abs(exact[i]) +
               rounding_error(type, exact[i]);
      };
      EXPECT_TRUE(are_close(results[o].values(), expected[o], allowed)) << "in output " << o;
    }
  });
}

void expect_same_bits(const std::vector<Array>& actual, const std::vector<Array>& expected) {
  for (std::size_t o = 0; o < expected.size(); ++o)
    EXPECT_TRUE(have_same_bits(actual[o], expected[o])) << "in output " << o;
}

Plan gpu_plan(const Case& given) { return Plan(on_gpu(given.problem())); }

// Rows: the launch changes with their length and their number.

/// A function of this type checks operators on one matrix of rows.
using RowCheck = void (*)(Random& random, const TensorDesc& rows);

Array parameters(Random& random, const TensorDesc& rows) {
  return random.array({random.pick({rows.type(), float32}), {rows.size(-1)}});
}

void check_norms(Random& random, const TensorDesc& rows) {
  const Array x = random.array(rows);
  const Array skip = random.array(rows);
  const Array weight = parameters(random, rows);
  const Array bias = random.array(weight.desc());
  const bool layer_first = random.chance(0.5);
  expect_reference(
      {layer_first ? Operator::layer_norm : Operator::rms_norm, LayerNormOptions{}, {x, weight}});
  const Case fused{layer_first ? Operator::rms_norm : Operator::layer_norm,
                   LayerNormOptions{.return_sum = true},
                   {x, weight, bias, skip}};
  const bool in_place = rows == TensorDesc(rows.type(), rows.shape()) && random.chance(0.5);
  expect_reference(fused, {Bound(), {0, 0x1p-23}},
                   in_place ? std::vector{0, 3} : std::vector<int>());
}

void check_gradients(Random& random, const TensorDesc& rows) {
  const auto maybe = [&] { return random.chance(0.5) ? random.array(rows) : Array(); };
  const Array weight = random.chance(0.8) ? parameters(random, rows) : Array();
  // A gradient's error scales with 1 / deviation, which this eps bounds for the shortest rows.
  const NormBackwardOptions options{.eps = 0.25, .parameter_gradients = random.chance(0.8)};
  expect_reference({random.pick({Operator::layer_norm_backward, Operator::rms_norm_backward}),
                    options,
                    {random.array(rows), random.array(rows), weight, maybe(), maybe()}},
                   {Bound(), {.absolute = 1e-5 * std::sqrt(rows.size(0))}});
}

void check_softmax(Random& random, const TensorDesc& rows) {
  const Array x = random.array(rows);
  const bool in_place = rows == TensorDesc(rows.type(), rows.shape()) && random.chance(0.5);
  expect_reference({Operator::softmax, SoftmaxOptions{}, {x}}, {{0, 5e-6}},
                   in_place ? std::vector{0} : std::vector<int>());
  expect_reference({Operator::log_softmax, SoftmaxOptions{}, {x}}, {{5e-6, 5e-6}});
}

struct RowOperators {
  const char* name;
  RowCheck check;
};

constexpr RowOperators row_operators[] = {
    {"norms", check_norms}, {"gradients", check_gradients}, {"softmax", check_softmax}};

class CudaRows : public Cuda,
                 public testing::WithParamInterface<std::tuple<RowOperators, DataType>> {
 protected:
  static DataType type() { return std::get<1>(GetParam()); }

  void check(const TensorDesc& rows) {
    if (!HasFailure()) std::get<0>(GetParam()).check(random, rows);
  }
};

INSTANTIATE_TEST_SUITE_P(, CudaRows,
                         testing::Combine(testing::ValuesIn(row_operators),
                                          testing::Values(float32, float16, bfloat16)),
                         [](const auto& each) {
                           return concatenate(std::get<0>(each.param).name, '_',
                                              std::get<1>(each.param));
                         });

TEST_P(CudaRows, Short) {
  std::vector<Index> lengths(70);
  std::iota(lengths.begin(), lengths.end(), 1);
  for (const Index length : some_of(lengths)) check({type(), {random.pick({1, 5, 37}), length}});
}

TEST_P(CudaRows, OfAWarpOrABlock) {
  for (const Index length :
       {127, 128, 129, 256, 264, 512, 768, 1000, 1024, 2048, 2049, 4096, 5120, 8191, 8192, 8193}) {
    check({type(), {random.pick({2, 5}), length}});
  }
}

TEST_P(CudaRows, Long) {
  for (const Index length : {16384, 16385, 32768, 50257, 65536, 65537, 300'000})
    check({type(), {2, length}});
}

TEST_P(CudaRows, SoManyThatABlockTakesSeveral) {
  for (const Dims& shape : some_of<Dims>({{70'001, 8}, {20'011, 33}, {2311, 264}, {301, 4104}}))
    check({type(), shape});
}

TEST_P(CudaRows, HundredsOfLongOnes) { check({type(), {case_count(270), 16'392}}); }

TEST_P(CudaRows, Strided) {
  for (const Index length : {24, 1000, 9000}) {
    for (const Dims& strides : {Dims{length + 8, 1}, Dims{length + 3, 1}, Dims{-length, 1},
                                Dims{2 * length, 2}, Dims{1, 3}}) {
      check({type(), {3, length}, strides});
    }
  }
}

TEST_F(Cuda, GradientsOfNoRowsAreZero) {
  for (const Operator op : {Operator::layer_norm_backward, Operator::rms_norm_backward}) {
    const Array none({0, 40}, {0});
    const Case given{op, NormBackwardOptions{}, {none, none, random.array({40})}};
    for_each_gpu_plan(given.problem(), [&](const Plan& plan) {
      const std::vector<Array> results = GpuCall(given, plan).run();
      for (const int o : {1, 2}) EXPECT_TRUE(are_equal(results[o].values(), std::vector(40, 0.0)));
    });
  }
}

TEST_F(Cuda, GroupNormInBothLayouts) {
  for (const DataType type : {float32, float16, bfloat16}) {
    for (const auto& [shape, groups] :
         {std::pair{Dims{3, 6, 5, 7}, 3}, std::pair{Dims{2, 64, 8, 8}, 32},
          std::pair{Dims{2, 20, 33, 31}, 2}, std::pair{Dims{1, 8, 129, 131}, 1}}) {
      const Array weight = random.array({random.pick({type, float32}), {shape[1]}});
      const Array bias = random.array(weight.desc());
      for (const auto& desc : {TensorDesc(type, shape), TensorDesc::channels_last(type, shape)}) {
        const GroupNormOptions options{
            .num_groups = groups, .activation = random.pick({Activation::none, Activation::silu})};
        expect_reference({Operator::group_norm, options, {random.array(desc), weight, bias}});
      }
    }
  }
}

TEST_F(Cuda, NormsAtTheEndsOfTheRange) {
  for (const Index length : {4, 256, 4096, 70'000}) {
    // A quarter of the values are `size`, and the others its negative.
    const auto pattern = [&](double first, double others) {
      std::vector<double> values(length, others);
      for (Index i = 0; i < length; i += 4) values[i] = first;
      return values;
    };
    const double root = std::numbers::sqrt3;
    for (const double size : {3e38, 1e20, 1e-25}) {
      const Array x({1, 1, length}, pattern(size, -size));
      expect_values({Operator::layer_norm, LayerNormOptions{.eps = 0}, {x}},
                    pattern(root, -1 / root), 1e-5);
      expect_values({Operator::group_norm, GroupNormOptions{.eps = 0}, {x}},
                    pattern(root, -1 / root), 1e-5);
      expect_values({Operator::rms_norm, LayerNormOptions{.eps = 0}, {x}}, pattern(1, -1), 1e-5);
    }
  }
}

TEST_F(Cuda, AnUnusualRowLeavesTheOthersAlone) {
  for (const Index length : {16, 300, 4096, 40'000}) {
    const Array x = random.array({7, length});
    for (Index i = 0; i < length; ++i) x.set({1, i}, x.get({1, i}) + 1e6);
    x.set({3, 0}, 1e30);
    x.set({4, 0}, 1e4);
    x.set({5, length - 1}, NAN);
    expect_reference({Operator::layer_norm, LayerNormOptions{}, {x}});
    expect_reference({Operator::rms_norm, LayerNormOptions{}, {x}});
    expect_reference({Operator::softmax, SoftmaxOptions{}, {x}}, {{0, 5e-6}});
  }
}

TEST_F(Cuda, SoftmaxOfARowThatIsMostlyMasked) {
  for (const Index length : {64, 4096, 70'000}) {
    const Array x({3, length}, {-HUGE_VAL});
    x.set({0, length - 1}, 2);
    x.set({1, 0}, -1e30);
    for (const Operator op : {Operator::softmax, Operator::log_softmax})
      expect_reference({op, SoftmaxOptions{}, {x}}, {{0, 0}});
  }
}

// The other operators.

TEST_F(Cuda, ActivationsMeetTheirBounds) {
  const std::vector<float> x = activation_arguments();
  const Array input({std::ssize(x)}, {x.begin(), x.end()});
  for (const ActivationFn& function : every_activation()) {
    const Case given{Operator::elementwise, ElementwiseOptions{.activation = function}, {input}};
    for_each_gpu_plan(given.problem(), [&](const Plan& plan) {
      const std::vector<double> y = GpuCall(given, plan).run()[0].values();
      EXPECT_TRUE(meet_their_bounds(function, x, std::vector<float>(y.begin(), y.end())));
    });
  }
}

TEST_F(Cuda, EveryOperatorOnElementsOrAlongAxes) {
  const auto each_of = [](Operator first, Operator last, const auto& visit) {
    for (int op = static_cast<int>(first); op <= static_cast<int>(last); ++op)
      visit(static_cast<Operator>(op));
  };
  for (const DataType type : {float32, float16, bfloat16}) {
    const auto near_one = [&](const Dims& shape) {
      return random.array(shape).converted({type, shape}, [](double x) { return 1 + x / 16; });
    };
    const Array x = near_one({5, 33, 24});
    each_of(Operator::add, Operator::logical_xor, [&](Operator op) {
      expect_reference({op, MapOptions{}, {x, near_one(x.shape())}}, {{0, 1e-6}});
      expect_reference({op, MapOptions{}, {x, near_one({33, 1})}}, {{0, 1e-6}});
    });
    expect_reference({Operator::prelu, MapOptions{}, {random.array(x.desc()), near_one({33})}});
    const Array condition = random.array({DataType::boolean, {33, 24}});
    expect_reference({Operator::where, MapOptions{}, {condition, x, near_one({24})}}, {{0, 0}});
    expect_reference({Operator::scaled_sum, ScaledSumOptions{{2, -3}}, {x, near_one(x.shape())}});
    each_of(Operator::sum, Operator::all, [&](Operator op) {
      const bool indices = op == Operator::amin || op == Operator::amax;
      for (const Index dim : {0, 1, 2})
        expect_reference({op, ReduceOptions{.dim = dim, .return_indices = indices}, {x}});
    });
    for (int rank = 1; rank <= 3; ++rank) {
      Dims shape{2, 8};
      for (int axis = 0; axis < rank; ++axis) shape.push_back(9 + axis);
      for (const std::string_view kind : {"max", "avg"}) {
        const bool indices = kind == "max";
        const std::string sliding = concatenate(kind, "_pool", rank, 'd');
        for (const auto& desc : {TensorDesc(type, shape), TensorDesc::channels_last(type, shape)}) {
          const PoolOptions options{.kernel_size = 3,
                                    .stride = 2,
                                    .padding = 1,
                                    .ceil_mode = true,
                                    .return_indices = indices};
          expect_reference({parse<Operator>(sliding, "op"), options, {random.array(desc)}});
          expect_reference({parse<Operator>("adaptive_" + sliding, "op"),
                            AdaptivePoolOptions{.output_size = 4, .return_indices = indices},
                            {random.array(desc)}});
        }
      }
    }
  }
}

// The libraries' own relu need not keep a NaN.
TEST_F(Cuda, FusedReluKeepsNan) {
  for (const DataType type : {float32, float16, bfloat16}) {
    const Array bias = random.array({type, {64}});
    const Array rows = random.array({type, {32, 64}});
    const Array image = random.array(TensorDesc::channels_last(type, {2, 32, 8, 8}));
    rows.set({3, 5}, NAN);
    image.set({1, 2, 3, 4}, NAN);
    const Array filters = random.array(TensorDesc::channels_last(type, {64, 32, 3, 3}));
    // The bound is 1e-5 of a sum of absolute products, and each product is about 1.
    expect_reference({Operator::linear,
                      MatmulOptions{.activation = Activation::relu},
                      {rows, random.array({type, {64, 64}}), bias}},
                     {{64e-5, 0}});
    expect_reference({Operator::conv2d,
                      ConvOptions{.padding = 1, .activation = Activation::relu},
                      {image, filters, bias}},
                     {{288e-5, 0}});
  }
}

TEST_F(Cuda, Tf32OnlyWhenAsked) {
  // Every partial sum is exact in float32, and TF32 rounds the input to 1.
  constexpr double value = 1 + 0x1p-14;
  const auto image = [](const Dims& shape, double each) {
    return Array(shape, {each}).converted(TensorDesc::channels_last(float32, shape));
  };
  const auto product = [&](Precision precision) {
    return Case{Operator::linear,
                MatmulOptions{.precision = precision},
                {Array({256, 256}, {value}), Array({256, 256}, {0x1p-8})}};
  };
  const auto convolution = [&](Precision precision) {
    return Case{Operator::conv2d,
                ConvOptions{.precision = precision},
                {image({2, 64, 17, 17}, value), image({64, 64, 2, 2}, 0x1p-8)}};
  };
  const auto expect_all = [](const Case& given, double expected, double tolerance = 0) {
    SCOPED_TRACE(to_string(given.problem()));
    const std::vector<double> actual = GpuCall(given, gpu_plan(given)).run()[0].values();
    EXPECT_TRUE(are_close(actual, std::vector(actual.size(), expected),
                          [&](std::size_t) { return tolerance; }));
  };
  expect_all(product(Precision::tf32), 1);
  expect_all(product(Precision::full), value);
  expect_all(convolution(Precision::tf32), value, 0x1p-14);  // cuDNN may find it no faster.
  expect_all(convolution(Precision::full), value);
}

TEST_F(Cuda, TheCommonChecksReachEachCandidate) {
  const auto names = [](const Case& given) {
    std::vector<std::string> all;
    for_each_result(given, [&](const Array&, std::string_view candidate) {
      if (candidate.starts_with("cuda_")) all.emplace_back(candidate);
    });
    return all;
  };
  const Array x = random.array({8, 8});
  EXPECT_EQ(names({Operator::softmax, SoftmaxOptions{}, {x}}),
            (std::vector<std::string>{"cuda_rows", "cuda_folded"}));
  EXPECT_GE(names({Operator::linear, MatmulOptions{}, {x, x}}).size(), 2U);  // One is a layer.
}

// How work is queued.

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

// Limits and errors.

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
