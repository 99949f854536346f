#include "support/quantized.h"
#include "support/samples.h"

namespace ranvier::test::quantized_depthwise_test {
namespace {

TEST(QuantizedDepthwise, RandomConvolutionsAreExact) {
  Random random(5);
  for (int i = 0; i < case_count(100); ++i) {
    const auto rank = random.pick<Index>({1, 2, 2, 2, 3});
    const auto width = random.pick<Index>({1, 1, 1, 1, 4, 8, 16, 32});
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

TEST(QuantizedDepthwise, SquareKernelsThatEndInBytesAreExact) {
  Random random(7);
  for (int i = 0; i < case_count(60); ++i) {
    const auto side = random.pick<Index>({3, 5});
    const auto channels = random.pick<Index>({5, 32, 64, 83});
    const DataType type = byte_type(random);
    const DataType output = byte_type(random);
    const Dims image{random.between(1, 2), channels, side + random.between(0, 3),
                     side + random.between(0, 6)};
    const auto zero =
        static_cast<std::int32_t>(random.between(0, 255) - (output == DataType::int8 ? 128 : 0));
    const Step quantize = Step::quantize({output, random.pick<float>({0x1p-20F, 2, 8, 8}), zero});
    const auto each_axis = [&](Index low, Index high) {
      return PerAxis(Dims{random.between(low, high), random.between(low, high)});
    };
    std::vector<double> scales(static_cast<std::size_t>(channels));
    for (double& scale : scales) scale = random.pick<double>({0.125, 0.25, 0.5});
    expect_exact(
        {Operator::quantized_conv2d,
         ConvOptions{
             .stride = each_axis(1, 2),
             .padding = Padding::asymmetric(each_axis(0, side), each_axis(0, side)),
             .groups = channels,
             .epilogue = random.chance(0.5)
                             ? Epilogue{quantize}
                             : Epilogue{Step::apply({Activation::clip, -75, 301}), quantize}},
         {random.array(random.chance(0.8) ? TensorDesc::channels_last(type, image)
                                          : random.layout(type, image)),
          random.array({DataType::int8, {channels, 1, side, side}}),
          random.array({DataType::int8, {channels}}).converted({DataType::float32, {channels}}),
          Array({}, {0.125}), random.array({type, {}}), Array({channels}, scales)}});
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

TEST(QuantizedDots, FewRowsOrColumnsOfRowMajorOperandsAreExact) {
  Random random(8);
  for (int i = 0; i < case_count(60); ++i) {
    const auto rows = random.pick<Index>({1, 1, 2, 3, 5, 70});
    const auto depth = random.pick<Index>({1, 6, 64, 131});
    const Index columns = rows > 5 ? random.between(1, 6) : random.pick<Index>({3, 64, 150});
    const bool linear = random.chance(0.5);
    Case given{
        linear ? Operator::quantized_linear : Operator::quantized_matmul,
        MatmulOptions{},
        {random.array({byte_type(random), {rows, depth}}),
         random.array({byte_type(random), linear ? Dims{columns, depth} : Dims{depth, columns}})}};
    add_random_quantization(random, given);
    expect_exact(given);
  }
}

void add_samples(Random& random, std::vector<Case>& cases) {
  for (const Operator op : {Operator::quantized_linear, Operator::quantized_matmul}) {
    cases.push_back({op,
                     MatmulOptions{},
                     {random.array({DataType::int8, {2, 1100}}),
                      random.array({DataType::int8, {1100, 1100}})}});
  }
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
}

const MoreSamples quantized_depthwise_samples(add_samples);

}  // namespace
}  // namespace ranvier::test::quantized_depthwise_test
