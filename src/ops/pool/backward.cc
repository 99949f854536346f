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

std::vector<Shares> shares_of(const Geometry& geometry) {
  std::vector<Shares> axes;
  for (int axis = geometry.first_axis(); axis < 3; ++axis) {
    const PoolWindow& window = geometry.axes[axis];
    Shares& shares = axes.emplace_back(window.input);
    const Index given_divisor = axis == 2 ? geometry.divisor : 1;
    for (Index output = 0; output < window.output; ++output) {
      const auto [first, count, counted] = window.reach(output, geometry.counts_padding);
      const auto divisor = static_cast<double>(geometry.divisor != 0 ? given_divisor : counted);
      for (Index tap = 0; tap < count; ++tap)
        add_share(shares[first + tap * window.dilation], output, 1 / divisor);
    }
  }
  return axes;
}

Offer plan_spread_mean(const Problem& problem, const runtime::Cpu& cpu) {
  const Geometry geometry(forward_of(problem));
  if (std::ranges::any_of(geometry.axes, [](const PoolWindow& axis) { return axis.dilation > 1; }))
    return refuse("the window is dilated");
  return plan_transposed(problem, shares_of(geometry), cpu);
}

Offer plan_mean_reference(const Problem& problem, const runtime::Cpu& /*cpu*/) {
  return plan_transposed_reference(problem, shares_of(Geometry(forward_of(problem))));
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
