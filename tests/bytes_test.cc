// What takes 8-bit tensors without summing their products. Each is exact, or rounds as its
// reference does.

#include "support/draw/draw.h"
#include "support/quantized.h"
#include "support/samples.h"

namespace ranvier::test::bytes_test {
namespace {

/// Gives it an output of the inferred type, in any layout.
Case in_any_layout(Random& random, Case given) {
  const TensorDesc inferred = given.inferred_output();
  if (random.chance(0.6)) given.output = Array(random.layout(inferred.type(), inferred.shape()));
  return given;
}

TEST(Quantize, AnyLayoutsAndScales) {
  for_each_drawn(180, draw_quantize, operators(Operator::quantize, Operator::quantize_dynamic),
                 expect_exact);
}

TEST(Quantize, BlockedScalesAreRefusedAsSuch) {
  const Array scales(TensorDesc::ordered(DataType::float32, {3}, {0}, {{0, 8}}));
  EXPECT_TRUE(
      fails_with([&] { run(Operator::quantize, QuantizeOptions{}, {Array({2, 3}, {1}), scales}); },
                 {"quantize", "scale", "no blocks"}));
}

TEST(Quantize, StepsInAnyOrderAndLayouts) {
  for_each_drawn(150, draw_byte_steps, {Operator::elementwise}, expect_exact);
}

TEST(Bytes, CopiesAndCastsBetweenAnyLayouts) {
  Random random(3);
  for (int i = 0; i < case_count(150); ++i) {
    const auto size = [&] { return random.pick({1, 2, 3, 4, 7, 9, 16, 31, 33, 67, 130}); };
    const Dims shape{random.between(1, 2), size(), size()};
    const auto type = [&] {
      return random.chance(0.75) ? DataType::int8
                                 : random.pick({DataType::float32, DataType::int32});
    };
    const Array bytes = random.array({DataType::int8, shape});
    expect_values({Operator::reorder,
                   ReorderOptions{},
                   {bytes.converted(random.layout(type(), shape))},
                   Array(random.layout(type(), shape))},
                  bytes.values());
  }
}

TEST(Bytes, TransposesAndSpacedRowsStayInsideTheirTensors) {
  Random random(6);
  for (const Index rows : some_of<Index>({1, 2, 3, 4, 5, 8, 9, 15, 16, 17, 65})) {
    for (const Index columns : {2, 3, 4, 9, 16, 17, 32, 33, 65, 130}) {
      const Dims shape{rows, columns};
      for (const Dims& strides : {Dims{1, rows}, Dims{1, 0}, Dims{2 * columns, 2}, Dims{0, 4}}) {
        const Array input = random.array({DataType::uint8, shape, strides});
        expect_values({Operator::reorder, ReorderOptions{}, {input}}, input.values());
      }
    }
  }
}

TEST(Bytes, PoolInAnyLayouts) {
  Random random(4);
  for (int i = 0; i < case_count(80); ++i) {
    const Dims shape{random.between(1, 2), random.pick({1, 3, 5, 17, 33, 70}), random.between(5, 8),
                     random.between(5, 9)};
    const Array input = random.array(random.layout(byte_type(random), shape));
    const bool averages = random.chance(0.5);
    Case given{averages ? Operator::adaptive_avg_pool2d : Operator::adaptive_max_pool2d,
               AdaptivePoolOptions{.output_size = random.between(1, 6)},
               {input}};
    if (random.chance(0.7)) {
      given.op = averages ? Operator::avg_pool2d : Operator::max_pool2d;
      given.options = PoolOptions{.kernel_size = random.between(2, 3),
                                  .stride = random.between(1, 3),
                                  .padding = random.between(0, 1),
                                  .dilation = random.pick({1, 1, 2}),
                                  .ceil_mode = random.chance(0.5),
                                  .count_include_pad = random.chance(0.5),
                                  .divisor_override = averages ? random.pick({0, 0, 2, -3}) : 0};
    }
    expect_exact(in_any_layout(random, given));
  }
}

TEST(Bytes, MoveBetweenAnyLayouts) {
  Random random(5);
  for (int i = 0; i < case_count(12); ++i) {
    const DataType type = byte_type(random);
    const Dims shape{2, random.pick({4, 36}), 4, random.pick({2, 18})};
    const auto image = [&] { return random.array(random.layout(type, shape)); };
    const Case cases[] = {{Operator::cat, DimOptions{random.between(0, 3)}, {image(), image()}},
                          {Operator::pad, PadOptions{.pad = {1, 2, 3, 0}, .value = 100}, {image()}},
                          {Operator::channel_shuffle, ShuffleOptions{2}, {image()}},
                          {Operator::pixel_shuffle, ShuffleOptions{2}, {image()}},
                          {Operator::pixel_unshuffle, ShuffleOptions{2}, {image()}},
                          {Operator::interpolate, InterpolateOptions{.size = {8, 36}}, {image()}},
                          {Operator::interpolate, InterpolateOptions{.size = 7}, {image()}}};
    for (const Case& given : cases) expect_exact(in_any_layout(random, given));
  }
}

void add_samples(Random& random, std::vector<Case>& cases) {
  const Dims shape{2, 67, 91, 93};
  const Array bytes = random.array(TensorDesc::channels_last(DataType::uint8, shape));
  const Array floats = random.array({2, 67, 41, 43});
  const Quantization q{DataType::uint8, 0.03F, 120};
  const Epilogue product{Step::dequantize(q), Step::mul(q), Step::quantize(q)};
  cases.push_back({Operator::elementwise,
                   ElementwiseOptions{.epilogue = product},
                   {bytes, random.array({DataType::uint8, {1}})}});
  cases.push_back({Operator::quantize, QuantizeOptions{}, {floats, Array({67}, {0.02})}});
  cases.push_back({Operator::quantize_dynamic, DynamicQuantizeOptions{}, {floats}});
  cases.push_back({Operator::avg_pool2d, PoolOptions{.kernel_size = 3, .stride = 2}, {bytes}});
  cases.push_back({Operator::interpolate, InterpolateOptions{.scale_factor = {1, 2}}, {bytes}});
}

const MoreSamples byte_samples(add_samples);

}  // namespace
}  // namespace ranvier::test::bytes_test
