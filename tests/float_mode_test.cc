#include "runtime/float_mode.h"

#include <cfenv>
#include <limits>

#include "support/pools.h"
#include "support/process.h"
#include "support/samples.h"

namespace ranvier::test::float_mode_test {
namespace {

femode_t rounding_upward() {
  const runtime::BorrowedMode standard(FE_DFL_MODE);
  std::fesetround(FE_UPWARD);
  return runtime::current_mode();
}

femode_t flushing_to_zero() {
  femode_t mode = runtime::current_mode();
#ifdef __x86_64__
  mode.__mxcsr |= 0x8040U;  // FTZ and DAZ.
#else
  mode |= 1U << 24;  // FZ.
#endif
  return mode;
}

/// What arithmetic on this thread does now: whether it rounds up, and whether it flushes.
std::pair<bool, bool> observed_mode() {
  const volatile float one = 1;
  const volatile float smallest = std::numeric_limits<float>::min();
  return {one + smallest > 1, smallest / 2 == 0};
}

/// Threads that are in the default mode, and expect to be left in it.
void on_threads_in_default_mode(int count, const HostPool::Body& body) {
  on_new_threads(count, [&](int index) {
    fesetmode(FE_DFL_MODE);
    body(index);
    EXPECT_EQ(observed_mode(), std::pair(false, false));
  });
}

/// Expects `mode` to change the result, in the same way on any threads.
void expect_mode_is_taken(const femode_t& mode, const Case& given, const Plan& plan) {
  HostPool one(1, in_order);
  HostPool others(3, on_threads_in_default_mode);
  const Array standard = given.run(plan);
  const runtime::BorrowedMode borrowed(&mode);
  const auto before = observed_mode();
  const Array expected = given.run(plan, {.pool = &one});
  // The bfloat16 product has one mode, and rounding to that type hides the few other sums' last
  // bits. Integers may be exact in every mode.
  if (const DataType type = standard.desc().type();
      type == DataType::float32 || type == DataType::float16) {
    EXPECT_FALSE(have_same_bits(standard, expected));
  }
  EXPECT_TRUE(have_same_bits(given.run(plan, {.pool = &others}), expected));
  EXPECT_TRUE(have_same_bits(given.run(plan), expected));
  EXPECT_EQ(observed_mode(), before);
}

TEST(ThreadsFloatMode, TasksRoundAsTheCallerDoes) {
  const SavedSettings saved;
  set_num_threads(3);
  for_each_sample([](const Case& given, const Plan& plan) {
    using enum Operator;
    constexpr Operator exact[] = {argmax,     cat, channel_shuffle, embedding, gather,
                                  max_pool2d, pad, pixel_shuffle,   reorder,   scatter};
    if (std::ranges::count(exact, given.op) == 0)
      expect_mode_is_taken(rounding_upward(), given, plan);
  });
}

TEST(ThreadsFloatMode, TasksFlushToZeroAsTheCallerDoes) {
  const SavedSettings saved;
  set_num_threads(3);
  // Every product is subnormal.
  const Case given{
      Operator::linear, MatmulOptions{}, {Array({64, 200}, {1e-20}), Array({200, 200}, {1e-20})}};
  for_each_plan(given,
                [&](const Plan& plan) { expect_mode_is_taken(flushing_to_zero(), given, plan); });
}

TEST(FloatMode, AnEarlierCallersModeLeavesNoTraceInAPlan) {
  const femode_t upward = rounding_upward();
  for_each_sample([&](const Case& given, const Plan& plan) {
    const Plan other = [&] {
      const runtime::BorrowedMode borrowed(&upward);
      return Plan(plan.problem(), plan.candidate());
    }();
    EXPECT_TRUE(have_same_bits(given.run(other), given.run(plan)));
  });
}

TEST(FloatMode, AnEarlierCallersModeLeavesNoTraceInALayer) {
  Random random(1);
  const Array input = random.channels_last({1, 16, 12, 12});
  const Array weights = random.array({16, 16, 3, 3});
  const ConvOptions options{.padding = 1, .algorithm = Algorithm::winograd};
  const Conv2d fresh(weights, {}, options);
  const Conv2d used(weights, {}, options);
  const Array result(input.desc());
  const Array expected(input.desc());
  {
    const femode_t upward = rounding_upward();
    const runtime::BorrowedMode borrowed(&upward);
    used(input, result);
  }
  used(input, result);
  fresh(input, expected);
  EXPECT_TRUE(have_same_bits(result, expected));
}

}  // namespace
}  // namespace ranvier::test::float_mode_test
