#include "support/samples.h"

#include <cstring>

namespace ranvier::test {
namespace {

void add_image_samples(Random& random, bool channels_last, std::vector<Case>& cases) {
  const auto image = [&](const Dims& shape) {
    return channels_last ? random.channels_last(shape) : random.array(shape);
  };
  const Array deep = image({2, 43, 19, 22});
  const Array residual = image({2, 83, 19, 22});
  const Array wide = image({2, 35, 45, 47});
  cases.push_back(
      {Operator::conv2d,
       ConvOptions{.padding = 1, .epilogue = {Step::add()}, .activation = Activation::relu},
       {deep, random.array({83, 43, 3, 3}), random.array({83}), residual}});
  cases.push_back({Operator::conv2d,
                   ConvOptions{.stride = 2, .activation = Activation::silu},
                   {wide, random.array({70, 35, 1, 1})}});
  cases.push_back({Operator::conv2d,
                   ConvOptions{.epilogue = {Step::add()}},
                   {deep, random.array({83, 43, 1, 1}), random.array({83}), residual}});
  cases.push_back({Operator::conv2d,
                   ConvOptions{.padding = 1, .groups = 35, .epilogue = {Step::add()}},
                   {wide, random.array({35, 1, 3, 3}), random.array({35}), image(wide.shape())}});
  cases.push_back(
      {Operator::conv2d, ConvOptions{.padding = 2}, {deep, random.array({20, 43, 5, 5})}});
  cases.push_back({Operator::conv2d,
                   ConvOptions{.padding = 1, .groups = 9},
                   {image({2, 36, 30, 31}), random.array({36, 4, 3, 3})}});
  cases.push_back({Operator::conv2d,
                   ConvOptions{.padding = 1, .activation = Activation::relu},
                   {deep.converted(TensorDesc::channels_last(DataType::bfloat16, deep.shape())),
                    random.array({DataType::bfloat16, {20, 43, 3, 3}}),
                    random.array({DataType::bfloat16, {20}})}});
  cases.push_back({Operator::conv1d,
                   ConvOptions{.padding = 1},
                   {image({2, 40, 301}), random.array({50, 40, 3})}});
  cases.push_back({Operator::conv3d,
                   ConvOptions{.padding = 1, .groups = 2},
                   {image({1, 18, 4, 9, 10}), random.array({20, 9, 3, 3, 3})}});
  cases.push_back(
      {Operator::max_pool2d, PoolOptions{.kernel_size = 3, .stride = 2, .padding = 1}, {wide}});
  cases.push_back(
      {Operator::avg_pool2d, PoolOptions{.kernel_size = 3, .stride = 1, .padding = 1}, {wide}});
  cases.push_back({Operator::adaptive_avg_pool2d, AdaptivePoolOptions{}, {wide}});
  cases.push_back(
      {Operator::max_pool2d,
       PoolOptions{.kernel_size = 2},
       {random.array(channels_last ? TensorDesc::channels_last(DataType::bfloat16, wide.shape())
                                   : TensorDesc(DataType::bfloat16, wide.shape()))}});
  cases.push_back({Operator::elementwise,
                   ElementwiseOptions{.epilogue = {Step::mul()}, .activation = Activation::gelu},
                   {wide, random.array({35, 1, 1})}});
  const Array large = image({2, 35, 70, 71});
  cases.push_back({Operator::reorder,
                   ReorderOptions{},
                   {large},
                   Array(TensorDesc::from_tag(DataType::bfloat16, large.shape(), "nChw16c"))});
}

std::vector<MoreSamples::Add>& registered() {
  static std::vector<MoreSamples::Add> all;
  return all;
}

}  // namespace

MoreSamples::MoreSamples(Add add) noexcept { registered().push_back(add); }

std::vector<Case> samples() {
  Random random(1);
  std::vector<Case> cases;
  for (const bool channels_last : {false, true}) add_image_samples(random, channels_last, cases);
  cases.push_back({Operator::linear,
                   MatmulOptions{.epilogue = {Step::add()}, .activation = Activation::tanh},
                   {random.array({77, 301}), random.array({205, 301}), random.array({205}),
                    random.array({77, 205})}});
  cases.push_back(
      {Operator::linear, MatmulOptions{}, {random.array({2, 2501}), random.array({131, 2501})}});
  cases.push_back(
      {Operator::matmul, MatmulOptions{}, {random.array({1, 101}), random.array({101, 4500})}});
  cases.push_back(
      {Operator::matmul, MatmulOptions{}, {random.array({9, 50, 67}), random.array({9, 67, 83})}});
  cases.push_back({Operator::matmul,
                   MatmulOptions{},
                   {random.array({301, 13, 11}), random.array({301, 11, 19})}});
  for (const MoreSamples::Add add : registered()) add(random, cases);
  return cases;
}

void for_each_sample(const std::function<void(const Case&, const Plan&)>& visit) {
  for (const Case& given : some_of(samples())) {
    SCOPED_TRACE(to_string(given.problem()));
    for_each_plan(given, [&](const Plan& plan) {
      // These tests compare bits and count allocations, which that back end waives.
      if (!plan.candidate().starts_with("acl")) visit(given, plan);
    });
  }
}

Array run_once(const Case& given) {
  const Problem problem = given.problem();
  const std::vector<TensorDesc> descs = infer_outputs(given.op, given.options, problem.inputs);
  std::vector<Array> outputs{given.fresh_output(descs[0])};
  for (const TensorDesc& other : std::span(descs).subspan(1)) outputs.emplace_back(other);
  run(given.op, given.options, given.views(), std::vector<View>(outputs.begin(), outputs.end()));
  return outputs[0];
}

testing::AssertionResult have_same_bits(const Array& actual, const Array& expected) {
  if (actual.desc() != expected.desc()) {
    return testing::AssertionFailure()
           << to_string(actual.desc()) << " is not " << to_string(expected.desc());
  }
  const auto bytes = actual.bytes();
  if (std::memcmp(bytes.data(), expected.bytes().data(), bytes.size()) == 0) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure()
         << "the bits differ: " << are_equal(actual.values(), expected.values()).message();
}

}  // namespace ranvier::test
