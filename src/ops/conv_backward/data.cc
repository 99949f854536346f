// The gradient of a convolution's input: the transposed convolution with the same weights.

#include <utility>

#include "ops/checks.h"
#include "ops/conv_backward/conv_backward.h"
#include "ops/nested.h"

namespace ranvier::ops::conv_backward {
namespace {

constexpr std::string_view data_inputs[] = {"grad_output", "weight"};
constexpr std::string_view data_outputs[] = {"grad_input"};

/// The forward problem that gives the gradient. It checks the sizes on its way.
Problem forward_form(const Problem& problem) {
  const auto& options = options_of<ConvBackwardOptions>(problem);
  check_options(options, "input_size", options.input_size);
  TensorDesc gradient = problem.inputs[0];
  const TensorDesc& weights = problem.inputs[weights_input];
  const int rank = options.input_size.values.size();
  check_floating("grad_output", gradient);
  check_type("weight", weights, gradient.type());
  const bool fits = weights.rank() == rank + 2 &&
                    (gradient.rank() == rank + 1 || gradient.rank() == rank + 2) &&
                    gradient.size(-rank - 1) ==
                        (options.transposed ? checked_product(weights.size(1), options.groups)
                                            : weights.size(0)) &&
                    std::count(weights.shape().begin() + 2, weights.shape().end(), 0) == 0;
  if (!fits) {
    fail("grad_output has the shape ", gradient.shape(), ", which no convolution of ", rank,
         " dimensions with the weight ", weights.shape(), " and groups = ", options.groups,
         " gives");
  }

  Padding padding = Padding::asymmetric(PerAxis(), PerAxis());
  PerAxis extra;
  Dims read = gradient.shape();
  for (int axis = 0; axis < rank; ++axis) {
    const Index given = gradient.size(axis - rank);
    const Index wanted = options.input_size[axis];
    const loops::Window window =
        window_between(options, axis, options.transposed ? given : wanted,
                       options.transposed ? wanted : given, weights.size(axis - rank));
    // How far the image goes on after the last window.
    const Index rest = window.input - window.start(window.output - 1) - window.span();
    padding.before.values.push_back(window.before);
    padding.after.values.push_back(std::max<Index>(-rest, 0));
    extra.values.push_back(std::max<Index>(rest, 0));
    if (options.transposed)
      read[read.size() - rank + axis] = std::max<Index>(given - extra[axis], 0);
  }
  if (!options.transposed) {
    return {of_rank(Operator::conv_transpose1d, rank),
            ConvTransposeOptions{options.stride, padding, extra, options.groups, options.dilation},
            {gradient, weights, {}},
            problem.outputs,
            problem.constant_weights};
  }
  gradient = {gradient.type(), read, gradient.strides(), gradient.blocks()};
  return {of_rank(Operator::conv1d, rank),
          ConvOptions{options.stride, padding, options.dilation, options.groups},
          {gradient, weights, {}},
          problem.outputs,
          problem.constant_weights};
}

const Family& forward_family(const Problem& problem) {
  return options_of<ConvBackwardOptions>(problem).transposed ? conv_family : conv_transpose_family;
}

std::vector<TensorDesc> infer_data_gradient(const Problem& problem) {
  return forward_family(problem).infer_outputs(forward_form(problem));
}

class AsForward final : public Computation {
 public:
  explicit AsForward(Nested forward) : forward_(std::move(forward)) {
    needs_ = forward_.needs();
    needs_.heap_bytes = forward_.heap_bytes();
  }

  void pack(const std::byte* weights, std::byte* packed, const runtime::Team& team) const override {
    forward_->pack(weights, packed, team);
  }
  void run(const Call& call) const override { forward_->run(call); }

 private:
  Nested forward_;
};

template <Algorithm Wanted>
Offer plan_forward(const Problem& problem, const runtime::Cpu& cpu) {
  Nested forward(forward_family(problem), forward_form(problem), cpu, Wanted);
  if (forward.is_reference()) return refuse("no forward candidate of this algorithm takes it");
  return offer<AsForward>(std::move(forward));
}

Offer plan_forward_reference(const Problem& problem, const runtime::Cpu& cpu) {
  Family family = forward_family(problem);
  family.candidates = {};
  return offer<AsForward>(Nested(family, forward_form(problem), cpu));
}

constexpr Candidate data_candidates[] = {
    {"direct", plan_forward<Algorithm::direct>, Algorithm::direct},
    {"winograd", plan_forward<Algorithm::winograd>, Algorithm::winograd},
};

}  // namespace
}  // namespace ranvier::ops::conv_backward

namespace ranvier::ops {

constexpr Family conv_backward_data_family{.input_names = conv_backward::data_inputs,
                                           .output_names = conv_backward::data_outputs,
                                           .required_inputs = 2,
                                           .infer_outputs = conv_backward::infer_data_gradient,
                                           .candidates = conv_backward::data_candidates,
                                           .reference = conv_backward::plan_forward_reference};

}  // namespace ranvier::ops
