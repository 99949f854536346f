// The traps of Arm Compute Library. Each operator's own tests also run its candidates.

#include <arm_compute/runtime/Scheduler.h>
#include <arm_compute/runtime/SingleThreadScheduler.h>
#include <gtest/gtest.h>

#include <atomic>
#include <cmath>
#include <filesystem>

#include "backends/acl/free_list.h"
#include "support/check.h"
#include "support/pools.h"
#include "support/process.h"

namespace ranvier::test::acl_test {
namespace {

namespace acl = backends::acl;
namespace arm = arm_compute;

constexpr double nan = std::numeric_limits<double>::quiet_NaN();
constexpr double infinity = std::numeric_limits<double>::infinity();

struct Named {
  std::string_view candidate;
  Case given;
};

/// One problem for each candidate, each worth several threads.
std::vector<Named> one_of_each() {
  Random random(1);
  const Array image = random.channels_last({1, 20, 13, 15});
  const Array wide = random.channels_last({1, 36, 41, 43});
  const Case conv{Operator::conv2d,
                  ConvOptions{.padding = 1, .activation = Activation::relu},
                  {image, random.array({30, 20, 3, 3}), random.array({30})}};
  return {
      {"acl_gemm", conv},
      {"acl_winograd", conv},
      {"acl_depthwise",
       {Operator::conv2d, ConvOptions{.groups = 36}, {wide, random.array({36, 1, 3, 3})}}},
      {"acl",
       {Operator::linear, MatmulOptions{}, {random.array({40, 200}), random.array({70, 200})}}},
      {"acl", {Operator::max_pool2d, PoolOptions{.kernel_size = 3, .stride = 1}, {wide}}},
      {"acl", {Operator::elementwise, ElementwiseOptions{.activation = Activation::relu}, {wide}}}};
}

/// The values are about 10, and a mistake is as large.
testing::AssertionResult agree(const Array& actual, const std::vector<double>& expected) {
  return are_close(actual.values(), expected, [](std::size_t) { return 1e-3; });
}

TEST(Acl, EachRunUsesTheWeightsThatItIsGiven) {
  const Array ones({1, 8, 3, 3}, {1});
  const std::vector<Named> cases{
      {"acl_gemm", {Operator::conv2d, ConvOptions{}, {ones, ones.clone()}}},
      {"acl_winograd", {Operator::conv2d, ConvOptions{}, {Array({1, 8, 5, 5}, {1}), ones.clone()}}},
      {"acl_depthwise",
       {Operator::conv2d, ConvOptions{.groups = 8}, {ones, Array({8, 1, 3, 3}, {1})}}},
      {"acl", {Operator::linear, MatmulOptions{}, {Array({1, 72}, {1}), Array({5, 72}, {1})}}},
      {"acl", {Operator::matmul, MatmulOptions{}, {Array({9, 72}, {1}), Array({72, 40}, {1})}}}};
  for (const auto& [candidate, given] : cases) {
    for (const bool constant : {false, true}) {
      const Plan plan(given.problem(constant), candidate);
      const Buffer packed(plan.packed_bytes());
      for (const double weight : {1, 2, 2, 3}) {
        const Array& weights = given.inputs[1];
        weights.assign(std::vector(weights.desc().element_count(), weight));
        plan.pack(weights, packed);
        const Array output(plan.problem().outputs[0]);
        plan.run(given.views(), {output}, {.packed = packed});
        EXPECT_EQ(output.values().back(), weight * (candidate == "acl_depthwise" ? 9 : 72))
            << candidate << (constant ? ", constant" : "");
      }
    }
  }
}

TEST(Acl, LayersOfOneShapeKeepTheirOwnWeights) {
  const SavedSettings saved;
  set_backend(Backend::acl);
  const Array input({1, 4, 3, 3}, {1});
  const Conv2d first(Array({1, 4, 3, 3}, {1}), {});
  const Conv2d second(Array({1, 4, 3, 3}, {2}), {});
  EXPECT_EQ(first.plan(input.desc(), {}).candidate(), "acl_gemm");
  for (int turn = 0; turn < 3; ++turn) {
    EXPECT_EQ(first.apply(input).values()[0], 36);
    EXPECT_EQ(second.apply(input).values()[0], 72);
  }
}

TEST(Acl, OperatorsAreKeptOnlyWhileTheirPlanAndWeightsLast) {
  const Case given = one_of_each()[0].given;
  const std::size_t before = acl::idle_bytes();
  const Plan raw(given.problem(), "acl_gemm");
  given.run(raw);
  EXPECT_EQ(acl::idle_bytes(), before);
  {
    const Plan plan(given.problem(true), "acl_gemm");
    const Buffer packed = packed_weights(plan, given.views());
    const auto run = [&] { plan.apply(given.views(), {.packed = packed}); };
    EXPECT_EQ(acl::idle_bytes(), before);
    run();
    const std::size_t held = acl::idle_bytes();
    EXPECT_GT(held, before);
    run();
    EXPECT_EQ(acl::idle_bytes(), held);
  }
  EXPECT_EQ(acl::idle_bytes(), before);
}

TEST(Acl, TheFreeListIsBounded) {
  const std::uint64_t plan = acl::new_stamp();
  for (std::uint64_t weights = 0; weights < 8; ++weights) {
    acl::Functions functions;
    functions[{}].ports.second.description.init(arm::TensorShape(acl::free_list_bytes / 4), 1,
                                                arm::DataType::U8);
    acl::give_back({plan, weights}, std::move(functions));
    EXPECT_LE(acl::idle_bytes(), acl::free_list_bytes);
  }
  EXPECT_TRUE(acl::borrow({plan, 0}).empty());
  EXPECT_FALSE(acl::borrow({plan, 7}).empty());
  acl::forget_plan(plan);
}

TEST(Acl, ThreadsPlanAndRunAtOnce) {
  for (const auto& [candidate, given] : one_of_each()) {
    SCOPED_TRACE(candidate);
    const std::vector<double> expected = given.run().values();
    const Plan shared(given.problem(given.has_weights()), candidate);
    const Buffer packed = packed_weights(shared, given.views());
    on_new_threads(3, [&](int) {
      EXPECT_TRUE(agree(given.run(candidate), expected));
      for (int turn = 0; turn < 2; ++turn) {
        const Array output(shared.problem().outputs[0]);
        shared.run(given.views(), {output}, {.packed = packed});
        EXPECT_TRUE(agree(output, expected));
      }
    });
  }
}

Index thread_count() {
  return std::ranges::distance(std::filesystem::directory_iterator("/proc/self/task"));
}

TEST(Acl, ItsWorkRunsOnOurPoolAndItStartsNoThreads) {
  const Index threads = thread_count();
  HostPool pool(3, in_reverse);
  for (const auto& [candidate, given] : one_of_each()) {
    SCOPED_TRACE(to_string(given.problem()));
    const Plan plan(given.problem(), candidate);
    const Array result = given.run(plan, {.pool = &pool});
    EXPECT_GT(pool.take_most_tasks(), 1);
    EXPECT_TRUE(agree(result, given.run(Plan(given.problem()), {.pool = &pool}).values()));
    pool.take_most_tasks();
  }
  EXPECT_LE(thread_count(), threads);
}

class CountingScheduler final : public arm::IScheduler {
 public:
  void set_num_threads(unsigned /*count*/) override {}
  unsigned num_threads() const override { return 1; }
  void schedule(arm::ICPPKernel* kernel, const Hints& hints) override {
    ++calls;
    serial_.schedule(kernel, hints);
  }
  void schedule_op(arm::ICPPKernel* kernel, const Hints& hints, const arm::Window& window,
                   arm::ITensorPack& tensors) override {
    ++calls;
    serial_.schedule_op(kernel, hints, window, tensors);
  }

  int calls = 0;

 protected:
  void run_workloads(std::vector<Workload>& workloads) override {
    serial_.run_tagged_workloads(workloads, nullptr);
  }

 private:
  arm::SingleThreadScheduler serial_;
};

// A scheduler is set for good, so this runs in a child.
TEST(Acl, AHostsSchedulerStaysAndRunsTheWork) {
  const SavedSettings saved;
  set_num_threads(1);
  for (const bool used_before : {false, true}) {
    EXPECT_TRUE(passes_in_child([&] {
      const auto [candidate, given] = one_of_each()[0];
      const Plan plan = [&] {
        if (!used_before) return Plan(given.problem());
        const Plan early(given.problem(), candidate);
        given.run(early);
        return early;
      }();
      const auto host = std::make_shared<CountingScheduler>();
      arm::Scheduler::set(host);
      const Array result = used_before ? given.run(plan) : given.run(candidate);
      EXPECT_TRUE(agree(result, given.run().values()));
      EXPECT_EQ(&arm::Scheduler::get(), host.get());
      EXPECT_GT(host->calls, 0);
    }));
  }
}

TEST(Acl, AHostThatUsesTheBuiltInSchedulerKeepsItsThreads) {
  arm::Scheduler::get().set_num_threads(3);
  const auto [candidate, given] = one_of_each()[0];
  given.run(candidate);
  EXPECT_EQ(arm::Scheduler::get().num_threads(), 3);
  std::atomic<int> ran = 0;
  std::vector<arm::IScheduler::Workload> workloads(3, [&](const arm::ThreadInfo&) { ++ran; });
  arm::Scheduler::get().run_tagged_workloads(workloads, nullptr);
  EXPECT_EQ(ran, 3);
}

TEST(Acl, ItRunsOnlyWhenAskedForAndOursTakeWhatItRefuses) {
  const SavedSettings saved;
  const Case gelu{
      Operator::elementwise, ElementwiseOptions{.activation = Activation::gelu}, {Array({5}, {1})}};
  for (const Backend each : {Backend::automatic, Backend::acl}) {
    set_backend(each);
    for (const Named& named : one_of_each())
      EXPECT_EQ(Plan(named.given.problem()).candidate().starts_with("acl"), each == Backend::acl);
    EXPECT_EQ(Plan(gelu.problem()).candidate(), "blocked");
  }
}

TEST(Acl, RefusalsGiveTheirReasons) {
  const Array image({1, 8, 14, 14}, {1});
  const auto refuses = [](const Case& given, std::string_view candidate, std::string_view words) {
    EXPECT_TRUE(fails_with([&] { given.run(candidate); }, {"refuses", words}));
  };
  const auto pool = [&](Operator op, const Options& options, std::string_view words) {
    refuses({op, options, {image}}, "acl", words);
  };
  pool(Operator::avg_pool2d, PoolOptions{.kernel_size = 3, .ceil_mode = true}, "ceil mode");
  pool(Operator::avg_pool2d, PoolOptions{.kernel_size = 3, .divisor_override = 2}, "divisor");
  pool(Operator::avg_pool2d, PoolOptions{.kernel_size = 14}, "one float32 chain");
  pool(Operator::max_pool2d, PoolOptions{.kernel_size = 3, .dilation = 2}, "dilation");
  pool(Operator::max_pool2d, PoolOptions{.kernel_size = 3, .return_indices = true}, "indices");
  pool(Operator::adaptive_max_pool2d, AdaptivePoolOptions{.output_size = 3}, "one size");
  pool(Operator::max_pool3d, PoolOptions{.kernel_size = 2}, "two spatial dimensions");
  pool(Operator::elementwise, ElementwiseOptions{.activation = Activation::mish}, "lacks");
  pool(Operator::elementwise, ElementwiseOptions{.activation = Activation::tanh}, "accurate");
  const auto conv = [&](const ConvOptions& options, const Dims& weights) {
    return Case{Operator::conv2d, options, {image, Array(weights, {1})}};
  };
  refuses(conv({}, {1, 8, 13, 13}), "acl_gemm", "one float32 chain");
  refuses(conv({.padding = 3}, {1, 8, 3, 3}), "acl_gemm", "only padding");
  refuses(conv({.epilogue = {Step::quantize({DataType::uint8, 0.5F})}}, {1, 8, 3, 3}), "acl_gemm",
          "quantized steps");
  refuses(conv({}, {1, 8, 3, 3}), "acl_depthwise", "not depthwise");
  refuses(conv({.stride = 2}, {1, 8, 3, 3}), "acl_winograd", "stride");
}

TEST(Acl, NanSurvivesAMaximumAndAClamp) {
  for (const Index channels : {1, 4, 19}) {
    const Array image = Random(1).channels_last({2, channels, 5, 6});
    image.set({1, channels - 1, 4, 5}, nan);
    image.set({0, 0, 2, 1}, nan);
    for (const Case& given :
         {Case{Operator::max_pool2d, PoolOptions{.kernel_size = 3, .stride = 1}, {image}},
          Case{Operator::max_pool2d, PoolOptions{.kernel_size = 2, .padding = 1}, {image}},
          Case{Operator::elementwise, ElementwiseOptions{.activation = Activation::relu}, {image}},
          Case{Operator::elementwise,
               ElementwiseOptions{.activation = {Activation::clip, -1, 0.5}},
               {image}}}) {
      EXPECT_TRUE(are_equal(given.run("acl").values(), given.run("reference").values()));
    }
  }
}

TEST(Acl, DeepSumsMeetTheContract) {
  const double expected = 4608 * double{0.1F};
  const Case conv{
      Operator::conv2d, ConvOptions{}, {Array({1, 512, 5, 5}, {0.1}), Array({2, 512, 3, 3}, {1})}};
  const Case matmul{
      Operator::matmul, MatmulOptions{}, {Array({2, 4608}, {0.1}), Array({4608, 2}, {1})}};
  for (const auto& [candidate, given] :
       {Named{"acl_gemm", conv}, Named{"acl_winograd", conv}, Named{"acl", matmul}}) {
    EXPECT_NEAR(given.run(candidate).values()[0], expected, 1e-5 * expected) << candidate;
  }
}

TEST(Acl, WinogradIsAccurateAndKeepsAnOutlierToItself) {
  Random random(1);
  const Case given{Operator::conv2d,
                   ConvOptions{.padding = 1},
                   {random.channels_last({1, 64, 12, 12}), random.array({8, 64, 3, 3})}};
  for (const double pixel : {1.0, 1e8, infinity, nan}) {
    given.inputs[0].set({0, 3, 5, 6}, pixel);
    const std::vector<double> expected = given.run("reference").values();
    // The largest ordinary output is over 60.
    EXPECT_TRUE(are_close(given.run("acl_winograd").values(), expected, [&](std::size_t i) {
      return 1e-5 * std::max(std::abs(expected[i]), 60.0);
    })) << pixel;
  }
}

TEST(Acl, TheActivationsThatItTakesMeetTheContract) {
  std::vector<double> values{-infinity, infinity, 0, -0.0, 1e-40, -1e-40, 3e38, -3e38};
  for (int step = -12000; step <= 12000; ++step) values.push_back(step / 109.0);
  values.insert(values.end(), {infinity, -infinity});  // The last few have a loop of their own.
  const Array input({std::ssize(values)}, values);
  for (const ActivationFn& function : std::initializer_list<ActivationFn>{Activation::relu,
                                                                          Activation::leaky_relu,
                                                                          {Activation::clip, -1, 2},
                                                                          {Activation::clip, 2, -1},
                                                                          Activation::abs,
                                                                          Activation::square,
                                                                          Activation::sqrt,
                                                                          Activation::sigmoid}) {
    const Case given{Operator::elementwise, ElementwiseOptions{.activation = function}, {input}};
    const std::vector<double> expected = given.run("reference").values();
    EXPECT_TRUE(are_close(given.run("acl").values(), expected, [&](std::size_t i) {
      return std::max(std::ldexp(4.0, std::ilogb(std::abs(expected[i]) + 0x1p-126) - 23),
                      std::abs(expected[i]) < 0x1p-126 ? 0x1p-126 : 0);
    })) << name(function.kind);
  }
}

TEST(Acl, LargeProblemsAreCutIntoBoxes) {
  Random random(1);
  const Array image = random.channels_last({2, 5, 171, 160});
  const std::vector<Named> cases{
      {"acl_gemm",
       {Operator::conv2d,
        ConvOptions{.stride = 2, .padding = 1},
        {image, random.array({3, 5, 3, 3})}}},
      {"acl_depthwise",
       {Operator::conv2d,
        ConvOptions{.stride = 2, .padding = 1, .groups = 5},
        {image, random.array({5, 1, 3, 3})}}},
      {"acl",
       {Operator::avg_pool2d, PoolOptions{.kernel_size = 3, .stride = 2, .padding = 1}, {image}}},
      {"acl",
       {Operator::matmul, MatmulOptions{}, {random.array({330, 3}), random.array({3, 850})}}}};
  for (const auto& [candidate, given] : cases) {
    const Plan plan(given.problem(given.has_weights()), candidate);
    EXPECT_TRUE(agree(given.run(plan), given.run().values())) << to_string(given.problem());
  }
}

}  // namespace
}  // namespace ranvier::test::acl_test
