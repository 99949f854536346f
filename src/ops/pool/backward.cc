#include "ops/pool/backward.h"

#include "ops/checks.h"
#include "ops/image_gradient.h"
#include "ops/interpolate/transposed.h"
#include "ops/pool/geometry.h"

namespace ranvier::ops::pool {
namespace {

constexpr std::string_view gradient_names[] = {"grad_output", "indices"};

template <class Backward>
Problem forward_with(const Problem& problem, Operator one_axis) {
  const auto& [options, input_size] = options_of<Backward>(problem);
  const TensorDesc input = forward_input(problem.inputs[0], input_size);
  const auto op = static_cast<Operator>(static_cast<int>(one_axis) + input_size.values.size() - 1);
  Problem forward{op, options, {input}};
  complete_forward(pool_family, forward, problem.inputs[0]);
  return forward;
}

std::vector<TensorDesc> infer_gradient(const Problem& problem) {
  const Problem forward = forward_of(problem);
  if (std::ssize(problem.inputs) > indices_input) {
    const TensorDesc& indices = problem.inputs[indices_input];
    check_type("indices", indices, DataType::int64);
    if (indices.shape() != problem.inputs[0].shape()) {
      fail("indices has the shape ", indices.shape(), ", but must have grad_output's ",
           problem.inputs[0].shape());
    }
  }
  return forward.inputs;
}

class MeanBlend final : public Blend {
 public:
  MeanBlend(const Geometry& geometry, int axis)
      : Blend(geometry.axes[axis].input, geometry.axes[axis].output),
        window_(geometry.axes[axis]),
        counts_padding_(geometry.counts_padding),
        divisor_(geometry.divisor == 0 || axis == 2 ? geometry.divisor : 1) {}

  double most_taps() const override {
    return static_cast<double>(window_.adaptive ? ceil_div(inputs, outputs) + 1
                                                : std::min(window_.kernel, inputs));
  }

  loops::Range reach(Index output) const override {
    return window_.adaptive ? window_.adaptive_inputs(output)
                            : loops::Range{window_.start(output), window_.span()};
  }

  void for_each_tap(Index output, TapVisitor visit) const override {
    const auto [first, count, counted] = window_.reach(output, counts_padding_);
    for (Index tap = 0; tap < count; ++tap) visit(first + tap * window_.dilation, weight(counted));
  }

  std::optional<double> share(Index output, Index input) const override {
    if ((input - reach(output).first) % window_.dilation != 0) return std::nullopt;
    return weight(window_.reach(output, counts_padding_).counted);
  }

 private:
  double weight(Index counted) const {
    return 1 / static_cast<double>(divisor_ != 0 ? divisor_ : counted);
  }

  PoolWindow window_;
  bool counts_padding_;
  Index divisor_;  // Zero for the window's size. One axis takes all of a given one.
};

Blends blends_of(const Geometry& geometry) {
  Blends axes;
  for (int axis = geometry.first_axis(); axis < 3; ++axis)
    axes.push_back(std::make_unique<MeanBlend>(geometry, axis));
  return axes;
}

Offer plan_spread_mean(const Problem& problem, const runtime::Cpu& cpu) {
  const Geometry geometry(forward_of(problem));
  if (std::ranges::any_of(geometry.axes, [](const PoolWindow& axis) { return axis.dilation > 1; }))
    return refuse("the window is dilated");
  return plan_transposed(problem, blends_of(geometry), cpu);
}

Offer plan_mean_reference(const Problem& problem, const runtime::Cpu& /*cpu*/) {
  return plan_transposed_reference(problem, blends_of(Geometry(forward_of(problem))));
}

constexpr Candidate max_gradients[] = {{"scattered", plan_scattered}};
constexpr Candidate mean_gradients[] = {{"repeated", plan_repeated_mean},
                                        {"separable", plan_spread_mean}};

}  // namespace

Problem forward_of(const Problem& problem) {
  switch (problem.op) {
    case Operator::max_pool_backward:
      return forward_with<PoolBackwardOptions>(problem, Operator::max_pool1d);
    case Operator::avg_pool_backward:
      return forward_with<PoolBackwardOptions>(problem, Operator::avg_pool1d);
    case Operator::adaptive_max_pool_backward:
      return forward_with<AdaptivePoolBackwardOptions>(problem, Operator::adaptive_max_pool1d);
    default:
      return forward_with<AdaptivePoolBackwardOptions>(problem, Operator::adaptive_avg_pool1d);
  }
}

}  // namespace ranvier::ops::pool

namespace ranvier::ops {

constexpr Family pool_backward_family{.input_names = pool::gradient_names,
                                      .output_names = grad_input_name,
                                      .required_inputs = 2,
                                      .infer_outputs = pool::infer_gradient,
                                      .candidates = pool::max_gradients,
                                      .reference = pool::plan_scattered_reference};

constexpr Family average_backward_family{.input_names = std::span(pool::gradient_names).first(1),
                                         .output_names = grad_input_name,
                                         .infer_outputs = pool::infer_gradient,
                                         .candidates = pool::mean_gradients,
                                         .reference = pool::plan_mean_reference};

}  // namespace ranvier::ops
