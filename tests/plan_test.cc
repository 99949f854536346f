// What plans and layers check, and what they report.

#include "support/process.h"
#include "support/samples.h"

namespace ranvier::test::plan_test {
namespace {

constexpr auto float32 = DataType::float32;

/// A plan that needs both packed weights and scratch memory. No test may write to its output.
struct Refusals : testing::Test {
  void TearDown() override { EXPECT_TRUE(have_same_bits(output, Array(output.desc()))); }

  testing::AssertionResult refuses(List<ConstView> inputs, List<View> outputs,
                                   std::string_view words) const {
    return fails_with([&] { plan.run(inputs, outputs, resources); }, {"conv2d: ", words});
  }

  Array x{{1, 16, 8, 8}, {1}};
  Array w{{16, 16, 3, 3}, {1}};
  Array output{TensorDesc(float32, {1, 16, 6, 6})};
  Plan plan{Case{Operator::conv2d, ConvOptions{.algorithm = Algorithm::winograd}, {x, w}}.problem(
      /*constant_weights=*/true)};
  Buffer packed = packed_weights(plan, {x, w});
  Resources resources{.packed = packed};
};

TEST_F(Refusals, ViewsThatDoNotMatchThePlan) {
  const Array other_layout(TensorDesc::channels_last(float32, x.shape()));
  EXPECT_TRUE(refuses({other_layout, w}, {output}, "input is float32(1, 16, 8, 8) strides"));
  EXPECT_TRUE(refuses({x, x}, {output}, "made for float32(16, 16, 3, 3)"));
  EXPECT_TRUE(refuses({x}, {output}, "weight is missing"));
  EXPECT_TRUE(refuses({x, w, Array({16}, {0})}, {output}, "bias is float32(16)"));
  EXPECT_TRUE(refuses({x, w, {}, x}, {output}, "there are 4 inputs"));
  EXPECT_TRUE(refuses({x, w}, {}, "0 outputs"));
  const View narrow(View(output).data, {DataType::bfloat16, output.shape()});
  EXPECT_TRUE(refuses({x, w}, {narrow}, "output is bfloat16"));
}

TEST_F(Refusals, MemoryThatCannotBeUsed) {
  EXPECT_TRUE(refuses({{nullptr, x.desc()}, w}, {output}, "input has a null data pointer"));
  EXPECT_TRUE(refuses({x, w}, {{nullptr, output.desc()}}, "output has a null data pointer"));
  EXPECT_TRUE(refuses({x, {w.bytes().data() + 2, w.desc()}}, {output}, "weight has data that is"));
  const Device gpu{.kind = Device::Kind::cuda};
  EXPECT_TRUE(refuses({{x.bytes().data(), x.desc(), gpu}, w}, {output}, "input is on cuda:0"));
}

TEST_F(Refusals, ASingleCallChecksMemoryAlsoWhenItsPlanIsCached) {
  conv2d(x, w);
  const ConstView null(nullptr, x.desc());
  const ConstView on_gpu(w.bytes().data(), w.desc(), Device::cuda());
  const ConstView bias(on_gpu.data, {DataType::float32, {w.shape()[0]}}, Device::cuda());
  EXPECT_TRUE(fails_with([&] { conv2d(null, w); }, {"conv2d", "input", "null"}));
  EXPECT_TRUE(fails_with([&] { conv2d(x, on_gpu); }, {"conv2d", "weight", "cuda:0"}));
  EXPECT_TRUE(fails_with([&] { const Conv2d layer(w, bias); }, {"conv2d", "bias", "cuda:0"}));
  const Conv2d layer(w);
  EXPECT_TRUE(fails_with([&] { layer(null, output); }, {"conv2d", "input", "null"}));
}

TEST_F(Refusals, ScratchThatIsTooSmallOrMisaligned) {
  const Buffer scratch(plan.scratch_bytes(1) + memory_alignment);
  resources.scratch = {scratch.data(), plan.scratch_bytes(1) - 1};
  EXPECT_TRUE(refuses({x, w}, {output}, "but needs " + std::to_string(plan.scratch_bytes(1))));
  resources.scratch = {scratch.data() + 4, plan.scratch_bytes(1)};
  EXPECT_TRUE(refuses({x, w}, {output}, "scratch is not aligned to 64 bytes"));
}

TEST_F(Refusals, PackedWeightsThatAreMissing) {
  resources.packed = {};
  EXPECT_TRUE(refuses({x, w}, {output}, "packed has 0 bytes"));
  EXPECT_TRUE(fails_with([&] { plan.pack(w, {packed.data(), 64}); }, {"packed has 64 bytes"}));
  EXPECT_TRUE(fails_with([&] { plan.pack(x, packed); }, {"conv2d", "weight is float32(1, 16"}));
}

TEST_F(Refusals, ProblemsThatMakeNoSense) {
  const auto planning = [&](const Case& given, std::string_view candidate = {}) {
    return [=] { const Plan made(given.problem(), candidate); };
  };
  const Operator conv = Operator::conv2d;
  EXPECT_TRUE(fails_with(planning({conv, PoolOptions{}, {x, w}}), {"conv2d", "options"}));
  EXPECT_TRUE(fails_with(planning({conv, ConvOptions{}, {x, w}}, "fft"), {"\"fft\"", "direct"}));
  EXPECT_TRUE(fails_with(planning({conv, ConvOptions{}, {x, w}}, "depthwise"),
                         {"\"depthwise\" refuses", "groups"}));
  EXPECT_TRUE(fails_with(planning({conv, ConvOptions{}, {x, w}, x}), {"output", "(1, 16, 6, 6)"}));
  EXPECT_TRUE(fails_with(planning({conv, ConvOptions{.epilogue = {Step::add()}}, {x, w}}),
                         {"2 inputs", "add and mul"}));
  const Epilogue longest(max_epilogue_steps, Step::apply(Activation::abs));
  EXPECT_TRUE(
      fails_with([&] { conv2d(x, w, {}, {.epilogue = longest, .activation = Activation::relu}); },
                 {"33 steps", "limit of 32"}));
  EXPECT_TRUE(fails_with([&] { conv2d(x, w, {}, {.epilogue = {Step::accumulate()}}); },
                         {"conv2d", "accumulate"}));
  EXPECT_TRUE(fails_with([&] { const Layer layer(Operator::reorder, ReorderOptions{}, w); },
                         {"reorder", "no weights"}));
}

TEST(Plan, AnOutputPastTheSizeLimitIsRefused) {
  const Index large = Index{1} << 40;
  const std::vector<TensorDesc> inputs = {{float32, {large, 1}}, {float32, {1, large}}};
  EXPECT_TRUE(fails_with([&] { const Plan plan({Operator::matmul, MatmulOptions{}, inputs}); },
                         {"matmul", "limit of 2^56"}));
}

TEST(Plan, PlansAndLayersRunIntoNewTensors) {
  const Case given = samples().front();
  const std::vector<ConstView> inputs = given.views();
  const auto as_array = [](const Tensor& tensor) {
    Array array(tensor.desc());
    reorder(tensor, array);
    return array;
  };
  EXPECT_TRUE(have_same_bits(as_array(Plan(given.problem()).apply(inputs)[0]), run_once(given)));

  const Layer layer(given.op, given.options, inputs[1], inputs[2]);
  const Array made = as_array(layer.apply(inputs[0], {inputs[3]}));
  const Array expected(made.desc());
  layer(inputs[0], expected, {inputs[3]});
  EXPECT_TRUE(have_same_bits(made, expected));
}

TEST(Plan, AnUncheckedRunGivesTheSameBits) {
  Random random(1);
  const auto check = [](const Case& given, const Plan& plan) {
    std::vector<const void*> inputs;
    for (const ConstView& input : given.views()) inputs.push_back(input.data);
    const Array output = given.fresh_output(plan.problem().outputs[0]);
    const Buffer packed = packed_weights(plan, given.views());
    if (packed.size() > 0) {
      EXPECT_TRUE(fails_with([&] { plan.run_unchecked(inputs, {View(output).data}); }, {"packed"}));
      plan.run_unchecked(inputs, {View(output).data}, {.packed = packed});
    } else {
      plan.run_unchecked(inputs, {View(output).data});
    }
    EXPECT_TRUE(have_same_bits(output, given.run(plan)));
  };
  for (const Index side : {4, 40, 200}) {
    const Case given{
        Operator::matmul, MatmulOptions{}, {random.array({side, 9}), random.array({9, side}), {}}};
    for_each_plan(given, [&](const Plan& plan) { check(given, plan); });
  }
}

std::string log_of(Verbosity verbosity) {
  const SavedSettings saved;
  set_cache_bytes(0);
  set_verbose(verbosity);
  testing::internal::CaptureStderr();
  conv2d(Array({1, 2, 5, 5}, {1}), Array({3, 2, 3, 3}, {1}), {}, {.stride = 2});
  return testing::internal::GetCapturedStderr();
}

TEST(Verbose, LogsRunsAndThenAlsoCandidates) {
  EXPECT_EQ(log_of(Verbosity::off), "");
  const std::string runs = log_of(Verbosity::runs);
  EXPECT_TRUE(runs.starts_with("ranvier: run conv2d {stride=2} float32(1, 2, 5, 5)")) << runs;
  EXPECT_NE(runs.find(" on " + std::string(name(isa())) + ", 1 thread | "), runs.npos) << runs;
  EXPECT_EQ(runs.find(" ms\n"), runs.size() - 4) << runs;
  const std::string plans = log_of(Verbosity::plans);
  for (const char* part : {"plan conv2d: direct expects ", "winograd_4 refuses: ", "run conv2d"}) {
    EXPECT_NE(plans.find(part), plans.npos) << plans;
  }
}

TEST(Settings, RefuseAThreadCountOutOfRange) {
  const int before = num_threads();
  EXPECT_TRUE(fails_with([] { set_num_threads(-1); }, {"set_num_threads", "-1"}));
  EXPECT_EQ(num_threads(), before);
}

}  // namespace
}  // namespace ranvier::test::plan_test
