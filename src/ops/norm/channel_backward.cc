// The checks, shape rule and reference of the gradients of batch, instance and group norm.

#include "ops/norm/channel_backward.h"

#include <cmath>

#include "ops/activation_reference.h"
#include "ops/floats.h"

namespace ranvier::ops {
namespace norm {
namespace {

constexpr std::string_view channel_inputs[] = {"grad_output", "input", "weight", "mean",
                                               "variance",    "bias",  "output"};
// Without the parameters' gradients, the residual's is the second.
constexpr std::string_view channel_outputs[] = {"grad_input", "second output", "grad_bias",
                                                "grad_residual"};

TensorDesc input_or_none(const Problem& problem, std::size_t input) {
  return input < problem.inputs.size() ? problem.inputs[input] : TensorDesc();
}

BatchNormBackwardOptions channel_options(const Problem& problem) {
  const auto* const group = std::get_if<GroupNormBackwardOptions>(&problem.options);
  if (group == nullptr) return options_of<BatchNormBackwardOptions>(problem);
  return {.eps = group->eps, .parameter_gradients = group->parameter_gradients};
}

Problem channel_forward(const Problem& problem, const BatchNormBackwardOptions& options) {
  using enum ChannelBackward::Input;
  const std::vector<TensorDesc>& given = problem.inputs;
  if (const auto* const group = std::get_if<GroupNormBackwardOptions>(&problem.options)) {
    return {Operator::group_norm,
            GroupNormOptions{.num_groups = group->num_groups, .eps = options.eps},
            {given[input], given[weight], {}, {}}};
  }
  for (const int index : {mean, variance}) {
    const int other = index == mean ? variance : mean;
    if (given[index].present()) continue;
    if (!options.training) fail(channel_inputs[index], " is missing, but training is false");
    if (given[other].present())
      fail(channel_inputs[index], " is missing, but ", channel_inputs[other], " is given");
  }
  Problem forward{Operator::batch_norm,
                  BatchNormOptions{.training = options.training, .eps = options.eps},
                  {given[input], {}, {}, given[weight], given[bias], {}}};
  if (!options.training) {
    forward.inputs[1] = given[mean];
    forward.inputs[2] = given[variance];
  } else if (problem.op == Operator::instance_norm_backward) {
    forward.op = Operator::instance_norm;
    forward.options = InstanceNormOptions{.eps = options.eps};
  }
  return forward;
}

void check_gate(const ChannelBackward& backward) {
  const auto [kind, lower, upper] = backward.options.function;
  if (!is_known(kind)) fail("function is ", static_cast<int>(kind), ", which does not exist");
  if (kind == Activation::none) return;
  if (kind != Activation::relu && kind != Activation::clip)
    fail("function is ", kind, ", but must be relu or clip");
  if (kind == Activation::clip && std::isunordered(lower, upper))
    fail("function clips to ", lower, " and ", upper, ", but its bounds must be numbers");
  if (backward.options.residual_gradient && !backward.has_output)
    fail("output is missing, but function is ", kind, " and residual_gradient is true");
}

std::vector<TensorDesc> infer_channel_gradients(const Problem& problem) {
  using enum ChannelBackward::Input;
  const ChannelBackward backward(problem);
  const Dims& shape = problem.inputs[input].shape();
  const Dims per_line =
      backward.norm.over == Norm::Over::batch ? Dims{shape[1]} : Dims{shape[0], shape[1]};
  for (const int index : {mean, variance})
    check_floats(channel_inputs[index], input_or_none(problem, index), per_line);
  for (const int index : {grad_output, output})
    check_floats(channel_inputs[index], input_or_none(problem, index), shape);
  check_gate(backward);

  std::vector<TensorDesc> outputs = batch_norm_family.infer_outputs(backward.forward);
  if (backward.options.parameter_gradients) {
    const TensorDesc& like = problem.inputs[problem.inputs[weight].present() ? weight : input];
    outputs.resize(3, {like.type(), {shape[1]}});
  }
  if (backward.options.residual_gradient)
    outputs.push_back(with_type(outputs[0], problem.inputs[grad_output].type()));
  return outputs;
}

/// The elements that share their statistics.
class ReferenceSet {
 public:
  ReferenceSet(const Floats& tensors, const ChannelBackward& backward, const Dims& origin,
               const Dims& extent)
      : tensors_(tensors), backward_(backward), origin_(origin), extent_(extent) {
    double variance = 0;
    if (backward.has_statistics) {
      const Dims line =
          backward.norm.over == Norm::Over::batch ? Dims{origin[1]} : Dims{origin[0], origin[1]};
      mean_ = tensors.load(ChannelBackward::mean, line);
      variance = tensors.load(ChannelBackward::variance, line);
    } else {
      mean_ = mean([&](const Dims& index) { return x(index); });
      variance = mean([&](const Dims& index) { return std::pow(x(index) - mean_, 2); });
    }
    deviation_ = std::sqrt(variance + backward.norm.eps);
  }

  /// Adds to the sums of the set's channels, and then writes its gradients.
  void run(double* grad_weight, double* grad_bias) const {
    const double shift = mean([&](const Dims& at) { return gated(at) * weight(at); });
    const double slope = mean([&](const Dims& at) { return gated(at) * weight(at) * z(at); });
    for_each_within(origin_, extent_, [&](const Dims& index) {
      const double g = gated(index);
      grad_weight[index[1]] += g * z(index);
      grad_bias[index[1]] += g;
      const double through_statistics = backward_.options.training ? shift + slope * z(index) : 0;
      tensors_.store(ChannelBackward::grad_input, index,
                     (g * weight(index) - through_statistics) / deviation_);
      if (backward_.grad_residual != Norm::none) tensors_.store(backward_.grad_residual, index, g);
    });
  }

 private:
  double mean(FunctionRef<double(const Dims&)> term) const {
    double sum = 0;
    for_each_within(origin_, extent_, [&](const Dims& index) { sum += term(index); });
    return sum / static_cast<double>(product(extent_));
  }
  double x(const Dims& index) const { return tensors_.load(ChannelBackward::input, index); }
  double z(const Dims& index) const { return (x(index) - mean_) / deviation_; }
  double weight(const Dims& index) const {
    return tensors_.load(ChannelBackward::weight, {index[1]}, 1);
  }
  double gated(const Dims& index) const {
    const double g = tensors_.load(ChannelBackward::grad_output, index);
    if (backward_.options.function.kind == Activation::none) return g;
    const double y = backward_.has_output ? tensors_.load(ChannelBackward::output, index)
                                          : z(index) * weight(index) +
                                                tensors_.load(ChannelBackward::bias, {index[1]});
    return reference_gradient({backward_.options.function, true}, g, y);
  }

  const Floats& tensors_;
  const ChannelBackward& backward_;
  Dims origin_;
  Dims extent_;
  double mean_ = 0;
  double deviation_ = 1;
};

class ChannelReference final : public Computation {
 public:
  explicit ChannelReference(const Problem& problem) : problem_(problem), backward_(problem) {
    needs_.cycles = 1000 * static_cast<double>(problem.outputs[0].element_count());
    needs_.shared_bytes = checked_product(problem.outputs[0].size(1), 2 * sizeof(double));
  }

  void run(const Call& call) const override {
    const Floats tensors{problem_, call};
    Dims extent = problem_.outputs[0].shape();
    const Index channels = std::exchange(extent[1], backward_.norm.group_size);
    const Index images = backward_.norm.over == Norm::Over::batch ? 1 : std::exchange(extent[0], 1);
    auto* const sums = reinterpret_cast<double*>(call.shared);
    std::fill_n(sums, 2 * channels, 0);
    Dims origin = Dims::filled(extent.size(), 0);
    for (; origin[0] < images && product(extent) > 0; ++origin[0]) {
      for (origin[1] = 0; origin[1] < channels; origin[1] += extent[1])
        ReferenceSet(tensors, backward_, origin, extent).run(sums, sums + channels);
    }
    for (Index c = 0; backward_.options.parameter_gradients && c < channels; ++c) {
      tensors.store(ChannelBackward::grad_weight, {c}, sums[c]);
      tensors.store(ChannelBackward::grad_bias, {c}, sums[channels + c]);
    }
  }

 private:
  const Problem& problem_;
  ChannelBackward backward_;
};

Offer plan_channel_reference(const Problem& problem, const runtime::Cpu& /*cpu*/) {
  return offer<ChannelReference>(problem);
}

/// The residual's gradient is written while the input is still needed.
bool over_gradient_or_values(std::size_t input, std::size_t output) {
  return input == ChannelBackward::grad_output || input == ChannelBackward::output ||
         (input == ChannelBackward::input && output == ChannelBackward::grad_input);
}

constexpr Candidate channel_candidates[] = {{"tiled", plan_channel_backward}};

constexpr Family channel_family(std::size_t inputs) {
  return {.input_names = std::span(channel_inputs).first(inputs),
          .output_names = channel_outputs,
          .required_inputs = 2,
          .in_place = over_gradient_or_values,
          .sums_over_batch = true,
          .infer_outputs = infer_channel_gradients,
          .candidates = channel_candidates,
          .reference = plan_channel_reference};
}

}  // namespace

ChannelBackward::ChannelBackward(const Problem& problem)
    : options(channel_options(problem)),
      forward(channel_forward(problem, options)),
      norm(forward),
      has_statistics(input_or_none(problem, mean).present()),
      has_output(input_or_none(problem, output).present() &&
                 options.function.kind != Activation::none) {
  if (options.residual_gradient) grad_residual = options.parameter_gradients ? 3 : 1;
}

}  // namespace norm

constexpr Family batch_norm_backward_family = norm::channel_family(std::size(norm::channel_inputs));
constexpr Family group_norm_backward_family = norm::channel_family(3);

}  // namespace ranvier::ops
