// Convolution's checks, shape rule and reference.

#include "ops/conv/conv.h"

#include "ops/checks.h"
#include "ops/conv/float_bias.h"
#include "ops/conv/geometry.h"
#include "ops/quantized.h"
#include "ops/reference.h"

namespace ranvier::ops::conv {
namespace {

constexpr std::string_view input_names[] = {"input", "weight", "bias"};

void check_weights(const Problem& problem) {
  const auto& options = options_of<ConvOptions>(problem);
  check_kernel(problem, options.stride, options.dilation, options.padding);
  const Index filters = problem.inputs[weights_input].size(0);
  if (options.groups < 1 || filters % options.groups != 0) {
    fail("groups is ", options.groups, ", but must be a positive divisor of weight's ", filters,
         " filters");
  }
  check_filters(problem, filters);
}

std::vector<TensorDesc> infer_outputs(const Problem& problem) {
  const TensorDesc& input = problem.inputs[0];
  check_weights(problem);
  const Dims& kernel = problem.inputs[weights_input].shape();
  const DataType type =
      product_type(problem, "weight", product({kernel.begin() + 1, kernel.end()}));
  const Geometry geometry(problem);
  Dims shape;
  for (int dim = 0; dim < geometry.image_dims.size(); ++dim) {
    if (geometry.image_dims[dim] >= 0) shape.push_back(geometry.output_shape[dim]);
  }
  return {image_like(input, static_cast<int>(geometry.image_dims[channel_dim]), type, shape)};
}

/// (panels, taps..., inputs, the filters of a panel).
TensorDesc preferred_weights(const Problem& problem, const runtime::Cpu& cpu) {
  check_weights(problem);
  const TensorDesc& weights = problem.inputs[1];
  const Index groups = options_of<ConvOptions>(problem).groups;
  const Index outputs = std::max<Index>(weights.size(0) / groups, 1);
  const auto lanes =
      fastest_lanewise_tile(problem, cpu.isa, weights.type(), groups, weights.size(1), outputs);
  const kernels::Tile tile = lanes ? *lanes : weights_tile(problem, cpu.isa, weights.size(1));
  Index width = loops::panel_width(tile, lanes ? weights.size(0) : outputs);
  if (!lanes && groups > 1 && outputs % width != 0) width = outputs;
  Dims order = all_dims(weights.rank());
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return TensorDesc::ordered(kept_type(tile, weights.type()), weights.shape(), order,
                             panel_blocks(tile, weights, filter_dim, width));
}

class Reference final : public ElementReference {
 public:
  Reference(const Problem& problem, const Geometry& geometry)
      : ElementReference(problem, static_cast<double>(geometry.taps() * geometry.group_inputs())),
        geometry_(geometry) {}

 private:
  double element(const Call& call, const Dims& index) const override {
    const Geometry& g = geometry_;
    Dims output;
    for (const Index dim : g.image_dims)
      output.push_back(dim < 0 ? 0 : index[static_cast<int>(dim)]);
    const Index filter = output[channel_dim];
    const Index first_channel = filter / g.group_outputs() * g.group_inputs();
    Terms terms(problem_, call, filter);

    for_each_index({g.windows[0].kernel, g.windows[1].kernel, g.windows[2].kernel},
                   [&](const Dims& tap) {
                     Index x = g.input.offset(batch_dim, output[batch_dim]);
                     Index w = g.weights.offset(filter_dim, filter);
                     for (int axis = 0; axis < 3; ++axis) {
                       const loops::Window& window = g.windows[axis];
                       const Index at = output[first_axis_dim + axis] * window.stride -
                                        window.before + tap[axis] * window.dilation;
                       if (at < 0 || at >= window.input) return;
                       x += g.input.offset(first_axis_dim + axis, at);
                       w += g.weights.offset(first_axis_dim + axis, tap[axis]);
                     }
                     for (Index channel = 0; channel < g.group_inputs(); ++channel) {
                       terms.add(x + g.input.offset(channel_dim, first_channel + channel),
                                 w + g.weights.offset(channel_dim, channel));
                     }
                   });
    return terms.with_bias(problem_.inputs[2].present() ? broadcast_input(call, 2, {filter}) : 0);
  }

  Geometry geometry_;
};

Offer plan_reference(const Problem& problem, const runtime::Cpu& /*cpu*/) {
  return offer<Reference>(problem, Geometry(problem));
}

template <DepthwisePlanner* Plan>
Offer if_depthwise(const Problem& problem, const runtime::Cpu& cpu) {
  const TensorDesc& weights = problem.inputs[weights_input];
  const Index groups = options_of<ConvOptions>(problem).groups;
  if (groups == 1 || weights.size(0) != groups || weights.size(1) != 1)
    return refuse(not_depthwise);
  return Plan(problem, cpu, Geometry(problem));
}

constexpr Candidate candidates[] = {
    {"direct", with_float_bias<plan_direct>, Algorithm::direct},
    {"direct_widened", with_float_bias<plan_direct_widened>, Algorithm::direct},
    {"direct_padded", with_float_bias<plan_direct_padded>, Algorithm::direct},
    {"lanewise", with_float_bias<plan_lanewise>, Algorithm::direct},
    {"quad", with_float_bias<plan_quad>, Algorithm::direct},
    {"depthwise", with_float_bias<if_depthwise<offer_depthwise>>, Algorithm::direct},
    {"depthwise_square", with_float_bias<if_depthwise<offer_depthwise_square>>, Algorithm::direct},
    {"pointwise", with_float_bias<plan_pointwise>, Algorithm::direct},
    {"pointwise_dots", with_float_bias<plan_pointwise_dots>, Algorithm::direct},
    {"winograd_2", with_float_bias<plan_winograd_2>, Algorithm::winograd},
    {"winograd_4", with_float_bias<plan_winograd_4>, Algorithm::winograd},
    {"winograd_6", with_float_bias<plan_winograd_6>, Algorithm::winograd},
};

constexpr Candidate quantized_candidates[] = {
    {"direct", plan_direct, Algorithm::direct},
    {"spread", plan_spread, Algorithm::direct},
};

}  // namespace

void check_kernel(const Problem& problem, const PerAxis& stride, const PerAxis& dilation,
                  const Padding& padding) {
  const int rank = spatial_rank(problem.op);
  check_precision(problem);
  check_per_axis("stride", stride, rank, 1);
  check_per_axis("dilation", dilation, rank, 1);
  check_per_axis("padding", padding.before, rank, 0);
  check_per_axis("padding", padding.after, rank, 0);

  const TensorDesc& weights = problem.inputs[weights_input];
  if (weights.rank() != rank + 2) {
    fail("weight has the shape ", weights.shape(), ", but must have ", rank + 2, " dimensions");
  }
  if (std::find(weights.shape().begin() + 2, weights.shape().end(), 0) != weights.shape().end()) {
    fail("weight has the shape ", weights.shape(), ", whose kernel is empty");
  }
}

kernels::Tile weights_tile(const Problem& problem, Isa isa, Index group_inputs) {
  const DataType type = problem.inputs[weights_input].type();
  const kernels::Tile tile = fastest_tile(problem, isa, type);
  return group_inputs % tile.step_elements() == 0 ? tile : kernels::broadcast_tile(isa, type);
}

std::optional<kernels::Tile> fastest_lanewise_tile(const Problem& problem, Isa isa, DataType type,
                                                   Index groups, Index inputs, Index outputs) {
  const auto lanes = lane_groups(groups, inputs, outputs, isa);
  if (!lanes || is_8_bit(type)) return std::nullopt;
  const kernels::Tile common = fastest_tile(problem, isa, type);
  if (common.type == DataType::bfloat16 && inputs == outputs &&
      groups * outputs % common.lanes == 0) {
    if (const auto native = kernels::bfloat16_tile(isa, inputs)) return native;
  }
  return kernels::lanewise_tile(isa, *lanes);
}

Blocks panel_blocks(const kernels::Tile& tile, const TensorDesc& weights, int filters_dim,
                    Index width) {
  const int inputs_dim = 1 - filters_dim;
  const Index step = tile.step_elements();
  Blocks blocks{{filters_dim, static_cast<int>(width)}};
  if (step > 1 && weights.size(inputs_dim) % step == 0)
    blocks.push_back({inputs_dim, static_cast<int>(step)});
  return blocks;
}

void check_filters(const Problem& problem, Index filters) {
  check_weight_types(problem, "weight", filters);
  const TensorDesc& bias = problem.inputs[2];
  if (bias.present() && bias.shape() != Dims{filters}) {
    fail("bias has the shape ", bias.shape(), ", but must have one value for each of the ", filters,
         " filters");
  }
}

}  // namespace ranvier::ops::conv

namespace ranvier::ops {

constexpr Family conv_family{.input_names = conv::input_names,
                             .required_inputs = 2,
                             .quantized_steps = true,
                             .infer_outputs = conv::infer_outputs,
                             .preferred_weights = conv::preferred_weights,
                             .candidates = conv::candidates,
                             .reference = conv::plan_reference};
constexpr Family quantized_conv_family = quantized_family(conv_family, conv::quantized_candidates);

}  // namespace ranvier::ops
