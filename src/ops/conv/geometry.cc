#include "ops/conv/geometry.h"

#include <bit>
#include <utility>

#include "loops/foresee.h"
#include "ops/checks.h"
#include "ops/quantized.h"

namespace ranvier::ops::conv {
namespace {

Layout bias_layout(const Problem& problem) {
  const TensorDesc& bias = problem.inputs[2];
  // A quantized product adds its bias with its scales.
  return bias.present() && !is_quantized_product(problem.op)
             ? Layout(bias).select({-1, 0, -1, -1, -1})
             : Layout();
}

}  // namespace

Geometry::Geometry(const Problem& problem) : groups(options_of<ConvOptions>(problem).groups) {
  const auto& options = options_of<ConvOptions>(problem);
  const TensorDesc& image = problem.inputs[0];
  const TensorDesc& filters = problem.inputs[1];
  const int rank = spatial_rank(problem.op);
  const Index channels = image.size(ops::channel_dim(image, rank));
  if (channels != checked_product(filters.size(1), groups)) {
    fail("input has the shape ", image.shape(), " with ", channels, " channels, but weight ",
         filters.shape(), " with groups = ", groups, " needs ", filters.size(1) * groups);
  }
  image_dims = loops::image_dims(image.rank(), rank);
  const Dims filter_dims = loops::image_dims(filters.rank(), rank);
  weights_shape = select(filters.shape(), filter_dims);
  output_shape = select(image.shape(), image_dims);
  output_shape[channel_dim] = filters.size(0);
  for (int axis = 0; axis < rank; ++axis) {
    loops::Window& window = windows[3 - rank + axis];
    window = loops::make_window(axis, image.size(axis - rank), filters.size(axis - rank),
                                options.stride[axis], options.dilation[axis], options.padding);
    output_shape[first_axis_dim + 3 - rank + axis] = window.output;
    // Offsets reach into the padding, so they must be in range there too.
    checked_product(window.input + window.before + window.after, image.stride(axis - rank));
  }
  input = Layout(image).select(image_dims);
  weights = Layout(filters).select(filter_dims);
  bias = bias_layout(problem);
}

Geometry::Geometry(const Problem& problem, const TransposedAxes& each_axis, Index group_count)
    : groups(group_count), transposed(true), axes(each_axis) {
  const TensorDesc& image = problem.inputs[0];
  const TensorDesc& filters = problem.inputs[1];
  const int rank = spatial_rank(problem.op);
  image_dims = loops::image_dims(image.rank(), rank);
  input = Layout(image).select(image_dims);
  output_shape = select(problem.outputs[0].shape(), image_dims);
  for (int axis = 0; axis < 3; ++axis) {
    windows[axis] = axes[axis].window();
    output_shape[first_axis_dim + axis] = windows[axis].output;
    checked_product(windows[axis].input + windows[axis].output + windows[axis].span(),
                    input.strides[first_axis_dim + axis]);
  }

  // The weights are (I, O / groups, ...), so a filter's group is its upper digit.
  Dims filter_dims = loops::image_dims(filters.rank(), rank);
  std::swap(filter_dims[filter_dim], filter_dims[channel_dim]);
  weights = Layout(filters).select(filter_dims);
  weights_shape = select(filters.shape(), filter_dims);
  weights_shape[filter_dim] *= groups;
  weights_shape[channel_dim] /= groups;
  if (groups > 1) {
    if (group_outputs() > 1)
      weights.digits.push_back({filter_dim, group_outputs(), weights.strides[filter_dim]});
    weights.strides[filter_dim] = group_inputs() * weights.strides[channel_dim];
  }
  bias = bias_layout(problem);
}

bool Geometry::is_too_small_for_winograd() const {
  constexpr Index enough = 8;
  const auto inputs_met = [&](int axis) {
    const loops::Window window = transposed ? axes[axis].forward_window() : windows[axis];
    return std::min(window.fewest_inputs_of_a_tap(), enough);
  };
  return inputs_met(1) * inputs_met(2) < enough;
}

loops::Box Geometry::outputs_at(loops::Box positions) const {
  for (int axis = 0; transposed && axis < 3; ++axis) {
    const int dim = first_axis_dim + axis;
    const loops::Range outputs = axes[axis].outputs({positions.origin[dim], positions.extent[dim]});
    positions.origin[dim] = outputs.first;
    positions.extent[dim] = outputs.count;
  }
  return positions;
}

Dims Geometry::most_outputs(Dims extent) const {
  for (int axis = 0; transposed && axis < 3; ++axis) {
    Index& size = extent[first_axis_dim + axis];
    size = std::min(size * phases(axis), axes[axis].output);
  }
  return extent;
}

Dims Geometry::pixel_shape() const {
  Dims shape = output_shape;
  shape[channel_dim] = 1;
  return shape;
}

void Geometry::foresee_inputs(kernels::Lookahead& lookahead, const void* data,
                              const loops::Box& outputs, loops::Range channels,
                              bool only_new_rows) const {
  loops::Box inputs = outputs;
  inputs.origin[channel_dim] = channels.first;
  inputs.extent[channel_dim] = channels.count;
  for (int axis = 0; axis < 3; ++axis) {
    const loops::Window& window = windows[axis];
    const int dim = first_axis_dim + axis;
    if (window.stride > window.kernel || window.dilation > outputs.extent[dim]) return;
    const Index end = window.start(outputs.origin[dim] + outputs.extent[dim] - 1) + window.span();
    inputs.origin[dim] =
        std::max<Index>(window.start(outputs.origin[dim]) +
                            (only_new_rows && axis == 1 ? window.span() - window.stride : 0),
                        0);
    inputs.extent[dim] = std::max<Index>(std::min(end, window.input) - inputs.origin[dim], 0);
  }
  loops::foresee(lookahead, inputs.extent, {data, input, inputs.origin});
}

std::optional<kernels::LaneGroups> lane_groups(Index groups, Index inputs, Index outputs, Isa isa) {
  const Index lanes = kernels::broadcast_tile(isa, DataType::float32).lanes;
  if (groups == 1 || inputs < 1 || inputs > outputs || outputs > lanes ||
      (outputs == lanes && inputs < lanes) ||
      !std::has_single_bit(static_cast<std::uint64_t>(outputs))) {
    return std::nullopt;
  }
  return kernels::LaneGroups{static_cast<int>(inputs), static_cast<int>(outputs)};
}

std::optional<kernels::Tile> narrow_groups_tile(const Geometry& geometry, Isa isa) {
  const auto lanes =
      lane_groups(geometry.groups, geometry.group_inputs(), geometry.group_outputs(), isa);
  return lanes ? std::optional(kernels::lanewise_tile(isa, *lanes)) : std::nullopt;
}

}  // namespace ranvier::ops::conv
