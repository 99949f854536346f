// Rows: the launch changes with their length and their number.

#include <numbers>
#include <numeric>

#include "core/message.h"
#include "cuda/fixture.h"

namespace ranvier::test::cuda_test {
namespace {

/// A function of this type checks operators on one matrix of rows.
using RowCheck = void (*)(Random& random, const TensorDesc& rows);

Array parameters(Random& random, const TensorDesc& rows) {
  return random.array({random.pick({rows.type(), float32}), {rows.size(-1)}});
}

void check_norms(Random& random, const TensorDesc& rows) {
  const Array x = random.array(rows);
  const Array skip = random.array(rows);
  const Array weight = parameters(random, rows);
  const Array bias = random.array(weight.desc());
  const bool layer_first = random.chance(0.5);
  expect_reference(
      {layer_first ? Operator::layer_norm : Operator::rms_norm, LayerNormOptions{}, {x, weight}});
  const Case fused{layer_first ? Operator::rms_norm : Operator::layer_norm,
                   LayerNormOptions{.return_sum = true},
                   {x, weight, bias, skip}};
  const bool in_place = rows == TensorDesc(rows.type(), rows.shape()) && random.chance(0.5);
  expect_reference(fused, {Bound(), {0, 0x1p-23}},
                   in_place ? std::vector{0, 3} : std::vector<int>());
}

void check_gradients(Random& random, const TensorDesc& rows) {
  const auto maybe = [&] { return random.chance(0.5) ? random.array(rows) : Array(); };
  const Array weight = random.chance(0.8) ? parameters(random, rows) : Array();
  // A gradient's error scales with 1 / deviation, which this eps bounds for the shortest rows.
  const NormBackwardOptions options{.eps = 0.25, .parameter_gradients = random.chance(0.8)};
  expect_reference({random.pick({Operator::layer_norm_backward, Operator::rms_norm_backward}),
                    options,
                    {random.array(rows), random.array(rows), weight, maybe(), maybe()}},
                   {Bound(), {.absolute = 1e-5 * std::sqrt(rows.size(0))}});
}

void check_softmax(Random& random, const TensorDesc& rows) {
  const Array x = random.array(rows);
  const bool in_place = rows == TensorDesc(rows.type(), rows.shape()) && random.chance(0.5);
  expect_reference({Operator::softmax, SoftmaxOptions{}, {x}}, {{0, 5e-6}},
                   in_place ? std::vector{0} : std::vector<int>());
  expect_reference({Operator::log_softmax, SoftmaxOptions{}, {x}}, {{5e-6, 5e-6}});
}

struct RowOperators {
  const char* name;
  RowCheck check;
};

constexpr RowOperators row_operators[] = {
    {"norms", check_norms}, {"gradients", check_gradients}, {"softmax", check_softmax}};

class CudaRows : public Cuda,
                 public testing::WithParamInterface<std::tuple<RowOperators, DataType>> {
 protected:
  static DataType type() { return std::get<1>(GetParam()); }

  void check(const TensorDesc& rows) {
    if (!HasFailure()) std::get<0>(GetParam()).check(random, rows);
  }
};

INSTANTIATE_TEST_SUITE_P(, CudaRows,
                         testing::Combine(testing::ValuesIn(row_operators),
                                          testing::Values(float32, float16, bfloat16)),
                         [](const auto& each) {
                           return concatenate(std::get<0>(each.param).name, '_',
                                              std::get<1>(each.param));
                         });

TEST_P(CudaRows, Short) {
  std::vector<Index> lengths(70);
  std::iota(lengths.begin(), lengths.end(), 1);
  for (const Index length : some_of(lengths)) check({type(), {random.pick({1, 5, 37}), length}});
}

TEST_P(CudaRows, OfAWarpOrABlock) {
  for (const Index length :
       {127, 128, 129, 256, 264, 512, 768, 1000, 1024, 2048, 2049, 4096, 5120, 8191, 8192, 8193}) {
    check({type(), {random.pick({2, 5}), length}});
  }
}

TEST_P(CudaRows, Long) {
  for (const Index length : {16384, 16385, 32768, 50257, 65536, 65537, 300'000})
    check({type(), {2, length}});
}

TEST_P(CudaRows, SoManyThatABlockTakesSeveral) {
  for (const Dims& shape : some_of<Dims>({{70'001, 8}, {20'011, 33}, {2311, 264}, {301, 4104}}))
    check({type(), shape});
}

TEST_P(CudaRows, HundredsOfLongOnes) { check({type(), {case_count(270), 16'392}}); }

TEST_P(CudaRows, Strided) {
  for (const Index length : {24, 1000, 9000}) {
    for (const Dims& strides : {Dims{length + 8, 1}, Dims{length + 3, 1}, Dims{-length, 1},
                                Dims{2 * length, 2}, Dims{1, 3}}) {
      check({type(), {3, length}, strides});
    }
  }
}

TEST_F(Cuda, GradientsOfNoRowsAreZero) {
  for (const Operator op : {Operator::layer_norm_backward, Operator::rms_norm_backward}) {
    const Array none({0, 40}, {0});
    const Case given{op, NormBackwardOptions{}, {none, none, random.array({40})}};
    for_each_gpu_plan(given.problem(), [&](const Plan& plan) {
      const std::vector<Array> results = GpuCall(given, plan).run();
      for (const int o : {1, 2}) EXPECT_TRUE(are_equal(results[o].values(), std::vector(40, 0.0)));
    });
  }
}

TEST_F(Cuda, GroupNormInBothLayouts) {
  for (const DataType type : {float32, float16, bfloat16}) {
    for (const auto& [shape, groups] :
         {std::pair{Dims{3, 6, 5, 7}, 3}, std::pair{Dims{2, 64, 8, 8}, 32},
          std::pair{Dims{2, 20, 33, 31}, 2}, std::pair{Dims{1, 8, 129, 131}, 1}}) {
      const Array weight = random.array({random.pick({type, float32}), {shape[1]}});
      const Array bias = random.array(weight.desc());
      for (const auto& desc : {TensorDesc(type, shape), TensorDesc::channels_last(type, shape)}) {
        const GroupNormOptions options{
            .num_groups = groups, .activation = random.pick({Activation::none, Activation::silu})};
        expect_reference({Operator::group_norm, options, {random.array(desc), weight, bias}});
      }
    }
  }
}

TEST_F(Cuda, NormsAtTheEndsOfTheRange) {
  for (const Index length : {4, 256, 4096, 70'000}) {
    // A quarter of the values are `size`, and the others its negative.
    const auto pattern = [&](double first, double others) {
      std::vector<double> values(length, others);
      for (Index i = 0; i < length; i += 4) values[i] = first;
      return values;
    };
    const double root = std::numbers::sqrt3;
    for (const double size : {3e38, 1e20, 1e-25}) {
      const Array x({1, 1, length}, pattern(size, -size));
      expect_values({Operator::layer_norm, LayerNormOptions{.eps = 0}, {x}},
                    pattern(root, -1 / root), 1e-5);
      expect_values({Operator::group_norm, GroupNormOptions{.eps = 0}, {x}},
                    pattern(root, -1 / root), 1e-5);
      expect_values({Operator::rms_norm, LayerNormOptions{.eps = 0}, {x}}, pattern(1, -1), 1e-5);
    }
  }
}

TEST_F(Cuda, AnUnusualRowLeavesTheOthersAlone) {
  for (const Index length : {16, 300, 4096, 40'000}) {
    const Array x = random.array({7, length});
    for (Index i = 0; i < length; ++i) x.set({1, i}, x.get({1, i}) + 1e6);
    x.set({3, 0}, 1e30);
    x.set({4, 0}, 1e4);
    x.set({5, length - 1}, NAN);
    expect_reference({Operator::layer_norm, LayerNormOptions{}, {x}});
    expect_reference({Operator::rms_norm, LayerNormOptions{}, {x}});
    expect_reference({Operator::softmax, SoftmaxOptions{}, {x}}, {{0, 5e-6}});
  }
}

TEST_F(Cuda, SoftmaxOfARowThatIsMostlyMasked) {
  for (const Index length : {64, 4096, 70'000}) {
    const Array x({3, length}, {-HUGE_VAL});
    x.set({0, length - 1}, 2);
    x.set({1, 0}, -1e30);
    for (const Operator op : {Operator::softmax, Operator::log_softmax})
      expect_reference({op, SoftmaxOptions{}, {x}}, {{0, 0}});
  }
}

}  // namespace
}  // namespace ranvier::test::cuda_test
