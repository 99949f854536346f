// Whole graphs, against the same calls made one by one.

#include <atomic>
#include <cmath>
#include <thread>
#include <utility>

#include "core/layout.h"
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
  double largest = 0;
  for (const double value : expected.values()) largest = std::max(largest, std::abs(value));
  return are_close(actual.values(), expected.values(), [&](std::size_t) { return 1e-4 * largest; });
}

/// Draws a model, and computes each value by itself in float32 as it goes. In the graph, each
/// call's inputs are cast at random to float32 or to `other_type`.
class RandomModel {
 public:
  RandomModel(Random& random, DataType other_type) : random_(random), other_type_(other_type) {
    input_ = random.array(random.layout(float32, {random.between(1, 2), random.between(1, 20),
                                                  random.between(1, 6), random.between(1, 6)}));
    values_.push_back(copy_of(input_));
    for (int count = 0; count < 14; ++count) add_node();
  }

  void check() {
    const std::size_t picked[] = {values_.size() - 1, any_value(), any_value()};
    const Graph graph([&](GraphBuilder& builder, std::span<const Value> inputs) {
      std::vector<Value> values{inputs[0]};
      for (const auto& node : nodes_) values.push_back(node(builder, values));
      std::vector<Value> results;
      for (const std::size_t each : picked)
        results.push_back(builder.call(Operator::cast, CastOptions{float32}, {values[each]}));
      return results;
    });
    std::vector<Array> outputs;
    bool updates = random_.chance(0.5);
    // An input that is its own result is not written, so its padding must be zeros already.
    if (updates) reorder(values_[0], input_);
    for (const std::size_t each : picked) {
      const bool is_input =
          values_[each].shape() == input_.shape() && std::exchange(updates, false);
      outputs.push_back(is_input ? input_ : Array(random_.layout(float32, values_[each].shape())));
    }
    const std::vector<View> views(outputs.begin(), outputs.end());
    const Array scratch = scratch_memory(graph.scratch_bytes({input_}, views, {}));
    graph.run({input_}, views, {.scratch = scratch.bytes()});
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      EXPECT_TRUE(matches(outputs[i], picked[i])) << "output " << i;
      EXPECT_TRUE(outputs[i].gaps_are_intact());
    }
  }

 private:
  using Values = const std::vector<Value>&;

  testing::AssertionResult matches(const Array& actual, std::size_t value) const {
    if (other_type_ == float32) return agree(actual, values_[value]);
    // A difference may cancel all but the rounding of earlier values.
    double largest = 0;
    for (const Array& earlier : std::span(values_).first(value + 1)) {
      for (const double each : earlier.values()) largest = std::max(largest, std::abs(each));
    }
    return are_close(actual.values(), values_[value].values(),
                     [&](std::size_t) { return growth_ * rounding_error(other_type_, largest); });
  }

  std::size_t any_value() {
    return static_cast<std::size_t>(random_.between(0, std::ssize(values_) - 1));
  }

  /// An earlier value of the same shape, which may be that one.
  std::size_t one_like(std::size_t value) {
    const std::size_t other = any_value();
    return values_[other].shape() == values_[value].shape() ? other : value;
  }

  std::size_t constant(const Dims& shape, double scale = 1, bool positive = false) {
    const Array values = random_.array(shape).converted(
        {float32, shape}, [&](double x) { return positive ? 1 + x * x : scale * x; });
    values_.push_back(values);
    nodes_.emplace_back([copy = Constant(values)](GraphBuilder& builder, Values) {
      return builder.constant(copy);
    });
    return values_.size() - 1;
  }

  void call(Operator op, const Options& options, const std::vector<std::size_t>& inputs) {
    std::vector<ConstView> views;
    views.reserve(inputs.size());
    for (const std::size_t each : inputs) views.push_back(values_[each]);
    values_.push_back(copy_of(run(op, options, views)[0]));
    std::vector<DataType> types(inputs.size());
    for (DataType& type : types) type = random_.chance(0.7) ? other_type_ : float32;
    if (op == Operator::conv2d) types[1] = types[0];
    if (op == Operator::mul && inputs[0] == inputs[1]) growth_ *= 2;
    nodes_.emplace_back([=](GraphBuilder& builder, Values values) {
      std::vector<Value> given;
      given.reserve(inputs.size());
      for (const std::size_t each : inputs)
        given.push_back(
            builder.call(Operator::cast, CastOptions{types[given.size()]}, {values[each]}));
      return builder.call(op, options, given);
    });
  }

  /// `strides` and `offset` say the same as `make`, on the row-major value.
  void view(std::size_t x, const Dims& shape, const Dims& strides, Index offset,
            const std::function<Value(GraphBuilder&, Value)>& make) {
    values_.push_back(
        copy_of({static_cast<const float*>(ConstView(values_[x]).data) + offset, shape, strides}));
    nodes_.emplace_back(
        [=](GraphBuilder& builder, Values values) { return make(builder, values[x]); });
  }

  void add_view(std::size_t x) {
    Dims shape = values_[x].shape();
    Dims strides = values_[x].desc().strides();
    if (random_.chance(0.4)) {
      const auto dim = static_cast<int>(random_.between(0, 3));
      const Index start = shape[dim] - 1;
      const Index offset = start * strides[dim];
      shape[dim] = start / 2 + 1;
      strides[dim] *= -2;
      view(x, shape, strides, offset, [=](GraphBuilder& builder, Value value) {
        return builder.slice(value, dim, start, shape[dim], -2);
      });
    } else if (random_.chance(0.5)) {
      const auto order = random_.pick<Dims>({{0, 2, 3, 1}, {0, 1, 3, 2}, {0, 3, 1, 2}});
      view(x, select(shape, order), select(strides, order), 0,
           [=](GraphBuilder& builder, Value value) { return builder.permute(value, order); });
    } else {
      shape = random_.pick<Dims>(
          {{shape[0], shape[1], 1, shape[2] * shape[3]}, {shape[0], shape[2], shape[1], shape[3]}});
      view(x, shape, TensorDesc(float32, shape).strides(), 0,
           [=](GraphBuilder& builder, Value value) { return builder.reshape(value, shape); });
    }
  }

  void add_node() {
    std::size_t x = random_.chance(0.7) ? values_.size() - 1 : any_value();
    if (values_[x].desc().rank() != 4) x = 0;
    const Index channels = values_[x].shape()[1];
    const Index side = random_.pick({1, 3});
    const Index filters = random_.pick({channels, Index{16}});
    const Operator arithmetic =
        random_.pick({Operator::add, Operator::add, Operator::mul, Operator::sub});
    switch (random_.between(0, 8)) {
      case 0:
      case 1:
        call(Operator::conv2d, ConvOptions{.padding = side / 2},
             {x, constant({filters, channels, side, side}, 1 / std::sqrt(channels * side * side)),
              constant({filters})});
        break;
      case 2:
        call(Operator::batch_norm, BatchNormOptions{},
             {x, constant({channels}), constant({channels}, 1, true), constant({channels})});
        break;
      case 3:
        call(Operator::elementwise,
             ElementwiseOptions{.activation = random_.pick({Activation::relu, Activation::tanh})},
             {x});
        break;
      case 4: call(arithmetic, MapOptions{}, {one_like(x), x}); break;
      case 5:
        call(arithmetic, MapOptions{}, {x, constant(random_.pick<Dims>({{}, {channels, 1, 1}}))});
        break;
      case 6: call(Operator::cat, DimOptions{random_.between(0, 2)}, {one_like(x), x}); break;
      case 7: call(Operator::pad, PadOptions{{0, 1}}, {x}); break;
      default: add_view(x); break;
    }
  }

  Random& random_;
  DataType other_type_;
  double growth_ = 8;  // Of a rounding error. Each squaring doubles it.
  Array input_;
  std::vector<Array> values_;
  std::vector<std::function<Value(GraphBuilder&, Values)>> nodes_;
};

TEST(Graph, RandomModelsMatchTheirCallsOneByOne) {
  for (int seed = 0; seed < case_count(400) && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    RandomModel(random, float32).check();
  }
}

TEST(Graph, RandomModelsOfMixedTypesMatchFloat32) {
  for (int seed = 0; seed < case_count(300) && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    RandomModel(random, seed % 2 == 0 ? DataType::bfloat16 : DataType::float16).check();
  }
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
