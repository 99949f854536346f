#include <optional>

#include "kinds/convolutions.h"
#include "text.h"

namespace ranvier::bench {
namespace {

/// With the same padding on both sides, as PyTorch needs it, wherever output padding can make up
/// the difference.
ConvTransposeOptions transposed_options(Window window) {
  Dims output_padding;
  for (Axis& axis : window) {
    const std::int64_t difference = axis.before - axis.after;
    const bool is_symmetric = difference >= 0 && difference < std::max(axis.stride, axis.dilation);
    output_padding.push_back(is_symmetric ? difference : std::max<std::int64_t>(-axis.after, 0));
    axis.after += output_padding.back();
  }
  auto options = window_options<ConvTransposeOptions>(window);
  options.output_padding = PerAxis(output_padding);
  return options;
}

Case parse_deconv(std::string_view text, const Modifiers& modifiers) {
  return parse_convolution(text, modifiers, WindowKind::transposed);
}

/// The input position that reaches `output` through `tap`, if there is one.
std::optional<std::int64_t> source_of(const Axis& axis, std::int64_t output, std::int64_t tap) {
  const std::int64_t spread = output + axis.before - tap * axis.dilation;
  if (spread < 0 || spread % axis.stride != 0 || spread / axis.stride >= axis.input) return {};
  return spread / axis.stride;
}

Expected expect_deconv(const Case& c, const Data& data, const Dims& index) {
  const Tensor& input = data.inputs.front();
  const Tensor& weights = data.inputs[weights_input];
  const std::int64_t filters = weights.desc().size(1);
  const std::int64_t channels = weights.desc().size(0) / c.options<ConvTransposeOptions>().groups;
  const std::int64_t first_channel = index[1] / filters * channels;

  ProductSum sum(c, data, index, index[1]);
  const auto walk = [&](const auto& self, int dim, std::int64_t pixel,
                        std::int64_t weight) -> void {
    if (dim == index.size()) {
      for (auto channel = first_channel; channel < first_channel + channels; ++channel) {
        sum.add(load(input, pixel + input.desc().offset(1, channel)),
                load(weights, weight + weights.desc().offset(0, channel)));
      }
      return;
    }
    const Axis& axis = c.window[static_cast<std::size_t>(dim - 2)];
    for (std::int64_t tap = 0; tap < axis.kernel; ++tap) {
      if (const auto source = source_of(axis, index[dim], tap)) {
        self(self, dim + 1, pixel + input.desc().offset(dim, *source),
             weight + weights.desc().offset(dim, tap));
      }
    }
  };
  walk(walk, 2, input.desc().offset(0, index[0]), weights.desc().offset(1, index[1] % filters));
  return sum.expected();
}

/// Neither inserted zeros nor the outputs that padding cuts are counted.
double deconv_flops(const Case& c) {
  const TensorDesc& weights = c.input(weights_input);
  double count = 2 * static_cast<double>(c.output().size(0) * weights.size(0) * weights.size(1));
  for (const Axis& axis : c.window) {
    double products = 0;
    for (std::int64_t output = 0; output < axis.output; ++output) {
      for (std::int64_t tap = 0; tap < axis.kernel; ++tap) {
        if (source_of(axis, output, tap)) ++products;
      }
    }
    count *= products;
  }
  return count;
}

std::string draw_deconv(Random& random, Modifiers& /*modifiers*/) {
  const std::int64_t inputs = random.channels();
  const std::int64_t outputs = random.one_in(8) ? random.pick({1, 3, 21}) : random.channels();
  const std::string channels = concat("mb", random.batch(), "ic", inputs, "oc", outputs);
  if (random.one_in(5)) {  // A vocoder's.
    const std::int64_t stride = random.pick({2, 4, 8});
    return concat(channels, "iw", random.between(20, 2000), "kw", 2 * stride, "sw", stride, "pw",
                  stride / 2);
  }
  const std::int64_t side = random.side();
  return concat(channels, "ih", side, "oh", 2 * side, "kh", random.pick({2, 2, 3, 4, 4, 5}), "sh2");
}

}  // namespace

Case deconv_case(const WindowDescriptor& descriptor, const Modifiers& modifiers) {
  const auto& [groups, batch, inputs, outputs, window] = descriptor;

  const ProductTypes types = parse_product_types(modifiers.dt);
  Case c = window_case(
      descriptor, modifiers,
      has_8_bits(types.source) ? Operator::quantized_conv_transpose1d : Operator::conv_transpose1d);
  const Dims weights = per_axis(window, &Axis::kernel, {inputs, outputs / groups});
  c.problem.inputs.push_back(tagged(types.weights, weights, modifiers.wtag));
  c.depth = inputs / groups;
  for (const Axis& axis : window) c.depth *= (axis.kernel + axis.stride - 1) / axis.stride;
  finish_weighted_case(modifiers, /*channel_dim=*/1, /*is_layer=*/true, c);

  auto options = transposed_options(window);
  options.groups = groups;
  options.epilogue = c.epilogue;
  options.precision = c.precision;
  options.algorithm = parse_conv_algorithm(modifiers.alg);
  c.problem.options = options;
  c.shape = concat(inputs, ">", outputs, " ", describe(descriptor), describe_formats(modifiers));
  return c;
}

const Kind deconv_kind{
    .name = "deconv",
    .help = "Transposed convolutions, such as mb1ic128ih28oc64kh4sh2ph1",
    .modifiers =
        "dir alg mb dt bia-dt stag wtag dtag attr-post-ops attr-scales attr-zero-points "
        "attr-fpmath weights",
    .parse = parse_deconv,
    .expect = expect_deconv,
    .draw = draw_deconv,
    .flops = deconv_flops,
};

}  // namespace ranvier::bench
