#include "kinds/convolutions.h"
#include "text.h"

namespace ranvier::bench {
namespace {

Case parse_conv(std::string_view text, const Modifiers& modifiers) {
  return parse_convolution(text, modifiers, WindowKind::convolution);
}

Expected expect_conv(const Case& c, const Data& data, const Dims& index) {
  const Tensor& input = data.inputs.front();
  const Tensor& weights = data.inputs[weights_input];
  const std::int64_t filter = index[1];
  const std::int64_t channels = weights.desc().size(1);
  const std::int64_t groups = std::get<ConvOptions>(c.problem.options).groups;
  const std::int64_t first_channel = filter / (weights.desc().size(0) / groups) * channels;

  ProductSum sum(c, data, index, filter);
  for_each_tap(c.window, index, [&](const Dims& position, const Dims& tap) {
    const auto pixel = input.desc().offset(position) + input.desc().offset(0, index[0]);
    const auto weight = weights.desc().offset(tap) + weights.desc().offset(0, filter);
    for (std::int64_t channel = 0; channel < channels; ++channel) {
      sum.add(load(input, pixel + input.desc().offset(1, first_channel + channel)),
              load(weights, weight + weights.desc().offset(1, channel)));
    }
  });
  return sum.expected();
}

/// Products with padding are left out, as in benchdnn: no algorithm needs to compute them.
double conv_flops(const Case& c) {
  const auto sizes = {c.output().size(0), c.output().size(1),
                      c.problem.inputs[weights_input].size(1)};
  double count = 2;
  for (const auto size : sizes) count *= static_cast<double>(size);
  for (const Axis& axis : c.window) {
    double inside = 0;
    for (std::int64_t output = 0; output < axis.output; ++output) {
      for_each_tap({axis}, {0, 0, output}, [&](const Dims&, const Dims&) { ++inside; });
    }
    count *= inside;
  }
  return count;
}

std::string draw_conv(Random& random, Modifiers& /*modifiers*/) {
  std::int64_t inputs = random.channels();
  std::int64_t outputs = random.one_in(2) ? inputs : random.channels();
  std::int64_t groups = 1;
  std::int64_t kernel = random.pick({1, 1, 1, 3, 3, 3, 3, 3, 5, 7});
  if (random.one_in(6)) {  // Depthwise, or narrow groups.
    groups = random.one_in(3) ? random.pick({8, 16, 32}) : inputs;
    inputs = outputs = groups == inputs ? inputs : groups * random.pick({4, 8, 16});
    kernel = random.pick({3, 3, 3, 5, 7});
  } else if (random.one_in(12)) {  // A network's first layer.
    inputs = random.pick({1, 3, 3});
    outputs = random.pick({16, 24, 32, 64});
    kernel = random.pick({3, 3, 5, 7});
  }
  const std::int64_t stride = random.pick({1, 1, 1, 2});
  const bool dilated = kernel == 3 && stride == 1 && random.one_in(10);
  const std::int64_t dilation = dilated ? random.pick({2, 4}) : 1;

  const auto axis = [&](char letter, std::int64_t size) {
    std::string text = concat("i", letter, size, "k", letter, kernel);
    if (stride != 1) text += concat("s", letter, stride);
    if (dilated) text += concat("d", letter, dilation - 1);
    return text + concat("p", letter, kernel / 2 * dilation);
  };
  std::string text = groups == 1 ? "" : concat("g", groups);
  text += concat("mb", random.batch(), "ic", inputs, "oc", outputs);
  if (random.one_in(12)) return text + axis('w', random.between(50, 3000));
  if (random.one_in(20)) return text + axis('d', random.between(8, 32));
  text += axis('h', random.side());
  return random.one_in(5) ? text + axis('w', random.side()) : text;
}

}  // namespace

Case conv_case(const WindowDescriptor& descriptor, const Modifiers& modifiers) {
  const auto& [groups, batch, inputs, outputs, window] = descriptor;

  const ProductTypes types = parse_product_types(modifiers.dt);
  Case c = window_case(descriptor, modifiers,
                       has_8_bits(types.source) ? Operator::quantized_conv1d : Operator::conv1d);
  const Dims weights = per_axis(window, &Axis::kernel, {outputs, inputs / groups});
  c.problem.inputs.push_back(tagged(types.weights, weights, modifiers.wtag));
  c.depth = c.problem.inputs[weights_input].element_count() / outputs;
  finish_weighted_case(modifiers, /*channel_dim=*/1, /*is_layer=*/true, c);

  auto options = window_options<ConvOptions>(window);
  options.groups = groups;
  options.epilogue = c.epilogue;
  options.precision = c.precision;
  options.algorithm = parse_conv_algorithm(modifiers.alg);
  c.problem.options = options;
  c.shape = concat(inputs, ">", outputs, " ", describe(descriptor), describe_formats(modifiers));
  return c;
}

const Kind conv_kind{
    .name = "conv",
    .help = "Convolutions, such as mb1ic64ih56oc64kh3ph1",
    .modifiers =
        "dir alg mb dt bia-dt stag wtag dtag attr-post-ops attr-scales attr-zero-points "
        "attr-fpmath weights",
    .parse = parse_conv,
    .expect = expect_conv,
    .draw = draw_conv,
    .flops = conv_flops,
};

}  // namespace ranvier::bench
