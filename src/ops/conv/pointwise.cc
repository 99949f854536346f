// A 1x1 convolution as matmul's (filters, inputs) times (inputs, pixels). The weights are then read
// where they lie, and NCHW images need no transposing.

#include <optional>

#include "core/steps.h"
#include "ops/conv/conv.h"
#include "ops/conv/geometry.h"
#include "ops/matmul/geometry.h"
#include "ops/matmul/matmul.h"

namespace ranvier::ops::conv {
namespace {

/// Whether the last dimension's stride steps through all the pixels of an image, in order.
bool pixels_are_one_dimension(const Layout& layout, const Dims& shape) {
  Index stride = layout.strides.back();
  for (int dim = shape.size() - 1; dim >= first_axis_dim; stride *= shape[dim--]) {
    if (shape[dim] > 1 && (layout.blocked(dim) || layout.strides[dim] != stride)) return false;
  }
  return true;
}

std::optional<matmul::Geometry> as_product(const Problem& problem) {
  const TensorDesc& weights = problem.inputs[weights_input];
  if (weights.blocked() || weights.element_count() != weights.size(0) * weights.size(1))
    return std::nullopt;
  const Geometry g(problem);
  const auto is_plain = [](const loops::Window& window) {
    return window.input == window.output && window.before == 0 &&
           (window.stride == 1 || window.input == 1);
  };
  if (g.groups != 1 || !std::ranges::all_of(g.windows, is_plain)) return std::nullopt;

  const Index pixels = product(g.pixel_shape()) / g.output_shape[batch_dim];
  if (g.output_shape.back() == 1 && pixels > 1) return std::nullopt;
  const auto merges = [&](const TensorDesc& desc) {
    return pixels_are_one_dimension(
        Layout::broadcast(desc, problem.outputs[0].rank()).select(g.image_dims), g.output_shape);
  };
  const auto operands =
      std::span(problem.inputs).subspan(Steps(problem.options).first_operand(problem.inputs));
  if (!merges(problem.inputs[0]) || !merges(problem.outputs[0]) ||
      !std::ranges::all_of(operands, merges))
    return std::nullopt;

  const Dims dims{batch_dim, channel_dim, g.output_shape.size() - 1};
  matmul::Geometry product;
  product.shape = {g.output_shape[batch_dim], g.output_shape[channel_dim], pixels};
  product.depth = g.group_inputs();
  product.output_dims = select(g.image_dims, dims);
  product.a = g.weights.select({-1, filter_dim, channel_dim});
  product.b = g.input.select(dims);
  if (g.bias.type != DataType::none) product.bias = g.bias.select(dims);
  product.a_input = weights_input;
  product.b_input = 0;
  return product;
}

constexpr std::string_view not_a_product = "it needs a plain 1x1 kernel and evenly spaced pixels";

}  // namespace

Offer plan_pointwise(const Problem& problem, const runtime::Cpu& cpu) {
  const auto product = as_product(problem);
  return product ? matmul::offer_tiled(problem, cpu, *product) : refuse(not_a_product);
}

Offer plan_pointwise_dots(const Problem& problem, const runtime::Cpu& cpu) {
  const auto product = as_product(problem);
  return product ? matmul::offer_dots(problem, cpu, *product) : refuse(not_a_product);
}

}  // namespace ranvier::ops::conv
