// The checks, shape rule and reference of the gradients of a convolution's weights and bias.

#include "ops/conv_backward/conv_backward.h"

#include "ops/checks.h"
#include "ops/reference.h"

namespace ranvier::ops::conv_backward {
namespace {

using conv::channel_dim;
using conv::first_axis_dim;

constexpr std::string_view input_names[] = {"grad_output", "input"};
constexpr std::string_view output_names[] = {"grad_weight", "grad_bias"};

int image_input_of(const Problem& problem) {
  return options_of<ConvBackwardOptions>(problem).transposed ? 0 : 1;
}

Dims weights_shape(const Problem& problem) {
  const auto& options = options_of<ConvBackwardOptions>(problem);
  check_options(options, "kernel_size", options.kernel_size);
  const int rank = options.kernel_size.values.size();
  const TensorDesc& image = problem.inputs[image_input_of(problem)];
  const TensorDesc& factors = problem.inputs[1 - image_input_of(problem)];
  check_floating("grad_output", problem.inputs[0]);
  check_type("input", problem.inputs[1], problem.inputs[0].type());
  const int channels = ops::channel_dim(problem.inputs[1], rank);
  if (image.rank() != factors.rank() || (channels == 1 && image.size(0) != factors.size(0)) ||
      image.size(channels) % options.groups != 0 || factors.size(channels) % options.groups != 0) {
    fail("grad_output has the shape ", problem.inputs[0].shape(), " and input has ",
         problem.inputs[1].shape(),
         ", but they need the same batch, and channels that groups = ", options.groups, " divides");
  }
  Dims shape{factors.size(channels), image.size(channels) / options.groups};
  for (const Index size : options.kernel_size.values) shape.push_back(size);
  return shape;
}

/// The convolution from the image to the factors, with padding that gives just their size.
Problem convolution_of(const Problem& problem) {
  const auto& options = options_of<ConvBackwardOptions>(problem);
  const TensorDesc weights(problem.inputs[0].type(), weights_shape(problem));
  return {of_rank(Operator::conv1d, weights.rank() - 2),
          ConvOptions{options.stride, options.padding, options.dilation, options.groups},
          {problem.inputs[image_input_of(problem)], weights, {}}};
}

std::vector<TensorDesc> infer_outputs(const Problem& problem) {
  const Correlation correlation(problem);
  const DataType type = problem.inputs[0].type();
  const Dims shape = weights_shape(problem);
  const Layout& input =
      correlation.image_input == 1 ? correlation.geometry.input : correlation.factors;
  const bool channels_last = input.strides[channel_dim] == 1 && !input.blocked();
  std::vector outputs{channels_last ? TensorDesc::channels_last(type, shape)
                                    : TensorDesc(type, shape)};
  if (options_of<ConvBackwardOptions>(problem).bias_gradient)
    outputs.emplace_back(type, Dims{problem.inputs[0].size(1 - shape.size())});
  return outputs;
}

class Reference final : public Computation {
 public:
  explicit Reference(const Problem& problem) : problem_(problem), c_(problem) {}

  void run(const Call& call) const override {
    const conv::Geometry& g = c_.geometry;
    const TensorDesc& output = problem_.outputs[0];
    const Layout weights =
        Layout(output).select(loops::image_dims(output.rank(), output.rank() - 2));
    for_each_index(g.weights_shape, [&](const Dims& weight) {
      store_element(call.output(), output.type(), weights.offset(weight),
                    gradient_of(call, weight));
    });
    if (problem_.outputs.size() == 1) return;

    const TensorDesc& bias = problem_.outputs[1];
    const Layout gradient = Layout(problem_.inputs[0]).select(g.image_dims);
    Dims pixels = select(problem_.inputs[0].shape(), g.image_dims);
    pixels[channel_dim] = 1;
    for (Index channel = 0; channel < bias.size(0); ++channel) {
      double sum = 0;
      for_each_index(pixels, [&](const Dims& at) {
        sum += load_element(call.input(0), gradient.type,
                            gradient.offset(at) + gradient.offset(channel_dim, channel));
      });
      store_element(call.output(1), bias.type(), bias.offset(0, channel), sum);
    }
  }

 private:
  double gradient_of(const Call& call, const Dims& weight) const {
    const conv::Geometry& g = c_.geometry;
    double sum = 0;
    for_each_index(g.pixel_shape(), [&](Dims position) {
      Dims pixel = position;
      for (int axis = 0; axis < 3; ++axis) {
        const loops::Window& window = g.windows[axis];
        const int dim = first_axis_dim + axis;
        pixel[dim] = window.start(position[dim]) + weight[dim] * window.dilation;
        if (pixel[dim] < 0 || pixel[dim] >= window.input) return;
      }
      position[channel_dim] = weight[0];
      pixel[channel_dim] = weight[0] / g.group_outputs() * g.group_inputs() + weight[1];
      sum +=
          load_element(call.input(c_.factors_input), c_.factors.type, c_.factors.offset(position)) *
          load_element(call.input(c_.image_input), g.input.type, g.input.offset(pixel));
    });
    return sum;
  }

  const Problem& problem_;
  Correlation c_;
};

Offer plan_reference(const Problem& problem, const runtime::Cpu& /*cpu*/) {
  return offer<Reference>(problem);
}

template <Planner* Plan>
Offer unless_empty(const Problem& problem, const runtime::Cpu& cpu) {
  if (problem.inputs[0].element_count() == 0 || problem.inputs[1].element_count() == 0)
    return refuse("there is nothing to sum");
  return Plan(problem, cpu);
}

constexpr Candidate candidates[] = {
    {"direct", unless_empty<plan_direct>, Algorithm::direct},
    {"direct_swapped", unless_empty<plan_direct_swapped>, Algorithm::direct},
    {"lanewise", unless_empty<plan_lanewise>, Algorithm::direct},
    {"winograd", unless_empty<plan_winograd>, Algorithm::winograd},
};

}  // namespace

void check_options(const ConvBackwardOptions& options, std::string_view argument,
                   const PerAxis& sizes) {
  const int rank = sizes.values.size();
  if (rank < 1 || rank > 3)
    fail(argument, " is ", sizes.values, ", but needs one value for each of 1 to 3 spatial axes");
  check_per_axis(argument, sizes, rank, 1);
  check_per_axis("stride", options.stride, rank, 1);
  check_per_axis("dilation", options.dilation, rank, 1);
  check_per_axis("padding", options.padding.before, rank, 0);
  check_per_axis("padding", options.padding.after, rank, 0);
  if (options.groups < 1) fail("groups is ", options.groups, ", but must be positive");
}

loops::Window window_between(const ConvBackwardOptions& options, int axis, Index image,
                             Index positions, Index kernel) {
  loops::Window window = loops::make_window(axis, image, kernel, options.stride[axis],
                                            options.dilation[axis], options.padding);
  // A transposed convolution's output padding may be as large as its dilation.
  const Index spare = options.transposed ? (options.dilation[axis] - 1) / options.stride[axis] : 0;
  if (positions > window.output || positions < std::max<Index>(window.output - spare, 1)) {
    fail("grad_output has the size ", options.transposed ? image : positions,
         " on spatial dimension ", axis, ", which these options do not give for an input of ",
         options.transposed ? positions : image);
  }
  window.output = positions;
  return window;
}

Correlation::Correlation(const Problem& problem)
    : image_input(image_input_of(problem)),
      factors_input(1 - image_input),
      geometry(convolution_of(problem)),
      factors(Layout(problem.inputs[factors_input]).select(geometry.image_dims)) {
  const auto& options = options_of<ConvBackwardOptions>(problem);
  const int rank = options.kernel_size.values.size();
  for (int axis = 0; axis < rank; ++axis) {
    loops::Window& window = geometry.windows[3 - rank + axis];
    window = window_between(options, axis, window.input,
                            problem.inputs[factors_input].size(axis - rank), window.kernel);
    geometry.output_shape[first_axis_dim + 3 - rank + axis] = window.output;
  }
}

}  // namespace ranvier::ops::conv_backward

namespace ranvier::ops {

constexpr Family conv_backward_family{.input_names = conv_backward::input_names,
                                      .output_names = conv_backward::output_names,
                                      .required_inputs = 2,
                                      .sums_over_batch = true,
                                      .infer_outputs = conv_backward::infer_outputs,
                                      .candidates = conv_backward::candidates,
                                      .reference = conv_backward::plan_reference};

}  // namespace ranvier::ops
