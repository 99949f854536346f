// Suites whose names begin with "Threads" also run under ThreadSanitizer.

#include <set>

#include "dispatch/catalog.h"
#include "support/pools.h"
#include "support/process.h"
#include "support/samples.h"

namespace ranvier::test::threads_test {
namespace {

Array run_serially(const Case& given, const Plan& plan) {
  HostPool one(1, in_order);
  return given.run(plan, {.pool = &one});
}

TEST(Samples, ReachEveryCandidateOnSeveralThreads) {
  if (case_count(100) < 100) GTEST_SKIP() << "it takes all the samples";
  std::set<std::pair<const void*, std::string_view>> threaded;
  HostPool pool(4, in_order);
  const auto table_of = [](const Case& given) { return dispatch::family_of(given.op).candidates; };
  for_each_sample([&](const Case& given, const Plan& plan) {
    given.run(plan, {.pool = &pool});
    if (pool.take_most_tasks() > 1) threaded.emplace(table_of(given).data(), plan.candidate());
  });
  for (const Case& given : samples()) {
    for (const ops::Candidate& entry : table_of(given)) {
      if (entry.name == "direct_widened" && base_of(isa()) != Isa::avx512_bf16)
        continue;  // It always refuses.
      EXPECT_TRUE(threaded.contains({table_of(given).data(), entry.name}))
          << name(given.op) << ": " << entry.name;
    }
  }
}

TEST(Threads, AnyCountGivesTheSameBits) {
  const SavedSettings saved;
  for_each_sample([](const Case& given, const Plan& plan) {
    set_num_threads(1);
    const Array expected = given.run(plan);
    for (const int count : {2, 3, 7, 64}) {
      set_num_threads(count);
      EXPECT_TRUE(have_same_bits(given.run(plan), expected)) << count << " threads";
    }
  });
}

TEST(HostPools, AnyOrderGivesTheSameBitsOnEachInstructionSet) {
  HostPool forward(3, in_order);
  HostPool backward(64, in_reverse);
  for_each_isa([&] {
    for_each_sample([&](const Case& given, const Plan& plan) {
      const Array expected = run_serially(given, plan);
      EXPECT_TRUE(have_same_bits(given.run(plan, {.pool = &forward}), expected));
      EXPECT_TRUE(have_same_bits(given.run(plan, {.pool = &backward}), expected));
    });
  });
}

TEST(HostPools, OneWithNoSizeGetsTheDefaultCount) {
  const SavedSettings saved;
  const Case given = samples().front();
  const Array expected = run_once(given);
  HostPool silent(0, in_reverse);
  set_num_threads(5);
  set_thread_pool(&silent);
  EXPECT_TRUE(have_same_bits(run_once(given), expected));
  EXPECT_EQ(silent.take_most_tasks(), 5);

  HostPool given_pool(2, in_order);
  given.run(Plan(given.problem()), {.pool = &given_pool});
  EXPECT_EQ(given_pool.take_most_tasks(), 2);
  set_thread_pool(nullptr);
  run_once(given);
  EXPECT_EQ(silent.take_most_tasks(), 0);
}

// A work-stealing pool does this: while a caller waits, its thread picks up unrelated work.
TEST(HostPools, AnotherRunMayStartOnTheSameThreadBetweenTasks) {
  const Case inner = samples()[1];
  const Array inner_expected = run_once(inner);
  HostPool stealing(3, [&](int count, const HostPool::Body& body) {
    in_order(count, [&](int index) {
      EXPECT_TRUE(have_same_bits(run_once(inner), inner_expected));
      body(index);
    });
  });
  const Case outer = samples().front();
  for_each_plan(outer, [&](const Plan& plan) {
    EXPECT_TRUE(have_same_bits(outer.run(plan, {.pool = &stealing}), run_serially(outer, plan)));
  });
}

TEST(Threads, OnePlanRunsInsideAHostsParallelRegion) {
  const SavedSettings saved;
  set_num_threads(3);
  for_each_sample([](const Case& given, const Plan& plan) {
    const Array expected = run_serially(given, plan);
    on_new_threads(3, [&](int) { EXPECT_TRUE(have_same_bits(given.run(plan), expected)); });
  });
}

TEST(Threads, LessScratchGivesTheSameBitsOnFewerThreads) {
  HostPool pool(7, on_new_threads);
  for_each_sample([&](const Case& given, const Plan& plan) {
    const Array expected = run_serially(given, plan);
    for (const int room : {1, 2}) {
      const Array scratch = scratch_memory(plan.scratch_bytes(room));
      const Array result = given.run(plan, {.scratch = scratch.bytes(), .pool = &pool});
      EXPECT_TRUE(have_same_bits(result, expected)) << "room for " << room;
    }
  });
}

TEST(Threads, ALayerOutlivesTheThreadThatMadeIt) {
  const SavedSettings saved;
  set_num_threads(2);
  Random random(1);
  const Array input = random.channels_last({1, 32, 20, 20});
  const Array weights = random.array({32, 32, 3, 3});
  const ConvOptions options{.padding = 1, .algorithm = Algorithm::winograd};
  const Array expected(input.desc());
  const Conv2d alone(weights, {}, options);
  alone(input, expected);

  std::unique_ptr<Conv2d> layer;
  on_new_threads(1, [&](int) { layer = std::make_unique<Conv2d>(weights, ConstView(), options); });
  on_new_threads(4, [&](int) {
    const Array result(input.desc());
    (*layer)(input, result);
    EXPECT_TRUE(have_same_bits(result, expected));
  });
  // The four raced to derive a form of the weights, and only one may have been kept.
  EXPECT_EQ(layer->bytes(), alone.bytes());
}

TEST(Threads, SettingsMayChangeWhileOthersPlanAndRun) {
  const SavedSettings saved;
  Random random(2);
  std::vector<std::pair<Case, Array>> known;
  for (Index rows = 30; rows < 42; ++rows) {
    const Case given{
        Operator::matmul, MatmulOptions{}, {random.array({rows, 200}), random.array({200, 300})}};
    known.emplace_back(given, run_once(given));
  }
  on_new_threads(4, [&](int thread) {
    for (int round = 0; round < 40; ++round) {
      set_cache_bytes(std::size_t{8000} * ((round + thread) % 5));
      set_num_threads(1 + round % 4);
      const auto& [given, expected] = known[(round + thread) % known.size()];
      EXPECT_TRUE(have_same_bits(run_once(given), expected));
    }
  });
}

}  // namespace
}  // namespace ranvier::test::threads_test
