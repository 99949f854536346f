// Norms and softmax, and the gradients that sum along their lines.

#include <algorithm>
#include <numeric>

#include "core/integer.h"
#include "support/draw/draw.h"

namespace ranvier::test {
namespace {

/// The tensors of one problem. Kernels have paths for those that all lie alike.
class Tensors {
 public:
  Tensors(Draw& draw, const Dims& shape)
      : draw_(draw), usual_(draw.layout(draw.float_type(0.3), shape)), alike_(draw.chance(0.5)) {}

  Array of(const Dims& shape) const {
    const DataType type = alike_ || draw_.chance(0.7) ? usual_.type() : draw_.float_type(0.3);
    if (!alike_) return draw_.tensor(type, shape);
    return draw_.array(shape == usual_.shape() ? usual_ : TensorDesc(type, shape));
  }
  Array whole() const { return of(usual_.shape()); }
  Array maybe(const Dims& shape) const { return draw_.chance(0.6) ? of(shape) : Array(); }
  Array variance(const Dims& shape) const {
    return draw_.tensor(usual_.type(), shape, [](double x) { return x * x + 0.1; });
  }

 private:
  Draw& draw_;
  TensorDesc usual_;
  bool alike_;
};

/// (N, C, spatial...), with two values at least for each variance.
Dims channels_shape(Draw& draw, Index cost) {
  Dims shape = draw.sizes(draw.chance(0.4) ? Dims{3, 40, 20} : Dims{3, 40, 9, 9}, cost);
  if (shape[2] == 1) shape[2] = 2;
  return shape;
}

/// Long enough for the kernels that stream.
Dims rows_shape(Draw& draw) {
  Dims shape = draw.sizes({12, 200}, 100);
  shape[1] += 127;
  return shape;
}

Dims last_sizes(Draw& draw, const Dims& shape) {
  return {draw.chance(0.5) ? shape.end() - 1 : shape.begin() + draw.between(0, shape.size() - 1),
          shape.end()};
}

Index group_count(Draw& draw, Index channels) {
  const Index divisor = std::gcd(channels, draw.pick<Index>({1, 2, 6, 32}));
  return std::max<Index>(draw.pick({divisor, channels / divisor}), 1);
}

LocalResponseNormOptions response_options(Draw& draw) {
  return {
      .size = draw.pick({1, 2, 3, 5, 5, 40}), .alpha = 0.3, .beta = draw.pick({0.75, 0.75, 0.6})};
}

Case with_running_statistics(Draw& draw, Operator op, const Dims& shape, const Array& skip) {
  const Tensors tensors(draw, shape);
  const Dims channels{shape[1]};
  const bool computes = draw.chance(0.6);
  const bool running = !computes || draw.sometimes(0.5);
  Case given{op,
             InstanceNormOptions{.use_input_stats = computes},
             {tensors.whole(), running ? tensors.of(channels) : Array(),
              running ? tensors.variance(channels) : Array(), tensors.maybe(channels),
              tensors.maybe(channels), skip}};
  if (op == Operator::batch_norm) {
    given.options = BatchNormOptions{.training = computes,
                                     .return_statistics = computes && draw.sometimes(0.4)};
  }
  return given;
}

SoftmaxOptions any_axis(Draw& draw, const Dims& shape) {
  return {shape.empty() ? 0 : draw.between(-shape.size(), shape.size() - 1)};
}

}  // namespace

Case draw_norm(Draw& draw, Operator op) {
  const bool over_rows = op == Operator::layer_norm || op == Operator::rms_norm;
  const Dims shape = over_rows && draw.chance(0.4) ? rows_shape(draw) : channels_shape(draw, 50);
  const Tensors tensors(draw, shape);
  const Array skip = draw.chance(0.6)      ? Array()
                     : draw.sometimes(0.3) ? tensors.of(draw.broadcastable(shape))
                                           : tensors.whole();
  Case given;
  if (op == Operator::local_response_norm) {
    given = {op, response_options(draw), {tensors.whole(), skip}};
  } else if (op == Operator::batch_norm || op == Operator::instance_norm) {
    given = with_running_statistics(draw, op, shape, skip);
  } else {
    const Dims each = over_rows ? last_sizes(draw, shape) : Dims{shape[1]};
    given = {op,
             over_rows ? Options(LayerNormOptions{.normalized_shape = PerAxis(each)})
                       : GroupNormOptions{.num_groups = group_count(draw, shape[1])},
             {tensors.whole(), tensors.maybe(each), tensors.maybe(each), skip}};
  }
  std::visit(
      [&](auto& options) {
        if constexpr (requires { options.return_sum; })
          options.return_sum = skip.desc().present() && draw.sometimes(0.5);
      },
      given.options);
  if (draw.chance(0.6)) add_random_steps(draw, given);
  return given;
}

Case norm_backward_case(Draw& draw, Operator op, const Dims& shape, const Dims& last) {
  const Tensors tensors(draw, shape);
  return {op,
          NormBackwardOptions{.normalized_shape = PerAxis(last),
                              .parameter_gradients = draw.chance(0.7)},
          {tensors.whole(), tensors.whole(), tensors.maybe(last), tensors.maybe(shape),
           tensors.maybe(shape)}};
}

Case draw_norm_backward(Draw& draw, Operator op) {
  const Dims shape = draw.chance(0.2) ? rows_shape(draw) : draw.shape(1, 60);
  return norm_backward_case(draw, op, shape, last_sizes(draw, shape));
}

Case draw_channel_backward(Draw& draw, Operator op) {
  const Dims shape = channels_shape(draw, 50);
  const Tensors tensors(draw, shape);
  const Dims channels{shape[1]};
  // A small variance would magnify every rounding.
  constexpr double eps = 0.1;
  Case given{op, MapOptions{}, {tensors.whole(), tensors.whole()}};
  if (op == Operator::local_response_norm_backward) {
    given.options = response_options(draw);
  } else if (op == Operator::prelu_backward) {
    given.inputs.push_back(tensors.of(draw.pick({channels, channels, Dims{1}})));
  } else if (op == Operator::group_norm_backward) {
    given.options = GroupNormBackwardOptions{group_count(draw, shape[1]), eps, draw.chance(0.7)};
    given.inputs.push_back(tensors.maybe(channels));
  } else {
    const BatchNormBackwardOptions options{
        .training = draw.chance(0.7),
        .eps = eps,
        .function = draw.pick<ActivationFn>({{}, Activation::relu, {Activation::clip, -0.5F, 1}}),
        .parameter_gradients = draw.chance(0.7),
        .residual_gradient = draw.chance(0.4)};
    const bool knows = !options.training || draw.chance(0.5);
    const bool per_image = options.training && op == Operator::instance_norm_backward;
    const Dims lines = per_image ? Dims{shape[0], shape[1]} : channels;
    given.options = options;
    given.inputs.insert(given.inputs.end(),
                        {tensors.maybe(channels), knows ? tensors.of(lines) : Array(),
                         knows ? tensors.variance(lines) : Array(), tensors.maybe(channels),
                         options.residual_gradient ? tensors.whole() : tensors.maybe(shape)});
  }
  return given;
}

Case draw_softmax(Draw& draw, Operator op) {
  const Dims shape = draw.chance(0.2) ? rows_shape(draw) : draw.shape(0);
  const Tensors tensors(draw, shape);
  Case given{op, any_axis(draw, shape), {tensors.whole()}};
  if (op == Operator::softmax_backward || op == Operator::log_softmax_backward)
    given.inputs.push_back(tensors.whole());
  return given;
}

}  // namespace ranvier::test
