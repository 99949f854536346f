// Whole graphs, against the same calls made one by one.

#include <atomic>
#include <cmath>
#include <thread>
#include <utility>

#include "support/process.h"
#include "support/samples.h"

namespace ranvier::test::graph_test {
namespace {

constexpr auto float32 = DataType::float32;

Array copy_of(const ConstView& view) {
  const Array copy(TensorDesc(view.desc.type(), view.desc.shape()));
  reorder(view, copy);
  return copy;
}

testing::AssertionResult agree(const Array& actual, const Array& expected) {
  const double largest = largest_finite(expected.values());
  return are_close(actual.values(), expected.values(), [&](std::size_t) { return 1e-4 * largest; });
}

/// relu(batch_norm(conv(x)) + x), twice.
struct Residual {
  Random random{1};
  Array weight = random.array({16, 16, 3, 3});
  Array statistic{{16}, {2}};
  std::atomic<int> traces = 0;
  Graph graph{[this, w = Constant(weight), s = Constant(statistic)](GraphBuilder& b,
                                                                    std::span<const Value> inputs) {
    ++traces;
    Value x = inputs[0];
    for (int block = 0; block < 2; ++block) {
      b.label("block \"" + std::to_string(block) + "\"\n");
      Value y = b.call(Operator::conv2d, ConvOptions{.padding = 1}, {x, b.constant(w)});
      y = b.call(Operator::batch_norm, BatchNormOptions{}, {y, b.constant(s), b.constant(s)});
      y = b.call(Operator::add, MapOptions{}, {y, x});
      x = b.call(Operator::elementwise, ElementwiseOptions{.activation = Activation::relu}, {y});
    }
    return std::vector{x};
  }};

  Array expected(Array x) const {
    for (int block = 0; block < 2; ++block) {
      const Tensor y = conv2d(x, weight, {}, {.padding = 1});
      const Tensor normal = batch_norm(y, statistic, statistic);
      const Tensor total = add(normal, x, {.activation = Activation::relu});
      x = copy_of(total);
    }
    return x;
  }
};

TEST(Graph, FusesABlockAndThenAllocatesNothing) {
  Residual model;
  const Array x = model.random.channels_last({1, 16, 12, 12});
  const Array y(x.desc());
  const std::vector<NodeProfile> profile = model.graph.profile({x}, {y}, {});
  EXPECT_TRUE(agree(y, model.expected(x)));
  ASSERT_EQ(profile.size(), 2U);
  EXPECT_GT(profile[1].limit_seconds, 0);
  EXPECT_NE(to_table(profile).find("conv2d+add+relu"), std::string::npos) << to_table(profile);
  EXPECT_NE(to_trace(profile).find(R"("block \"1\" ")"), std::string::npos) << to_trace(profile);
  if (RANVIER_SANITIZED) GTEST_SKIP() << "the sanitizer's allocator cannot be counted";
  EXPECT_EQ(allocations_during([&] { model.graph.run({x}, {y}); }), 0);
  EXPECT_EQ(model.traces, 1);
}

TEST(Graph, WhatIsAddedTwiceRunsOnce) {
  const Graph graph([](GraphBuilder& b, std::span<const Value> inputs) {
    const auto shifted = [&](Index start, double alpha) {
      return b.call(Operator::add, MapOptions{.alpha = alpha},
                    {b.reshape(inputs[0], {3}), b.arange(start, 3)});
    };
    return std::vector{b.call(Operator::maximum, MapOptions{}, {shifted(1, 1), shifted(1, 1)}),
                       shifted(2, 1), shifted(1, 2)};
  });
  const Array x({1, 3}, {10, 20, 30});
  const Array results[] = {Array(TensorDesc(float32, {3})), Array(TensorDesc(float32, {3})),
                           Array(TensorDesc(float32, {3}))};
  EXPECT_EQ(graph.profile({x}, {results[0], results[1], results[2]}, {}).size(), 4U);
  EXPECT_EQ(results[0].values(), (std::vector<double>{11, 22, 33}));
  EXPECT_EQ(results[1].values(), (std::vector<double>{12, 23, 34}));
  EXPECT_EQ(results[2].values(), (std::vector<double>{12, 24, 36}));
}

TEST(Graph, ScattersIntoAnInputWriteOnlyTheirRows) {
  const Graph graph([](GraphBuilder& b, std::span<const Value> inputs) {
    Value cache = b.call(Operator::index_copy, IndexOptions{.dim = 1},
                         {inputs[0], b.arange(1, 1), b.expand(b.number(5), {2, 1, 1})});
    cache = b.call(Operator::index_copy, IndexOptions{},
                   {b.reshape(cache, {6}), b.arange(5, 1), b.expand(b.number(7), {1})});
    return std::vector{b.call(Operator::sum, ReduceOptions{}, {cache}),
                       b.reshape(cache, {2, 3, 1})};
  });
  const Array cache({2, 3, 1}, {1});
  const Array sum({}, {0});
  EXPECT_EQ(graph.profile({cache}, {sum, cache}, {}).size(), 3U);  // So there is no copy.
  EXPECT_EQ(cache.values(), (std::vector<double>{1, 5, 1, 1, 5, 7}));
  EXPECT_EQ(sum.get({}), 20);

  const Array untouched({2, 3, 1}, {2});
  graph.run({untouched}, {sum, cache});
  EXPECT_EQ(untouched.values(), std::vector<double>(6, 2));
  EXPECT_EQ(cache.values(), (std::vector<double>{2, 5, 2, 2, 5, 7}));
}

TEST(Graph, InputsAreReadBeforeTheyAreReplaced) {
  const Graph graph([](GraphBuilder& b, std::span<const Value> inputs) {
    const Value negated = b.call(Operator::mul, MapOptions{}, {inputs[2], b.number(-1)});
    return std::vector{inputs[1], b.permute(inputs[0], {1, 0}), negated,
                       b.call(Operator::sub, MapOptions{}, {negated, inputs[2]})};
  });
  const Array x({2, 2}, {1, 2, 3, 4});
  const Array y({2, 2}, {5, 6, 7, 8});
  const Array z({2}, {1, 2});
  const Array difference(z.desc());
  graph.run({x, y, z}, {x, y, z, difference});
  EXPECT_EQ(x.values(), (std::vector<double>{5, 6, 7, 8}));
  EXPECT_EQ(y.values(), (std::vector<double>{1, 3, 2, 4}));
  EXPECT_EQ(z.values(), (std::vector<double>{-1, -2}));
  EXPECT_EQ(difference.values(), (std::vector<double>{-2, -4}));
}

TEST(Graph, ChainsLargerThanTheCachesRunInBands) {
  if (RANVIER_EMULATED) GTEST_SKIP() << "its tensors take minutes under emulation";
  Random random(2);
  const Array expand = random.array({96, 2, 1, 1});
  const Array depthwise = random.array({96, 1, 3, 3});
  const Constant weights[] = {Constant(expand), Constant(depthwise)};
  const ConvOptions gated{.epilogue = {Step::mul()}};
  const ConvOptions strided{
      .stride = 2, .padding = Padding::asymmetric({0, 1}, {2, 1}), .groups = 96};
  const PoolOptions pool{.kernel_size = 3, .stride = 1, .padding = 1};
  const Graph graph([&](GraphBuilder& b, std::span<const Value> inputs) {
    const Value y =
        b.call(Operator::conv2d, gated, {inputs[0], b.constant(weights[0]), {}, inputs[1]});
    return std::vector{b.call(Operator::max_pool2d, pool,
                              {b.call(Operator::conv2d, strided, {y, b.constant(weights[1])})})};
  });
  for (const Dims& shape : {Dims{1, 2, 203, 130}, Dims{2, 2, 151, 110}, Dims{9, 2, 60, 51}}) {
    const Array x = random.array(shape);
    const Array gate = random.array({shape[0], 1, shape[2], 1});
    const std::vector<Tensor> expanded = run(Operator::conv2d, gated, {x, expand, {}, gate});
    const Tensor filtered = conv2d(expanded[0], depthwise, {}, strided);
    const Tensor expected = max_pool2d(filtered, pool);
    const Array result(expected.desc());
    EXPECT_GE(graph.profile({x, gate}, {result}, {}).size(), 3U * 4);
    EXPECT_TRUE(agree(result, copy_of(expected)));
  }
}

TEST(Graph, RoundsALongSixteenBitKernelOnce) {
  Random random(1);
  const Array x = random.array({DataType::bfloat16, {1, 32, 80}});
  const Array w = random.array({DataType::bfloat16, {32, 32, 10}});
  const Graph graph([&](GraphBuilder& b, std::span<const Value> inputs) {
    return std::vector{b.call(Operator::conv1d, ConvOptions{}, {inputs[0], inputs[1]})};
  });
  const std::vector<double> exact =
      Case{Operator::conv1d, ConvOptions{}, {x, w}, Array(TensorDesc(float32, {1, 32, 71}))}
          .run("reference")
          .values();
  EXPECT_TRUE(are_close(copy_of(graph.apply({x, w})[0]).values(), exact, [&](std::size_t i) {
    return 1e-3 + rounding_error(DataType::bfloat16, exact[i]);
  }));
}

TEST(Graph, AStepPastAReshapeKeepsItsPromotedType) {
  const Graph graph([](GraphBuilder& b, std::span<const Value> inputs) {
    const Value product = b.call(Operator::matmul, MatmulOptions{}, {inputs[0], inputs[0]});
    return std::vector{b.call(Operator::mul, MapOptions{}, {b.reshape(product, {4}), inputs[1]})};
  });
  const Array halves = Array({2, 2}, {4}).converted({DataType::float16, {2, 2}});
  const Array result(TensorDesc(float32, {4}));
  graph.run({halves, Array({1}, {1e4})}, {result});
  EXPECT_EQ(result.values(), std::vector<double>(4, 32e4));  // Past float16's range.
}

TEST(Graph, RefusesBadArgumentsWithNothingWritten) {
  Residual model;
  const Array x = model.random.array({1, 16, 4, 4});
  const Array y(x.desc());
  const auto running = [&](const ConstView& input, const View& output) {
    return [=, &model] { model.graph.run({input}, {output}); };
  };
  EXPECT_TRUE(fails_with(running(x, {View(x).data, TensorDesc::channels_last(float32, x.shape())}),
                         {"output 0 overlaps input 0"}));
  EXPECT_TRUE(fails_with(running({nullptr, x.desc()}, y), {"input 0", "null"}));
  EXPECT_TRUE(fails_with(running(x, model.weight), {"output 0", "(1, 16, 4, 4)"}));
  EXPECT_TRUE(fails_with(running(model.statistic, y), {"conv2d", "input", "(16)"}));
  EXPECT_TRUE(have_same_bits(y, Array(y.desc())));

  const auto building = [&](const std::function<Value(GraphBuilder&, Value)>& make) {
    return [=] {
      Graph([&](GraphBuilder& b, std::span<const Value> inputs) {
        return std::vector{make(b, inputs[0])};
      }).apply({x});
    };
  };
  EXPECT_TRUE(fails_with(building([](GraphBuilder& b, Value v) { return b.reshape(v, {3, -1}); }),
                         {"reshape", "(3, -1)"}));
  EXPECT_TRUE(
      fails_with(building([](GraphBuilder& b, Value v) { return b.permute(v, {0, 1, 1, 2}); }),
                 {"permute", "(0, 1, 1, 2)"}));
  EXPECT_TRUE(fails_with(building([](GraphBuilder& b, Value v) { return b.slice(v, 1, 10, 4, 2); }),
                         {"slice", "16"}));
  EXPECT_TRUE(
      fails_with(building([](GraphBuilder& b, Value v) { return b.expand(v, {2, 16, 4, 5}); }),
                 {"expand", "(2, 16, 4, 5)"}));
  EXPECT_TRUE(fails_with(building([](GraphBuilder&, Value) { return Value{7}; }), {"value 7"}));
}

TEST(Threads, AGraphServesChangingSizesOnManyThreads) {
  Residual model;
  std::vector<std::pair<Array, Array>> cases;
  for (Index side = 1; side <= case_count(40); ++side) {
    const Array x = model.random.array({1, 16, side, 5});
    cases.emplace_back(x, model.expected(x));
  }
  const auto serve = [&] {
    for (const auto& [x, expected] : cases) {
      const std::vector<Tensor> results = model.graph.apply({x});
      EXPECT_TRUE(agree(copy_of(results[0]), expected));
    }
  };
  const std::jthread others[] = {std::jthread(serve), std::jthread(serve), std::jthread(serve)};
  serve();
}

}  // namespace
}  // namespace ranvier::test::graph_test
