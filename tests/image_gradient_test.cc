#include <cmath>

#include "support/draw/draw.h"
#include "support/samples.h"

namespace ranvier::test::image_gradient_test {
namespace {

Array indices_below(Random& random, const TensorDesc& desc, Index end) {
  const Array indices(desc);
  std::vector<double> values(static_cast<std::size_t>(desc.element_count()));
  for (double& value : values) value = static_cast<double>(random.between(0, end - 1));
  indices.assign(values);
  return indices;
}

/// The gradient of a 3x3 maximum of stride 2, with the indices of a forward pass.
Case max_gradient(Random& random, const Array& input) {
  const PoolOptions options{.kernel_size = 3, .stride = 2, .padding = 1, .return_indices = true};
  const auto descs = infer_outputs(Operator::max_pool2d, options, {input.desc()});
  const Array maxima(descs[0]);
  const Array indices(descs[1]);
  run(Operator::max_pool2d, options, {input}, {maxima, indices});
  return {Operator::max_pool_backward,
          PoolBackwardOptions{options, {input.shape()[2], input.shape()[3]}},
          {random.array(descs[0]), indices}};
}

void add_samples(Random& random, std::vector<Case>& cases) {
  cases.push_back(max_gradient(random, random.channels_last({1, 70, 57, 61})));
  cases.push_back({Operator::avg_pool_backward,
                   PoolBackwardOptions{{.kernel_size = 3, .stride = 2}, {62, 75}},
                   {random.array({1, 41, 30, 37})}});
  cases.push_back({Operator::adaptive_avg_pool_backward,
                   AdaptivePoolBackwardOptions{{}, {23, 19}},
                   {random.channels_last({3, 301, 1, 1})}});
  cases.push_back(
      {Operator::interpolate_backward,
       InterpolateBackwardOptions{{.scale_factor = {2}, .mode = Interpolation::bilinear}, {27, 31}},
       {random.channels_last({1, 70, 54, 62})}});
  cases.push_back(
      {Operator::embedding_backward,
       EmbeddingBackwardOptions{.num_weights = 150},
       {random.array({3, 41, 1100}), indices_below(random, {DataType::int64, {3, 41}}, 150)}});
}

const MoreSamples image_gradients(add_samples);

void expect_near_reference(const Case& given) {
  const std::vector<double> expected = given.run("reference").values();
  for_each_result(given, [&](const Array& result, std::string_view candidate) {
    EXPECT_TRUE(are_close(result.values(), expected, [&](std::size_t i) {
      return 5e-5 + 2 * rounding_error(result.desc().type(), expected[i]);
    })) << candidate;
    EXPECT_TRUE(result.gaps_are_intact());
  });
}

TEST(ImageGradient, RandomProblemsInAnyLayout) {
  for_each_drawn(130, draw_pool_backward,
                 operators(Operator::max_pool_backward, Operator::adaptive_avg_pool_backward),
                 expect_near_reference);
  for_each_drawn(70, draw_interpolate, {Operator::interpolate_backward}, expect_near_reference);
}

TEST(ImageGradient, BandsOfALargeImageMeet) {
  Random random(1);
  expect_near_reference(max_gradient(random, random.channels_last({1, 33, 70, 81})));
  expect_near_reference(max_gradient(random, random.array({1, 1, 401, 400})));
}

TEST(EmbeddingGradient, RandomProblemsInAnyLayout) {
  for_each_drawn(40, draw_embedding, {Operator::embedding_backward}, expect_near_reference);
}

}  // namespace
}  // namespace ranvier::test::image_gradient_test
