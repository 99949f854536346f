// When memory or threads run out: an error, no leak, and the next call is right.

#include <pthread.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <fstream>
#include <new>
#include <optional>

#include "runtime/cpu_count.h"
#include "support/pools.h"
#include "support/process.h"
#include "support/samples.h"

namespace ranvier::test::exhaustion_test {
namespace {

using Body = std::function<void()>;

constexpr Index all_the_rest = Index{1} << 40;

class Exhaustion : public testing::Test {
  void SetUp() override {
    if (RANVIER_SANITIZED) GTEST_SKIP() << "a sanitizer keeps its own allocator";
    set_num_threads(2);
  }

  SavedSettings saved_;
};

void empty_the_cache() {
  const std::size_t limit = cache_bytes();
  set_cache_bytes(0);
  set_cache_bytes(limit);
}

enum class Outcome : std::uint8_t { threw, coped, nothing_failed };

Outcome try_with_failures(Index spared, Index count, const Body& call) {
  bool threw = false;
  const bool failed = with_failing_allocations(spared, count, [&] {
    try {
      call();
    } catch (const std::bad_alloc&) {
      threw = true;
    }
  });
  return threw ? Outcome::threw : failed ? Outcome::coped : Outcome::nothing_failed;
}

struct Scenario {
  /// Writes the result. What it makes on the way, it may keep until `forget`.
  Body call;
  Body forget{};
};

/// Fails each allocation of the call in turn: alone, or with all that follow.
void fail_each_allocation(const Array& result, const Scenario& scenario) {
  const auto bytes = result.bytes();
  const std::vector before(bytes.begin(), bytes.end());
  const auto holds = [&](const std::vector<std::byte>& content) {
    return std::memcmp(bytes.data(), content.data(), content.size()) == 0;
  };
  const auto start_afresh = [&] {
    if (scenario.forget) scenario.forget();
    empty_the_cache();
    std::ranges::copy(before, bytes.begin());
  };
  scenario.call();
  const std::vector expected(bytes.begin(), bytes.end());
  start_afresh();

  Index errors = 0;
  bool done = false;
  for (Index spared = 0; !done && !testing::Test::HasFailure(); ++spared) {
    const Index live = live_allocations();
    // A new thread has no scratch memory yet, and frees what it gets when it ends.
    on_new_threads(1, [&](int) {
      const Outcome outcome =
          try_with_failures(spared, spared % 3 == 2 ? all_the_rest : 1, scenario.call);
      done = outcome == Outcome::nothing_failed;
      if (outcome == Outcome::threw) {
        ++errors;
        EXPECT_TRUE(holds(before)) << "allocation " << spared << " failed after a write";
        // With nothing kept, the next call is the one that the last turn makes.
        if (!scenario.forget && cache_bytes_used() == 0) return;
        scenario.call();
      }
      EXPECT_TRUE(holds(expected)) << "after allocation " << spared << " failed";
    });
    start_afresh();
    EXPECT_EQ(live_allocations(), live) << "after allocation " << spared << " failed";
  }
  EXPECT_GT(errors, 0);
}

std::vector<Array> outputs_for(const Case& given) {
  const std::vector<TensorDesc> descs =
      infer_outputs(given.op, given.options, given.problem().inputs);
  std::vector<Array> outputs(descs.begin(), descs.end());
  outputs[0] = given.fresh_output(descs[0]);
  return outputs;
}

TEST_F(Exhaustion, OfMemoryInOneCall) {
  for (const Case& given : some_of(samples())) {
    SCOPED_TRACE(to_string(given.problem()));
    const std::vector<Array> outputs = outputs_for(given);
    fail_each_allocation(outputs[0], {[&] {
                           run(given.op, given.options, given.views(),
                               std::vector<View>(outputs.begin(), outputs.end()));
                         }});
  }
}

/// Small enough to run after each failure, and with a derived form of its weights.
Case winograd_convolution() {
  Random random(1);
  return {
      Operator::conv2d,
      ConvOptions{.padding = 1, .activation = Activation::silu, .algorithm = Algorithm::winograd},
      {random.channels_last({1, 24, 20, 20}), random.array({24, 24, 3, 3}), random.array({24})}};
}

TEST_F(Exhaustion, OfMemoryInAPlan) {
  const Case given = winograd_convolution();
  const Array output = outputs_for(given)[0];
  std::optional<Plan> plan;
  fail_each_allocation(output, {[&] {
                                  if (!plan) plan.emplace(given.problem(true));
                                  const Buffer packed = packed_weights(*plan, given.views());
                                  const auto made = plan->apply(given.views(), {.packed = packed});
                                  reorder(made[0], output);
                                },
                                [&] { plan.reset(); }});
}

TEST_F(Exhaustion, OfMemoryWhileTuning) {
  set_tuning(Tuning::on);
  // Sums of small integers have the same bits whichever candidate wins.
  const Array ones({6, 6}, {1});
  const Array output(ones.desc());
  fail_each_allocation(output,
                       {[&] { run(Operator::matmul, MatmulOptions{}, {ones, ones}, {output}); }});
}

TEST_F(Exhaustion, OfMemoryInALayer) {
  std::vector<Case> cases{winograd_convolution()};
  for (const Case& given : some_of(samples())) {
    const bool is_layer = given.has_weights() || given.op == Operator::weight_only_linear;
    if (is_layer && std::ranges::find(cases, given.op, &Case::op) == cases.end())
      cases.push_back(given);
  }
  for (const Case& given : cases) {
    SCOPED_TRACE(to_string(given.problem()));
    std::vector<ConstView> all = given.views();
    const std::size_t own = std::max<std::size_t>(signature(given.op).inputs.size(), 3);
    all.resize(std::max(all.size(), own));
    const std::span<const ConstView> views = all;
    const Array output = outputs_for(given)[0];
    std::optional<Layer> layer;
    const auto call = [&] {
      if (!layer)
        layer.emplace(given.op, given.options, views[1], views[2], views.first(own).subspan(3));
      (*layer)(views[0], output, views.subspan(own));
    };
    fail_each_allocation(output, {call, [&] { layer.reset(); }});
  }
}

TEST_F(Exhaustion, OfMemoryInARecurrentLayer) {
  Random random(1);
  const Array input = random.array({5, 3, 8});
  const Array weights = random.array({32, 8});
  const Array bias = random.array({32});
  const Array output(input.desc());
  std::optional<Lstm> layer;
  const auto call = [&] {
    if (!layer) layer = Lstm({weights, weights, bias, bias});
    const RecurrentResult result = (*layer)(input);
    reorder(result.output, output);
  };
  fail_each_allocation(output, {call, [&] { layer.reset(); }});
}

TEST_F(Exhaustion, OfMemoryInAGraph) {
  const Case given = winograd_convolution();
  const Array positive({24}, {2});
  const Array output(TensorDesc(DataType::float32, {24, 100}));
  const auto make_graph = [&] {
    return Graph([&, weights = Constant(given.inputs[1]), statistics = Constant(positive)](
                     GraphBuilder& builder, std::span<const Value> inputs) {
      const Value each = builder.constant(statistics);
      builder.label("a label that is too long to be stored within its string");
      Value x = builder.call(Operator::conv2d,
                             ConvOptions{.padding = 1, .algorithm = Algorithm::winograd},
                             {inputs[0], builder.constant(weights)});
      x = builder.call(Operator::batch_norm, BatchNormOptions{}, {x, each, each});
      x = builder.call(Operator::add, MapOptions{.activation = Activation::relu}, {x, inputs[0]});
      x = builder.call(Operator::max_pool2d, PoolOptions{.kernel_size = 2}, {x});
      const Value steps = builder.call(Operator::cast, CastOptions{}, {builder.arange(0, 100)});
      x = builder.call(Operator::mul, MapOptions{}, {builder.reshape(x, {24, -1}), steps});
      return std::vector{builder.call(Operator::softmax, SoftmaxOptions{}, {x})};
    });
  };
  std::optional<Graph> graph;
  const auto call = [&] {
    if (!graph) graph = make_graph();
    graph->run({given.inputs[0]}, {output});
  };
  fail_each_allocation(output, {call, [&] { graph.reset(); }});
}

TEST_F(Exhaustion, OfMemoryWhileReadingTheCpuQuotaIsNotTakenForNoQuota) {
  const std::string root = testing::TempDir() + "ranvier_quota_" + std::to_string(getpid());
  const std::string group = "/a/group/whose/name/needs/memory";
  std::filesystem::create_directories(root + "/proc/self");
  std::filesystem::create_directories(root + "/sys/fs/cgroup" + group);
  std::ofstream(root + "/proc/self/cgroup") << "0::" << group << "\n";
  std::ofstream(root + "/sys/fs/cgroup" + group + "/cpu.max") << "300000 100000\n";
  const Array quota({1}, {0});
  fail_each_allocation(quota,
                       {[&] { quota.set({0}, runtime::cgroup_cpu_quota(root).value_or(-1)); }});
  std::filesystem::remove_all(root);
}

Index thread_count() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
}

// A forked child makes the cache and the pool anew.
TEST_F(Exhaustion, OfMemoryInTheFirstCallOfAProcess) {
  if (RANVIER_EMULATED) GTEST_SKIP() << "QEMU aborts if a forked child starts threads";
  const Case given = winograd_convolution();
  const Array expected = run_once(given);
  const Array output(expected.desc());
  const Body call = [&] { run(given.op, given.options, given.views(), {output}); };
  constexpr Index most_allocations = 100;
  for (Index spared = 0; spared <= most_allocations && !HasFailure(); ++spared) {
    EXPECT_TRUE(passes_in_child([&] {
      const Outcome outcome = try_with_failures(spared, 1, call);
      EXPECT_TRUE(spared < most_allocations || outcome == Outcome::nothing_failed);
      EXPECT_TRUE(outcome == Outcome::threw || have_same_bits(output, expected));
      EXPECT_TRUE(have_same_bits(run_once(given), expected));
      EXPECT_EQ(thread_count(), 2);
    })) << "allocation "
        << spared;
  }
}

/// No thread can start with a stack larger than the address space.
void allow_new_threads(bool allowed) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, std::size_t{1} << (allowed ? 23U : 60U));
  ASSERT_EQ(pthread_setattr_default_np(&attributes), 0);
}

TEST_F(Exhaustion, OfThreadsLeavesTheWorkToThoseThatExist) {
  if (RANVIER_EMULATED) GTEST_SKIP() << "QEMU aborts if a forked child starts threads";
  const Case given = samples().front();
  const Array expected = run_once(given);
  EXPECT_TRUE(passes_in_child([&] {
    for (int existing = 1; existing <= 4; ++existing) {
      set_num_threads(existing);
      allow_new_threads(true);
      EXPECT_TRUE(have_same_bits(run_once(given), expected));
      set_num_threads(5);
      allow_new_threads(false);
      const Index live = live_allocations();
      const Array result = given.run(Plan(given.problem()));
      EXPECT_TRUE(have_same_bits(result, expected));
      EXPECT_EQ(live_allocations(), live + 1) << "only the result may be left";
      EXPECT_EQ(thread_count(), existing);
    }
  }));
}

}  // namespace
}  // namespace ranvier::test::exhaustion_test
