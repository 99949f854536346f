#include "support/quantized.h"

#include <bit>
#include <cmath>

#include "ops/checks.h"

namespace ranvier::test {
namespace {

/// One element, or the shape `each`.
Array parameter(Random& random, DataType type, const Dims& each,
                const std::function<double()>& draw) {
  const Dims shape = each.empty() || random.chance(0.5) ? Dims() : each;
  const Array array{TensorDesc(type, shape)};
  std::vector<double> values(static_cast<std::size_t>(product(shape)));
  std::ranges::generate(values, draw);
  array.assign(values);
  return array;
}

Quantization random_quantization(Random& random) {
  const DataType type = byte_type(random);
  return {type, random.pick({0.5F, 1.0F, 2.0F}), ops::lowest_of(type) + random.between(0, 255)};
}

/// Mostly the lists that end in registers, and some that do not.
void add_steps(Random& random, Case& given, const TensorDesc& output) {
  Epilogue steps;
  const auto maybe_clamp = [&] {
    if (random.chance(0.4))
      steps.push_back(Step::apply(
          random.pick<ActivationFn>({Activation::relu, {Activation::clip, -20.5F, 60}})));
  };
  maybe_clamp();
  if (random.chance(0.1)) steps.push_back(Step::apply(Activation::abs));
  const bool to_bytes = random.chance(0.7);
  if (random.chance(0.4)) {
    const Quantization inner = random_quantization(random);
    steps.insert(steps.end(), {Step::quantize(inner), Step::dequantize(inner)});
  }
  const bool adds = random.chance(0.4);
  const Quantization addend = to_bytes ? random_quantization(random) : Quantization();
  if (adds) steps.push_back(Step::add(addend));
  maybe_clamp();
  const Quantization last = to_bytes ? random_quantization(random) : Quantization();
  if (to_bytes) steps.push_back(Step::quantize(last));

  const DataType type = to_bytes ? last.dtype : random.float_type(0.2);
  const TensorDesc layout =
      random.chance(0.6) ? ops::with_type(output, type) : random.layout(type, output.shape());
  given.output = Array(layout);
  if (adds) {
    const DataType addend_type = to_bytes ? addend.dtype : DataType::float32;
    const Array operand =
        random.array(random.chance(0.8) ? ops::with_type(layout, addend_type)
                                        : random.layout(addend_type, output.shape()));
    given.inputs.push_back(
        operand.converted(operand.desc(), [](double x) { return std::round(x); }));
  }
  given.change_steps([&](Epilogue& epilogue, ActivationFn&) { epilogue = steps; });
}

}  // namespace

DataType byte_type(Random& random) { return random.pick({DataType::int8, DataType::uint8}); }

void add_random_quantization(Random& random, Case& given) {
  const TensorDesc input = given.inputs[0].desc();
  const TensorDesc weights = given.inputs[1].desc();
  const TensorDesc sums = infer_outputs(given.op, given.options, {input, weights})[0];
  const auto* const matmul = std::get_if<MatmulOptions>(&given.options);
  const Dims channels = {sums.size(matmul != nullptr ? -1 : 1 - weights.rank())};
  Dims rows;
  if (matmul != nullptr && !matmul->transpose_a && random.chance(0.5)) {
    rows = input.shape();
    rows.back() = 1;
  }
  given.inputs.resize(std::size(ops::quantized_input_names));
  const auto any_byte = [&] { return static_cast<double>(random.between(0, 255)); };
  if (random.chance(0.7))
    given.inputs[ops::input_zero_point_input] = parameter(random, input.type(), rows, any_byte);
  if (random.chance(0.4))
    given.inputs[ops::weight_zero_point_input] =
        parameter(random, weights.type(), channels, any_byte);
  if (random.chance(0.25)) {
    given.output = Array(random.layout(DataType::int32, sums.shape()));
    return;
  }

  const Index depth = weights.element_count() / std::max<Index>(channels[0], 1);
  const int shift = 6 + (64 - std::countl_zero(static_cast<std::uint64_t>(depth))) / 2;
  given.inputs[ops::input_scale_input] =
      parameter(random, random.float_type(0.1), rows, [&] { return random.pick({0.5, 1.0}); });
  given.inputs[ops::weight_scale_input] = parameter(random, DataType::float32, channels, [&] {
    return std::ldexp(random.pick({0.5, 1.0}), -shift);
  });
  if (random.chance(0.7)) {
    const bool in_sums =
        given.inputs[ops::input_scale_input].desc().element_count() == 1 && random.chance(0.5);
    const Index most = in_sums ? 30000 : 30;
    const Array bias(TensorDesc(in_sums ? DataType::int32 : DataType::float32, channels));
    for (Index i = 0; i < channels[0]; ++i)
      bias.set({i}, static_cast<double>(random.between(-most, most)));
    given.inputs[ops::product_bias_input] = bias;
  }
  add_steps(random, given, sums);
}

std::vector<double> dequantized_weights(const Case& given) {
  const auto& options = std::get<WeightOnlyOptions>(given.options);
  const auto number = [&](const Array& array, Index row, Index at) {
    if (options.bits == 8 || array.desc().type() != DataType::uint8) return array.get({row, at});
    const double pair = array.get({row, at / 2});
    return at % 2 == 0 ? std::fmod(pair, 16) : std::floor(pair / 16);
  };
  const Array& weight = given.inputs[1];
  const Array& zero_points = given.inputs[4];
  const double middle = weight.desc().type() == DataType::int8 ? 0 : options.bits == 4 ? 8 : 128;
  std::vector<double> values;
  for (Index row = 0; row < weight.shape()[0]; ++row) {
    for (Index k = 0; k < given.inputs[0].shape().back(); ++k) {
      const Index group = options.group_size == 0 ? 0 : k / options.group_size;
      const double zero = zero_points.desc().present() ? number(zero_points, row, group) : middle;
      values.push_back((number(weight, row, k) - zero) * given.inputs[3].get({row, group}));
    }
  }
  return values;
}

void expect_exact(const Case& given) {
  const std::vector<double> expected = given.run("reference").values();
  for_each_result(given, [&](const Array& result, std::string_view) {
    EXPECT_TRUE(are_equal(result.values(), expected));
  });
}

}  // namespace ranvier::test
