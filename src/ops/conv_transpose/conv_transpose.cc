// Transposed convolution's checks, shape rule, reference and candidates.

#include "ops/conv_transpose/conv_transpose.h"

#include "ops/checks.h"
#include "ops/conv/conv.h"
#include "ops/conv/float_bias.h"
#include "ops/quantized.h"
#include "ops/reference.h"

namespace ranvier::ops::conv_transpose {
namespace {

using conv::Geometry;
using conv::with_float_bias;

constexpr std::string_view input_names[] = {"input", "weight", "bias"};

void check_weights(const Problem& problem) {
  const auto& options = options_of<ConvTransposeOptions>(problem);
  const int rank = spatial_rank(problem.op);
  conv::check_kernel(problem, options.stride, options.dilation, options.padding);
  check_per_axis("output_padding", options.output_padding, rank, 0);
  for (int axis = 0; axis < rank; ++axis) {
    if (options.output_padding[axis] >= std::max(options.stride[axis], options.dilation[axis])) {
      fail("output_padding is ", options.output_padding.values, ", but must be less than stride ",
           options.stride.values, " or dilation ", options.dilation.values);
    }
  }
  const TensorDesc& weights = problem.inputs[weights_input];
  if (options.groups < 1 || weights.size(0) % options.groups != 0) {
    fail("groups is ", options.groups, ", but must be a positive divisor of weight's ",
         weights.size(0), " input channels");
  }
  conv::check_filters(problem, checked_product(weights.size(1), options.groups));
}

conv::TransposedAxis make_axis(const ConvTransposeOptions& options, int axis, Index input,
                               Index kernel) {
  const Index stride = options.stride[axis];
  const Index dilation = kernel == 1 ? 1 : options.dilation[axis];
  const Index full = checked_product(input - 1, stride) + checked_product(kernel - 1, dilation) +
                     1 + options.output_padding[axis];
  const Padding& padding = options.padding;
  if (padding.mode != PaddingMode::given) {
    const Index output = checked_product(input, stride);
    const Index cut = std::max<Index>(full - output, 0);
    const Index before = padding.mode == PaddingMode::same ? cut / 2 : cut - cut / 2;
    return {input, output, kernel, stride, dilation, before};
  }
  const Index output = full - padding.before[axis] - padding.after[axis];
  if (output < 1 && input > 0) {
    fail("padding cuts ", padding.before[axis], " and ", padding.after[axis],
         " on spatial dimension ", axis, ", but the result has only ", full, " there");
  }
  return {input, std::max<Index>(output, 0), kernel, stride, dilation, padding.before[axis]};
}

std::vector<TensorDesc> infer_outputs(const Problem& problem) {
  const TensorDesc& input = problem.inputs[0];
  const TensorDesc& weights = problem.inputs[weights_input];
  check_weights(problem);
  const Index groups = options_of<ConvTransposeOptions>(problem).groups;
  const Index taps = product({weights.shape().begin() + 2, weights.shape().end()});
  const DataType type = product_type(problem, "weight", weights.size(0) / groups * taps);
  const int rank = spatial_rank(problem.op);
  const int channels = channel_dim(input, rank);
  if (input.size(channels) != weights.size(0)) {
    fail("input has the shape ", input.shape(), " with ", input.size(channels),
         " channels, but weight ", weights.shape(), " needs ", weights.size(0));
  }
  Dims shape = input.shape();
  shape[channels] = weights.size(1) * groups;
  const conv::TransposedAxes axes = make_axes(problem);
  for (int axis = 0; axis < rank; ++axis) shape[channels + 1 + axis] = axes[3 - rank + axis].output;
  return {image_like(input, channels, type, shape)};
}

/// (panels, taps..., inputs, the filters of a panel). A group's filters cannot be put in blocks,
/// and a few would leave them mostly empty.
TensorDesc preferred_weights(const Problem& problem, const runtime::Cpu& cpu) {
  check_weights(problem);
  const TensorDesc& weights = problem.inputs[weights_input];
  Dims order = all_dims(weights.rank());
  const kernels::Tile tile = conv::weights_tile(problem, cpu.isa, weights.size(0));
  if (options_of<ConvTransposeOptions>(problem).groups > 1 || weights.size(1) <= tile.lanes / 2) {
    std::ranges::rotate(order, order.begin() + 2);
    return TensorDesc::ordered(weights.type(), weights.shape(), order);
  }
  std::ranges::rotate(order, order.begin() + 1);
  const Index width = loops::panel_width(tile, weights.size(1));
  return TensorDesc::ordered(kept_type(tile, weights.type()), weights.shape(), order,
                             conv::panel_blocks(tile, weights, 1, width));
}

class Reference final : public ElementReference {
 public:
  explicit Reference(const Problem& problem)
      : ElementReference(problem, terms(problem)), axes_(make_axes(problem)) {}

 private:
  static double terms(const Problem& problem) {
    return static_cast<double>(problem.inputs[weights_input].element_count()) /
           static_cast<double>(problem.outputs[0].size(-spatial_rank(problem.op) - 1));
  }

  double element(const Call& call, const Dims& index) const override {
    const TensorDesc& input = problem_.inputs[0];
    const TensorDesc& weights = problem_.inputs[weights_input];
    const TensorDesc& bias = problem_.inputs[2];
    const int rank = spatial_rank(problem_.op);
    const int channels = input.rank() - rank - 1;
    const Index inputs = weights.size(0) / options_of<ConvTransposeOptions>(problem_).groups;
    const Index filter = index[channels];
    const Index first_channel = filter / weights.size(1) * inputs;
    Terms products(problem_, call, filter);

    for_each_index({weights.shape().begin() + 2, weights.shape().end()}, [&](const Dims& tap) {
      Index x = channels == 0 ? 0 : input.offset(0, index[0]);
      Index w = weights.offset(1, filter % weights.size(1));
      for (int axis = 0; axis < rank; ++axis) {
        const conv::TransposedAxis& each = axes_[3 - rank + axis];
        const Index spread = index[channels + 1 + axis] + each.before - tap[axis] * each.dilation;
        if (spread < 0 || spread % each.stride != 0 || spread / each.stride >= each.input) return;
        x += input.offset(channels + 1 + axis, spread / each.stride);
        w += weights.offset(2 + axis, tap[axis]);
      }
      for (Index channel = first_channel; channel < first_channel + inputs; ++channel) {
        products.add(x + input.offset(channels, channel), w + weights.offset(0, channel));
      }
    });
    return products.with_bias(
        bias.present() ? load_element(call.input(2), bias.type(), bias.offset(0, filter)) : 0);
  }

  conv::TransposedAxes axes_;
};

Offer plan_reference(const Problem& problem, const runtime::Cpu& /*cpu*/) {
  return offer<Reference>(problem);
}

/// A candidate that works by phases.
template <Offer (*Plan)(const Problem&, const runtime::Cpu&, const Geometry&)>
Offer by_phases(const Problem& problem, const runtime::Cpu& cpu) {
  const Index groups = options_of<ConvTransposeOptions>(problem).groups;
  if (groups > 1 && problem.inputs[weights_input].blocked())
    return refuse("the weights have both groups and blocks");
  const conv::TransposedAxes axes = make_axes(problem);
  for (const conv::TransposedAxis& axis : axes) {
    // The window that the phases share would be far larger than the job.
    if (axis.window().kernel > axis.kernel + axis.input + axis.output)
      return refuse("the dilation reaches far past both images");
  }
  return Plan(problem, cpu, Geometry(problem, axes, groups));
}

Offer direct(const Problem& problem, const runtime::Cpu& cpu, const Geometry& g) {
  return offer_direct(problem, cpu, g, conv::direct_tile(problem, cpu.isa));
}

Offer direct_widened(const Problem& problem, const runtime::Cpu& cpu, const Geometry& g) {
  if (!conv::has_own_tile(problem, cpu.isa)) return refuse(conv::direct_is_float32);
  return offer_direct(problem, cpu, g, kernels::broadcast_tile(cpu.isa, DataType::float32));
}

Offer lanewise(const Problem& problem, const runtime::Cpu& cpu, const Geometry& g) {
  const auto tile = conv::fastest_lanewise_tile(problem, cpu.isa, g);
  if (!tile) return refuse("the groups do not fit evenly within a vector");
  return offer_direct(problem, cpu, g, *tile);
}

Offer quad(const Problem& problem, const runtime::Cpu& cpu, const Geometry& g) {
  const Index inputs = g.group_inputs();
  if (inputs == 0 || inputs % 4 != 0) return refuse("a group's inputs are not a multiple of 4");
  auto tile = g.groups > 1 && g.group_outputs() == inputs ? kernels::quad_tile(cpu.isa, inputs)
                                                          : std::nullopt;
  if (!tile) tile = kernels::quad_tile(cpu.isa, 0);
  if (!tile || g.group_outputs() > 2 * tile->max_columns())
    return refuse("a group has too many filters");
  return offer_direct(problem, cpu, g, *tile);
}

template <conv::DepthwisePlanner* Plan>
Offer if_depthwise(const Problem& problem, const runtime::Cpu& cpu, const Geometry& g) {
  if (g.groups == 1 || g.group_inputs() != 1 || g.group_outputs() != 1)
    return refuse(conv::not_depthwise);
  if (std::ranges::any_of(g.axes, [](const conv::TransposedAxis& axis) { return axis.stride > 1; }))
    return refuse("it has a stride");
  return Plan(problem, cpu, g);
}

template <int Outputs>
Offer winograd(const Problem& problem, const runtime::Cpu& cpu, const Geometry& g) {
  for (const conv::TransposedAxis& axis : g.axes) {
    if (axis.stride > 1 && axis.dilation > 1) return refuse("it has both a stride and a dilation");
    if (axis.kernel < axis.stride) return refuse("some phases have no taps");
    // Such an input would add to a tile's rounding errors, but to no sum that bounds them.
    if (axis.before >= (axis.kernel - 1) * axis.dilation + 1 ||
        axis.before + axis.output <= (axis.input - 1) * axis.stride)
      return refuse("the padding cuts all that some inputs give");
  }
  return conv::offer_winograd(problem, cpu, g, Outputs);
}

constexpr Candidate candidates[] = {
    {"direct", with_float_bias<by_phases<direct>>, Algorithm::direct},
    {"direct_widened", with_float_bias<by_phases<direct_widened>>, Algorithm::direct},
    {"lanewise", with_float_bias<by_phases<lanewise>>, Algorithm::direct},
    {"quad", with_float_bias<by_phases<quad>>, Algorithm::direct},
    {"depthwise", with_float_bias<by_phases<if_depthwise<conv::offer_depthwise>>>,
     Algorithm::direct},
    {"depthwise_square", with_float_bias<by_phases<if_depthwise<conv::offer_depthwise_square>>>,
     Algorithm::direct},
    {"stacked", with_float_bias<by_phases<offer_stacked>>, Algorithm::direct},
    {"winograd_2", with_float_bias<by_phases<winograd<2>>>, Algorithm::winograd},
    {"winograd_3", with_float_bias<by_phases<winograd<3>>>, Algorithm::winograd},
    {"winograd_4", with_float_bias<by_phases<winograd<4>>>, Algorithm::winograd},
    {"winograd_5", with_float_bias<by_phases<winograd<5>>>, Algorithm::winograd},
    {"winograd_6", with_float_bias<by_phases<winograd<6>>>, Algorithm::winograd},
};

constexpr Candidate quantized_candidates[] = {{"direct", by_phases<direct>, Algorithm::direct}};

}  // namespace

conv::TransposedAxes make_axes(const Problem& problem) {
  const int rank = spatial_rank(problem.op);
  conv::TransposedAxes axes;
  for (int axis = 0; axis < rank; ++axis) {
    axes[3 - rank + axis] = make_axis(options_of<ConvTransposeOptions>(problem), axis,
                                      problem.inputs[0].size(axis - rank),
                                      problem.inputs[weights_input].size(axis - rank));
  }
  return axes;
}

}  // namespace ranvier::ops::conv_transpose

namespace ranvier::ops {

constexpr Family conv_transpose_family{.input_names = conv_transpose::input_names,
                                       .required_inputs = 2,
                                       .quantized_steps = true,
                                       .infer_outputs = conv_transpose::infer_outputs,
                                       .preferred_weights = conv_transpose::preferred_weights,
                                       .candidates = conv_transpose::candidates,
                                       .reference = conv_transpose::plan_reference};
constexpr Family quantized_conv_transpose_family =
    quantized_family(conv_transpose_family, conv_transpose::quantized_candidates);

}  // namespace ranvier::ops
