// The gradients of activations, softmax and the norms of channels. Python's tests hold the
// references to PyTorch.

#include <algorithm>
#include <cmath>
#include <iterator>
#include <numeric>

#include "support/draw/draw.h"
#include "support/pools.h"
#include "support/samples.h"

namespace ranvier::test::channel_backward_test {
namespace {

using Outputs = std::vector<Array>;

/// Each output must be within 1e-5 of `floor` plus its largest value.
void expect_reference(const Case& given, double floor = 1) {
  SCOPED_TRACE(to_string(given.problem()));
  const Outputs expected = given.run_all(Plan(given.problem(), "reference"));
  for_each_isa([&] {
    const Outputs results = given.run_all(Plan(given.problem()));
    for (std::size_t which = 0; which < results.size(); ++which) {
      const std::vector<double> wanted = expected[which].values();
      double largest = 0;
      for (const double value : wanted) largest = std::fmax(largest, std::abs(value));
      const auto bound = [&](std::size_t i) {
        return 1e-5 * (floor + largest) +
               2 * rounding_error(results[which].desc().type(), wanted[i]);
      };
      EXPECT_TRUE(are_close(results[which].values(), wanted, bound)) << "output " << which;
      EXPECT_TRUE(results[which].gaps_are_intact());
    }
  });
}

enum class Layouts : std::uint8_t { row_major, channels_last, any };

/// One case of each operator.
std::vector<Case> cases_of(Random& random, const Dims& shape, DataType type, Layouts layouts) {
  const auto tensor = [&] {
    if (layouts == Layouts::any) return random.array(random.layout(type, shape));
    return random.array(layouts == Layouts::row_major ? TensorDesc(type, shape)
                                                      : TensorDesc::channels_last(type, shape));
  };
  const Array g = tensor();
  const Array x = tensor();
  const Array y = tensor();
  const Array w = random.array(random.layout(type, {shape[1]}));
  const Array variance = w.converted(w.desc(), [](double value) { return 1 + value * value; });
  const BatchNormBackwardOptions gated{.training = random.chance(0.7),
                                       .function = {Activation::clip, -0.5F, 1},
                                       .parameter_gradients = random.chance(0.7),
                                       .residual_gradient = random.chance(0.5)};
  const SoftmaxOptions along{.dim = random.between(0, shape.size() - 1)};
  const ActivationFn function = random.pick({Activation::relu, Activation::gelu, Activation::sin});
  return {
      {Operator::batch_norm_backward, gated, {g, x, w, w, variance, {}, y}},
      {random.pick({Operator::batch_norm_backward, Operator::instance_norm_backward}),
       BatchNormBackwardOptions{.eps = 0.1},
       {g, x, w}},
      {Operator::group_norm_backward,
       GroupNormBackwardOptions{.num_groups = std::gcd(shape[1], 6), .eps = 0.1},
       {g, x, w}},
      {Operator::prelu_backward, MapOptions{}, {g, x, random.chance(0.7) ? w : Array({1}, {0.25})}},
      {random.pick({Operator::softmax_backward, Operator::log_softmax_backward}), along, {g, y}},
      {Operator::activation_backward, ActivationBackwardOptions{function}, {g, x}},
      {Operator::local_response_norm_backward,
       LocalResponseNormOptions{.size = random.between(1, 5), .alpha = 0.5},
       {g, x}},
      {Operator::batch_norm,
       BatchNormOptions{.training = true,
                        .eps = 0.1,
                        .epilogue = {Step::add()},
                        .activation = Activation::relu,
                        .return_statistics = true},
       {x, {}, {}, w, w, {}, y}}};
}

TEST(ChannelBackward, RandomLayoutsAndTypes) {
  const auto check = [](const Case& given) { expect_reference(given); };
  std::vector<Operator> all = operators(Operator::prelu_backward, Operator::instance_norm_backward);
  all.push_back(Operator::local_response_norm_backward);
  for_each_drawn(120, draw_channel_backward, all, check);
  for_each_drawn(30, draw_softmax, {Operator::softmax_backward, Operator::log_softmax_backward},
                 check);
  for_each_drawn(30, draw_activation_backward, {Operator::activation_backward}, check);
}

TEST(ChannelBackward, AMeanFarFromZeroLosesNothing) {
  Random random(1);
  for (const Array& x : {random.array({3, 17, 5, 7}), random.channels_last({3, 17, 5, 7})}) {
    for (const auto& [mean, deviation] : {std::pair(1e6, 1.0), std::pair(0.0, 1e30)}) {
      const Array moved = x.converted(x.desc(), [&](double v) { return mean + v * deviation; });
      expect_reference({Operator::batch_norm_backward,
                        BatchNormBackwardOptions{},
                        {random.array(x.desc()), moved}},
                       0);
    }
  }
}

TEST(ChannelBackward, LocalResponseTakesSquaresPastFloat32) {
  Random random(2);
  const Array x = random.array({1, 7, 19});
  expect_reference(
      {Operator::local_response_norm_backward,
       LocalResponseNormOptions{},
       {random.array(x.desc()), x.converted(x.desc(), [](double v) { return v * 1e20; })}},
      0);
}

TEST(ChannelBackward, NeitherThreadsNorWorkingInPlaceChangeABit) {
  Random random(3);
  HostPool alone(1, in_order);
  HostPool several(7, in_reverse);
  for (const Layouts layouts : {Layouts::row_major, Layouts::channels_last, Layouts::any}) {
    for (const Case& given : cases_of(random, {3, 42, 31, 33}, random.float_type(0.5), layouts)) {
      SCOPED_TRACE(to_string(given.problem()));
      const Plan plan(given.problem());
      const Outputs expected = given.run_all(plan, {.pool = &alone});
      Outputs results(plan.problem().outputs.begin(), plan.problem().outputs.end());
      Case copy = given;
      if (layouts != Layouts::any && given.op != Operator::local_response_norm_backward)
        results[0] = copy.inputs[0] = given.inputs[0].clone();
      plan.run(copy.views(), std::vector<View>(results.begin(), results.end()), {.pool = &several});
      for (std::size_t which = 0; which < results.size(); ++which)
        EXPECT_TRUE(have_same_bits(results[which], expected[which])) << "output " << which;
    }
  }
}

void add_samples(Random& random, std::vector<Case>& cases) {
  std::ranges::copy(cases_of(random, {3, 42, 31, 33}, DataType::float32, Layouts::channels_last),
                    std::back_inserter(cases));
  const Array rows = random.array({4000, 250});
  cases.push_back({Operator::softmax_backward, SoftmaxOptions{}, {rows, rows}});
}

const MoreSamples channel_backward_samples(add_samples);

}  // namespace
}  // namespace ranvier::test::channel_backward_test
