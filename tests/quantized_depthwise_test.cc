#include "support/quantized.h"
#include "support/samples.h"

namespace ranvier::test {
namespace {

TEST(QuantizedDepthwise, RandomConvolutionsAreExact) {
  Random random(5);
  for (int i = 0; i < case_count(100); ++i) {
    const Index rank = random.pick<Index>({1, 2, 2, 2, 3});
    const Index width = random.pick<Index>({1, 1, 1, 4, 8, 16});
    const Index groups =
        width == 1 ? random.pick<Index>({3, 16, 24, 48, 64, 83}) : random.between(2, 80 / width);
    const Index channels = groups * width;
    Dims image = {random.between(1, 2), channels};
    Dims kernel = {channels, width};
    PerAxis stride{Dims()};
    PerAxis dilation{Dims()};
    PerAxis before{Dims()};
    PerAxis after{Dims()};
    for (Index axis = 0; axis < rank; ++axis) {
      const bool is_long = width == 1 && rank < 3 && axis == rank - 1;
      kernel.push_back(random.between(1, is_long ? 9 : rank == 3 ? 2 : 3));
      stride.values.push_back(random.pick<Index>({1, 1, 2, 3}));
      dilation.values.push_back(random.pick<Index>({1, 1, 1, 2, rank == 3 ? 1 : 5}));
      before.values.push_back(random.between(0, 4 - rank));
      after.values.push_back(random.between(0, 4 - rank));
      image.push_back((kernel.back() - 1) * dilation.values.back() +
                      random.between(1, rank == 1 ? 120 / width : 11 - 3 * rank));
    }
    const DataType type = byte_type(random);
    Case given{static_cast<Operator>(static_cast<Index>(Operator::quantized_conv1d) + rank - 1),
               ConvOptions{.stride = stride,
                           .padding = Padding::asymmetric(before, after),
                           .dilation = dilation,
                           .groups = groups},
               {random.array(random.chance(0.6) ? TensorDesc::channels_last(type, image)
                                                : random.layout(type, image)),
                random.array(random.layout(byte_type(random), kernel))}};
    add_random_quantization(random, given);
    expect_exact(given);
  }
}

TEST(QuantizedDepthwise, RowsOfSeveralStripsAreExact) {
  Random random(6);
  for (const Index dilation : {1, 2, 30}) {
    Case given{Operator::quantized_conv2d,
               ConvOptions{.padding = 2 * dilation, .dilation = dilation, .groups = 64},
               {random.array(TensorDesc::channels_last(byte_type(random), {1, 64, 4, 53})),
                random.array({byte_type(random), {64, 1, 5, 5}})}};
    add_random_quantization(random, given);
    expect_exact(given);
  }
}

const MoreSamples quantized_depthwise_samples([](Random& random, std::vector<Case>& cases) {
  for (const Index width : {1, 4}) {
    cases.push_back({Operator::quantized_conv2d,
                     ConvOptions{.padding = 1,
                                 .groups = 80 / width,
                                 .epilogue = {Step::quantize({DataType::uint8, 0.02F, 120})}},
                     {random.array(TensorDesc::channels_last(DataType::uint8, {1, 80, 50, 51})),
                      random.array({DataType::int8, {80, width, 3, 3}}),
                      {},
                      Array({}, {0.01}),
                      Array({}, {3}).converted({DataType::uint8, {}}),
                      Array({}, {0.003})}});
  }
});

}  // namespace
}  // namespace ranvier::test
