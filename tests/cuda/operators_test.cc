// The operators that do not work on rows.

#include "core/message.h"
#include "cuda/fixture.h"
#include "support/activations.h"

namespace ranvier::test::cuda_test {
namespace {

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

}  // namespace
}  // namespace ranvier::test::cuda_test
