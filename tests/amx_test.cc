// AMX's loops, in real plans: on a model of its instructions, and on the CPU's own if it has them.

#ifdef __x86_64__

#include <limits>

#include "runtime/amx.h"
#include "support/amx_model.h"
#include "support/quantized.h"

namespace ranvier::test::amx_test {
namespace {

class Amx : public testing::TestWithParam<bool> {
 protected:
  static constexpr DataType bf16 = DataType::bfloat16;

  void SetUp() override {
    const Isa needed = is_modelled() ? Isa::avx512_bf16 : Isa::amx;
    if (std::ranges::count(supported_isas(), needed) == 0) GTEST_SKIP() << "no " << name(needed);
    if (is_modelled()) model_.emplace();
    set_max_isa(needed);
    if (!kernels::runs_on_amx(kernels::broadcast_tile(needed, bf16)))
      GTEST_SKIP() << "Linux refuses AMX, or this build has no AVX-512";
  }

  void TearDown() override {
    if (!model_ || IsSkipped()) return;
    EXPECT_GT(AmxModel::products(), 0);
    EXPECT_TRUE(AmxModel::is_released());
  }

  static bool is_modelled() { return GetParam(); }

  /// Small integers, whose sums are exact in any order.
  static Array operand(Random& random, bool bytes, const TensorDesc& desc) {
    const Array values = random.array(desc);
    return bytes ? values : values.converted(desc, [](double x) { return std::round(2 * x); });
  }

  static void expect_reference(const Case& given) {
    SCOPED_TRACE(to_string(given.problem()));
    const std::vector<double> expected = given.run("reference").values();
    for_each_plan(given, [&](const Plan& plan) {
      if (plan.candidate().starts_with("winograd")) return;
      const Array result = given.run(plan);
      EXPECT_TRUE(are_equal(result.values(), expected));
      EXPECT_TRUE(result.gaps_are_intact());
    });
  }

  static Array constant(const Dims& shape, double value) {
    return Array(shape, {value}).converted({bf16, shape});
  }

  /// In float32, by the tile.
  static Case product_of(const Array& a, const Array& weights) {
    return {Operator::linear,
            MatmulOptions{},
            {a, weights},
            Array({a.shape()[0], weights.shape()[0]}, {0})};
  }

 private:
  std::optional<AmxModel> model_;
};

TEST_P(Amx, RandomProductsAreExact) {
  Random random(1);
  for (int i = 0; i < case_count(60); ++i) {
    const bool bytes = i % 2 == 0;
    const auto rows = random.pick<Index>({1, 4, 15, 16, 17, 35, 67});
    const auto depth = random.pick<Index>({31, 32, 64, 65, 100, 128, 190, 700});
    const auto columns = random.pick<Index>({1, 16, 21, 48, 64, 70});
    const auto draw = [&](const Dims& shape) {
      const DataType type = bytes ? byte_type(random) : bf16;
      return operand(random, bytes,
                     random.chance(0.6) ? TensorDesc(type, shape) : random.layout(type, shape));
    };
    Case given{bytes ? Operator::quantized_matmul : Operator::matmul,
               MatmulOptions{},
               {draw({rows, depth}), draw({depth, columns})}};
    if (bytes) add_random_quantization(random, given);
    expect_reference(given);
  }
}

TEST_P(Amx, RandomConvolutionsAreExact) {
  Random random(2);
  for (int i = 0; i < case_count(60); ++i) {
    const bool bytes = i % 2 == 0;
    const bool transposed = random.chance(0.25);
    const auto groups = random.pick<Index>({1, 1, 2});
    const Index inputs = random.pick<Index>({6, 9, 16, 23}) * (bytes ? 4 : 2);
    const Index filters = random.pick<Index>({5, 16, 40, 67}) / groups;
    const Index side = random.between(1, 3);
    const Index stride = random.between(1, 2);
    const Index dilation = random.between(1, 2);
    const Index padding = random.between(0, 1);
    const Dims image = {random.between(1, 2), groups * inputs, 5, random.pick<Index>({5, 7, 19})};
    const Dims kernel = transposed ? Dims{groups * inputs, filters, side, side}
                                   : Dims{groups * filters, inputs, side, side};
    const auto type = [&] { return bytes ? byte_type(random) : bf16; };
    Case given{
        transposed ? (bytes ? Operator::quantized_conv_transpose2d : Operator::conv_transpose2d)
                   : (bytes ? Operator::quantized_conv2d : Operator::conv2d),
        transposed
            ? Options(ConvTransposeOptions{
                  .stride = stride, .padding = padding, .groups = groups, .dilation = dilation})
            : Options(ConvOptions{
                  .stride = stride, .padding = padding, .dilation = dilation, .groups = groups}),
        {operand(random, bytes, TensorDesc::channels_last(type(), image)),
         operand(random, bytes, {type(), kernel})}};
    if (bytes) {
      add_random_quantization(random, given);
    } else {
      given.inputs.push_back(operand(random, false, {bf16, {groups * filters}}));
    }
    expect_reference(given);
  }
}

TEST_P(Amx, DeepSumsOfOneSignKeepTheBound) {
  Random random(3);
  for (const Index depth : {9'000, 20'002}) {
    const auto positive = [&](Index rows) {
      const TensorDesc desc(bf16, {rows, depth});
      return random.array(desc).converted(desc, [](double x) { return std::abs(x); });
    };
    const Case given = product_of(positive(17), positive(3));
    const std::vector<double> expected = given.run("reference").values();
    EXPECT_TRUE(are_close(given.run("tiled").values(), expected,
                          [&](std::size_t i) { return 1e-5 * expected[i]; }));
  }
}

TEST_P(Amx, BitsDoNotDependOnTheOtherRows) {
  Random random(4);
  const Array weights = random.array({bf16, {20, 300}});
  const Array a = random.array({bf16, {35, 300}});
  const std::vector<double> rows = a.values();
  const Array last = Array({1, 300}, {rows.end() - 300, rows.end()}).converted({bf16, {1, 300}});
  const std::vector<double> all = product_of(a, weights).run("tiled").values();
  EXPECT_TRUE(
      are_equal(product_of(last, weights).run("tiled").values(), {all.end() - 20, all.end()}));
}

TEST_P(Amx, BitsDoNotDependOnTheThreads) {
  Random random(5);
  const Array image = random.array(TensorDesc::channels_last(bf16, {1, 44, 19, 21}));
  const Array filters = random.array({bf16, {44, 44, 3, 3}});
  const int threads = num_threads();
  for (Case given :
       {Case{Operator::conv2d, ConvOptions{.padding = 1}, {image, filters}},
        Case{Operator::conv_transpose2d, ConvTransposeOptions{.stride = 2}, {image, filters}}}) {
    // Rounding to bfloat16 would hide most differences.
    given.output = Array(TensorDesc::channels_last(DataType::float32, given.run().shape()));
    for_each_plan(given, [&](const Plan& plan) {
      set_num_threads(1);
      const std::vector<double> alone = given.run(plan).values();
      set_num_threads(7);
      EXPECT_TRUE(are_equal(given.run(plan).values(), alone));
    });
  }
  set_num_threads(threads);
}

TEST_P(Amx, PaddedStepsLeaveInfinitiesAndSubnormalsCountAsZero) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  const auto sums = [](double a, double weight) {
    return product_of(constant({5, 42}, a), constant({2, 42}, weight)).run("tiled").values();
  };
  EXPECT_TRUE(are_equal(sums(1, infinity), std::vector(10, infinity)));
  EXPECT_TRUE(are_equal(sums(-infinity, 1), std::vector(10, -infinity)));
  EXPECT_TRUE(are_equal(sums(0x1p-130, 0x1p100), std::vector(10, 0.0)));
  EXPECT_TRUE(are_equal(sums(0x1p-126, 1), std::vector(10, 42 * 0x1p-126)));
}

INSTANTIATE_TEST_SUITE_P(On, Amx, testing::Bool(),
                         [](const auto& each) { return each.param ? "Model" : "Hardware"; });

TEST(AmxPermission, WithoutItTheVectorTilesRun) {
  if (std::ranges::count(supported_isas(), Isa::avx512_bf16) == 0) GTEST_SKIP() << "no avx512_bf16";
  for (const DataType type : {DataType::bfloat16, DataType::uint8}) {
    EXPECT_EQ(kernels::runs_on_amx(kernels::broadcast_tile(Isa::amx, type)),
              runtime::may_use_amx());
    EXPECT_FALSE(kernels::runs_on_amx(kernels::broadcast_tile(Isa::avx512_bf16, type)));
  }
}

}  // namespace
}  // namespace ranvier::test::amx_test

#endif
