#include "kinds/convolutions.h"

#include <utility>
#include <vector>

#include "ranvier/plan.h"
#include "text.h"

namespace ranvier::bench {
namespace {

Case layer_case(const WindowDescriptor& descriptor, const Modifiers& modifiers, bool transposed) {
  Case c = transposed ? deconv_case(descriptor, modifiers) : conv_case(descriptor, modifiers);
  c.kind = transposed ? &deconv_kind : &conv_kind;
  return c;
}

/// The layer of the other kind that leads back from the output to the input.
Case data_gradient_case(WindowDescriptor descriptor, Modifiers modifiers, bool transposed) {
  std::swap(descriptor.input_channels, descriptor.output_channels);
  for (Axis& axis : descriptor.window) {
    std::swap(axis.input, axis.output);
    const std::int64_t full =
        (axis.input - 1) * axis.stride + (axis.kernel - 1) * axis.dilation + 1;
    axis.after =
        transposed ? std::max<std::int64_t>(axis.after, 0) : full - axis.output - axis.before;
  }
  if (names_layout(modifiers.dtag)) {
    if (!names_layout(modifiers.stag)) modifiers.stag = "axb";
    std::swap(modifiers.stag, modifiers.dtag);
  }
  modifiers.bia_dt = "undef";
  if (modifiers.weights.empty()) modifiers.weights = "raw";  // They change at every step.
  return layer_case(descriptor, modifiers, !transposed);
}

Case weight_gradient_case(const Case& layer, const Modifiers& modifiers, bool with_bias) {
  ConvBackwardOptions options{.kernel_size = PerAxis(per_axis(layer.window, &Axis::kernel)),
                              .transposed = layer.kind == &deconv_kind,
                              .bias_gradient = with_bias};
  const auto take = [&](const auto& forward) {
    options.stride = forward.stride;
    options.padding = forward.padding;
    options.dilation = forward.dilation;
    options.groups = forward.groups;
    options.algorithm = forward.algorithm;
  };
  options.transposed ? take(layer.options<ConvTransposeOptions>())
                     : take(layer.options<ConvOptions>());

  Case c;
  c.kind = &weight_gradient_kind;
  c.window = layer.window;
  c.free_layout = layer.free_layout;
  c.first_operand = 2;
  Problem& problem = c.problem;
  problem.op = Operator::conv_backward_weights;
  problem.options = options;
  problem.inputs = {layer.output(), layer.input(0)};
  problem.outputs = infer_outputs(problem.op, problem.options, problem.inputs);
  if (names_layout(modifiers.wtag)) problem.outputs.front() = layer.input(weights_input);
  const TensorDesc& dense = c.input(options.transposed ? 1 : 0);
  c.depth = dense.element_count() / dense.size(1);
  return c;
}

/// One position in each of the two tensors whose products make a weight's gradient.
struct OffsetPair {
  std::int64_t dense = 0;    ///< In the one that the window steps through one by one.
  std::int64_t strided = 0;  ///< In the one that it slides over.
};

/// The positions along `dim` that meet through `tap`.
std::vector<OffsetPair> pairs_through(const Case& c, int dim, std::int64_t tap) {
  const bool transposed = c.options<ConvBackwardOptions>().transposed;
  const TensorDesc& dense = c.input(transposed ? 1 : 0);
  const TensorDesc& strided = c.input(transposed ? 0 : 1);
  const Axis& axis = c.window[static_cast<std::size_t>(dim - 2)];
  std::vector<OffsetPair> pairs;
  for (std::int64_t step = 0; step < dense.size(dim); ++step) {
    const std::int64_t at = step * axis.stride - axis.before + tap * axis.dilation;
    if (at < 0 || at >= strided.size(dim)) continue;
    pairs.push_back({dense.offset(dim, step), strided.offset(dim, at)});
  }
  return pairs;
}

Expected expect_weight_gradient(const Case& c, const Data& data, const Dims& index) {
  const auto& options = c.options<ConvBackwardOptions>();
  const Tensor& dense = data.inputs[options.transposed ? 1 : 0];
  const Tensor& strided = data.inputs[options.transposed ? 0 : 1];
  const std::int64_t group = index[0] / (c.output().size(0) / options.groups);
  const std::int64_t channel = group * c.output().size(1) + index[1];
  std::vector<std::vector<OffsetPair>> axes;
  for (int dim = 2; dim < index.size(); ++dim) axes.push_back(pairs_through(c, dim, index[dim]));

  Sum sum;
  const auto walk = [&](const auto& self, std::size_t axis, OffsetPair outer) -> void {
    for (const OffsetPair& inner : axes[axis]) {
      const OffsetPair at{outer.dense + inner.dense, outer.strided + inner.strided};
      if (axis + 1 < axes.size()) {
        self(self, axis + 1, at);
      } else {
        sum.add(load(dense, at.dense) * load(strided, at.strided));
      }
    }
  };
  for (std::int64_t image = 0; image < dense.desc().size(0); ++image) {
    walk(walk, 0,
         {dense.desc().offset(0, image) + dense.desc().offset(1, index[0]),
          strided.desc().offset(0, image) + strided.desc().offset(1, channel)});
  }
  return sum.expected();
}

double weight_gradient_flops(const Case& c) {
  const TensorDesc& weights = c.output();
  double count = 2 * static_cast<double>(c.input(0).size(0) * weights.size(0) * weights.size(1));
  for (int dim = 2; dim < weights.rank(); ++dim) {
    std::size_t pairs = 0;
    for (std::int64_t tap = 0; tap < weights.size(dim); ++tap) {
      pairs += pairs_through(c, dim, tap).size();
    }
    count *= static_cast<double>(pairs);
  }
  return count;
}

}  // namespace

Case parse_convolution(std::string_view text, const Modifiers& modifiers, WindowKind kind) {
  const WindowDescriptor descriptor = parse_window(text, modifiers, kind);
  const bool transposed = kind == WindowKind::transposed;
  const Pass pass = parse_pass(modifiers);
  Case layer = layer_case(descriptor, modifiers, transposed);
  if (pass == Pass::forward) return layer;
  if (pass == Pass::all) fail("a convolution's gradients are timed apart, as BWD_D and BWD_W");

  Case c = pass == Pass::data
               ? data_gradient_case(descriptor, modifiers, transposed)
               : weight_gradient_case(layer, modifiers, pass == Pass::weights_and_bias);
  c.pass = pass;
  c.shape = layer.shape;
  return c;
}

const Kind weight_gradient_kind{
    .name = "conv",
    .help = "",
    .modifiers = "",
    .parse = nullptr,
    .expect = expect_weight_gradient,
    .draw = nullptr,
    .flops = weight_gradient_flops,
};

}  // namespace ranvier::bench
