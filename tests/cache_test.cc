// What calls and layers keep, and what they must not.

#include "runtime/cache.h"

#include "support/process.h"
#include "support/samples.h"

namespace ranvier::test::cache_test {
namespace {

constexpr auto float32 = DataType::float32;

TEST(Weights, EachCallReadsThoseThatItIsGiven) {
  Random random(1);
  for (const Case& given : some_of(samples())) {
    if (!given.has_weights()) continue;
    SCOPED_TRACE(to_string(given.problem()));
    Case other = given;
    other.inputs[1] = random.array(given.inputs[1].desc());
    const Array expected = other.run();
    EXPECT_FALSE(have_same_bits(run_once(given), expected));
    EXPECT_TRUE(have_same_bits(run_once(other), expected));
    // To the library this is also what freeing them and reusing their address looks like.
    given.inputs[1].assign(other.inputs[1].values());
    EXPECT_TRUE(have_same_bits(run_once(given), expected));
  }
}

TEST(Weights, APlanHoldsNone) {
  Random random(2);
  for_each_sample([&](const Case& given, const Plan& plan) {
    if (!given.has_weights()) return;
    const Array before = given.run(plan);
    given.inputs[1].assign(random.array(given.inputs[1].desc()).values());
    const Array after = given.run(plan);
    EXPECT_FALSE(have_same_bits(after, before));
    EXPECT_TRUE(have_same_bits(after, given.run(Plan(plan.problem(), plan.candidate()))));
  });
}

TEST(Weights, ALayerKeepsItsOwn) {
  const Array weights({2, 3}, {1, 2, 3, 4, 5, 6});
  const Array bias({2}, {10, 20});
  const Linear layer(weights, bias);
  weights.set({0, 0}, 100);
  bias.set({1}, 100);
  const Array output({1, 2}, {0});
  layer(Array({1, 3}, {1}), output);
  EXPECT_TRUE(are_equal(output.values(), {16, 35}));
}

TEST(Weights, ALayerHoldsOneCopyUntilASizeNeedsAnotherForm) {
  Random random(3);
  const Array weights = random.array({64, 64, 3, 3});
  const std::size_t one_copy = weights.bytes().size();
  const Array input = random.channels_last({1, 64, 28, 28});

  const Conv2d direct(weights, {}, {.padding = 1, .algorithm = Algorithm::direct});
  direct(input);
  EXPECT_EQ(direct.bytes(), one_copy);

  const Conv2d layer(weights, {}, {.padding = 1, .algorithm = Algorithm::winograd});
  const std::size_t derived = layer.plan(input.desc(), {}).packed_bytes();
  EXPECT_GT(derived, one_copy);
  EXPECT_EQ(layer.bytes(), one_copy);
  layer(input);
  EXPECT_EQ(layer.bytes(), one_copy + derived);
  layer(random.channels_last({2, 64, 28, 32}));
  EXPECT_EQ(layer.bytes(), one_copy + derived);
}

/// Calls that differ from one another in a single field.
std::vector<Case> near_twins() {
  Random random(4);
  const Array x = random.array({1, 8, 8, 8});
  const Array w = random.array({8, 8, 3, 3});
  std::vector<Case> cases;
  for (const ConvOptions& options : std::vector<ConvOptions>{
           {},
           {.stride = {1, 2}},
           {.stride = {2, 1}},
           {.padding = Padding::asymmetric(1, 0)},
           {.padding = Padding::asymmetric(0, 1)},
           {.padding = Padding::same()},
           {.dilation = 2},
           {.epilogue = {Step::apply(Activation::abs)}},
           {.epilogue = {Step::apply(Activation::square)}},
           {.activation = Activation::relu},
           {.activation = {Activation::leaky_relu, 0.25F}},
           {.activation = {Activation::leaky_relu, 0.5F}},
           {.activation = {Activation::clip, 0, 1}},
           {.activation = {Activation::clip, 0, 2}},
           {.algorithm = Algorithm::direct},
           {.algorithm = Algorithm::winograd},
       }) {
    cases.push_back({Operator::conv2d, options, {x, w}});
  }
  cases.push_back({Operator::conv2d, ConvOptions{}, {x, w, random.array({8})}});
  const Dims& shape = x.shape();
  for (const TensorDesc& desc :
       {x.desc(), TensorDesc(DataType::bfloat16, shape), TensorDesc(float32, shape, {0, 64, 1, 8}),
        TensorDesc::from_tag(float32, shape, "nChw8c"),
        TensorDesc::from_tag(float32, shape, "nchW8w")}) {
    cases.push_back({Operator::reorder, ReorderOptions{}, {x}, Array(desc)});
    cases.push_back({Operator::reorder, ReorderOptions{}, {x.converted(desc)}, x});
  }
  for (const Operator op : {Operator::max_pool2d, Operator::avg_pool2d}) {
    cases.push_back({op, PoolOptions{.kernel_size = 3}, {x}});
    cases.push_back({op, PoolOptions{.kernel_size = 3, .ceil_mode = true}, {x}});
  }
  for (const Operator op : {Operator::matmul, Operator::linear}) {
    const Array square = random.array({8, 8});
    cases.push_back({op, MatmulOptions{}, {square, square}});
    cases.push_back({op, MatmulOptions{.transpose_b = true}, {square, square}});
  }
  return cases;
}

TEST(Cache, NeverConfusesTwoCalls) {
  const SavedSettings saved;
  const std::vector<Case> cases = near_twins();
  set_cache_bytes(0);
  std::vector<Array> expected;
  std::ranges::transform(cases, std::back_inserter(expected), run_once);
  EXPECT_EQ(cache_bytes_used(), 0U);

  set_cache_bytes(std::size_t{16} << 20);
  for (const Case& given : cases) run_once(given);
  const std::size_t used = cache_bytes_used();
  for (std::size_t i = 0; i < cases.size(); ++i) {
    EXPECT_TRUE(have_same_bits(run_once(cases[i]), expected[i])) << to_string(cases[i].problem());
  }
  EXPECT_GT(used, 0U);
  EXPECT_EQ(cache_bytes_used(), used);
}

TEST(Cache, FollowsTheSettings) {
  const SavedSettings saved;
  const Conv2d layer(Array({64, 16, 3, 3}, {1}));
  const auto chosen = [&] { return layer.plan({float32, {1, 16, 9, 9}}, {}).candidate(); };
  set_algorithm(Algorithm::direct);
  EXPECT_EQ(chosen(), "direct");
  set_algorithm(Algorithm::winograd);
  EXPECT_TRUE(chosen().starts_with("winograd"));
  set_backend(Backend::reference);
  EXPECT_EQ(chosen(), "reference");
}

TEST(Cache, TakesAProblemTooLongForAKey) {
  const Dims shape = Dims::filled(max_rank, 1);
  const float one = 1;
  const ConstView far_strides(&one, shape, Dims::filled(max_rank, -(Index{1} << 50)));
  const std::vector<ConstView> inputs(1 + max_epilogue_steps, far_strides);
  for (const auto& [last, expected] : {std::pair(Step::add(), 33.0F), {Step::mul(), 32.0F}}) {
    ElementwiseOptions options{.epilogue = Epilogue(max_epilogue_steps, Step::add())};
    options.epilogue.back() = last;
    EXPECT_EQ(run(Operator::elementwise, options, inputs)[0].values()[0], expected);
  }
}

TEST(Cache, DropsTheLeastRecentlyUsed) {
  constexpr std::size_t limit = 25'000;
  runtime::Cache cache;
  const auto value = std::make_shared<int>();
  cache.insert("a", value, 10'000, limit);
  cache.insert("b", value, 10'000, limit);
  cache.find("a");
  cache.insert("c", value, 10'000, limit);
  cache.insert("too large", value, limit, limit);
  EXPECT_TRUE(cache.find("a") && cache.find("c"));
  EXPECT_FALSE(cache.find("b") || cache.find("too large"));
  EXPECT_EQ(value.use_count(), 3);
}

TEST(Cache, StaysWithinItsBytesAndResidentMemoryLevelsOff) {
  if (RANVIER_EMULATED) GTEST_SKIP() << "the resident memory would be the emulator's";
  const SavedSettings saved;
  constexpr std::size_t limit = 1 << 20;
  set_cache_bytes(limit);
  constexpr Index tallest = 2055;
  const auto image = [](Index height) {
    return TensorDesc::channels_last(float32, {1, 64, height, 32});
  };
  const Array input(image(tallest));
  const Array output(image(tallest));
  std::ranges::fill(input.bytes(), std::byte{0});
  const Conv2d layer(Array({64, 64, 3, 3}, {1}), {}, {.padding = 1});

  Index settled = 0;
  for (Index height = 8; height <= tallest; ++height) {
    const TensorDesc desc = image(height);
    layer.plan(desc, desc);
    // Running every one of the tall images would take a minute.
    if (height < 32 || height % 500 == 0) {
      layer({input.bytes().data(), desc}, {output.bytes().data(), desc});
    }
    ASSERT_LE(cache_bytes_used(), limit);
    if (height == 500) settled = resident_bytes();
  }
  EXPECT_GT(cache_bytes_used(), limit / 2);
  if (RANVIER_SANITIZED) GTEST_SKIP() << "a sanitizer holds on to freed memory";
  EXPECT_LT(resident_bytes() - settled, Index{limit});
}

}  // namespace
}  // namespace ranvier::test::cache_test
