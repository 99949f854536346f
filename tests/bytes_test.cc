// What takes 8-bit tensors without summing their products. Each is exact, or rounds as its
// reference does.

#include "support/quantized.h"
#include "support/samples.h"

namespace ranvier::test::bytes_test {
namespace {

Dims ragged_shape(Random& random) {
  return {random.between(1, 2), random.pick({1, 3, 4, 17, 70}), random.pick({1, 2, 5}),
          random.pick({1, 7, 19})};
}

/// With a scale that is a power of two, sums and products are exact in float32.
Quantization exact_quantization(Random& random, DataType type) {
  return {type, random.pick({0.125F, 0.25F, 0.5F}), random.between(0, 127)};
}

void expect_reference_values(const Case& given) {
  const std::vector<double> expected = given.run("reference").values();
  for_each_result(given, [&](const Array& result, std::string_view) {
    EXPECT_TRUE(are_equal(result.values(), expected));
  });
}

/// Gives it an output of the inferred type, in any layout.
Case in_any_layout(Random& random, Case given) {
  const TensorDesc inferred = infer_outputs(given.op, given.options, given.problem().inputs)[0];
  if (random.chance(0.6)) given.output = Array(random.layout(inferred.type(), inferred.shape()));
  return given;
}

TEST(Quantize, AnyLayoutsAndScales) {
  Random random(1);
  for (int i = 0; i < case_count(60); ++i) {
    const Dims shape = ragged_shape(random);
    const DataType type = byte_type(random);
    const auto dim = static_cast<int>(random.between(0, 3));
    const auto each = [&] { return random.chance(0.6) ? Dims{shape[dim]} : Dims{}; };
    const Array drawn = random.array(each());
    const Array scale = drawn.converted(drawn.desc(), [](double x) { return 0.01 + x * x / 50; });
    const Array zero_point = random.array({type, each()});
    const Array floats = random.array(random.layout(random.float_type(0.2), shape));
    const Array bytes = random.array(random.layout(type, shape));
    const QuantizeOptions options{.dim = dim};
    const DynamicQuantizeOptions dynamic{type, random.chance(0.5)};
    for (const Case& given : {Case{Operator::quantize, options, {floats, scale, zero_point}},
                              Case{Operator::dequantize, options, {bytes, scale, zero_point}}}) {
      expect_reference_values(in_any_layout(random, given));
    }
    expect_reference_values({Operator::quantize_dynamic, dynamic, {floats}});
  }
}

TEST(Quantize, StepsInAnyOrderAndLayouts) {
  Random random(2);
  for (int i = 0; i < case_count(150); ++i) {
    const Dims shape = ragged_shape(random);
    const auto any = [&] { return exact_quantization(random, byte_type(random)); };
    const Quantization first = any();
    Epilogue steps{Step::dequantize(first)};
    std::vector inputs{random.array(random.layout(first.dtype, shape))};
    for (Index count = random.pick({0, 1, 1, 1, 2}); count > 0; --count) {
      const Quantization next = any();
      Dims operand = shape;
      for (Index& size : operand) size = random.chance(0.3) ? 1 : size;
      steps.push_back(count == 1 && random.chance(0.4) ? Step::mul(next) : Step::add(next));
      inputs.push_back(random.array(random.layout(next.dtype, operand)));
      if (count > 1) steps.insert(steps.end(), {Step::quantize(next), Step::dequantize(any())});
    }
    if (random.chance(0.5)) steps.push_back(Step::apply({Activation::clip, -7.3F, 11}));
    if (random.chance(0.8)) steps.push_back(Step::quantize(any()));
    expect_reference_values(in_any_layout(
        random, {Operator::elementwise, ElementwiseOptions{.epilogue = steps}, inputs}));
  }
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
    expect_reference_values(in_any_layout(random, given));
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
    for (const Case& given : cases) expect_reference_values(in_any_layout(random, given));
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
