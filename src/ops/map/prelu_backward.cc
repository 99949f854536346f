// The gradients of PReLU.

#include "core/steps.h"
#include "loops/copy.h"
#include "ops/floats.h"
#include "ops/map/map.h"
#include "ops/norm/line_gradient.h"
#include "ops/norm/parameters.h"

namespace ranvier::ops {
namespace prelu_backward {
namespace {

enum Input : std::uint8_t { grad_output, input, weight };
constexpr std::string_view inputs[] = {"grad_output", "input", "weight"};
constexpr std::string_view outputs[] = {"grad_input", "grad_weight"};

Problem forward_of(const Problem& problem) {
  return {Operator::prelu, problem.options, {problem.inputs[input], problem.inputs[weight]}};
}

/// The weight's shape at the input's rank.
Dims aligned_shape(const Problem& problem) {
  const TensorDesc aligned = map::aligned_inputs(forward_of(problem))[1];
  Dims shape = Dims::filled(problem.inputs[input].rank() - aligned.rank(), 1);
  for (const Index size : aligned.shape()) shape.push_back(size);
  return shape;
}

std::vector<TensorDesc> infer_gradients(const Problem& problem) {
  if (Steps(problem.options).size() > 0)
    fail("epilogue or activation is given, but neither can be");
  prelu_family.infer_outputs(forward_of(problem));
  check_floats("grad_output", problem.inputs[grad_output], problem.inputs[input].shape());
  const TensorDesc& slopes = problem.inputs[weight];
  return {dense_like(problem.inputs[input]), {slopes.type(), slopes.shape()}};
}

void reference(const Floats& tensors) {
  const Dims aligned = aligned_shape(tensors.problem);
  Dims served = tensors.problem.inputs[input].shape();
  for (int dim = 0; dim < served.size(); ++dim) served[dim] = aligned[dim] == 1 ? served[dim] : 1;
  const int rank = tensors.problem.inputs[weight].rank();
  for_each_index(aligned, [&](const Dims& origin) {
    const Dims own = rank == 1 ? Dims{origin.size() > 1 ? origin[1] : 0}
                               : Dims(origin.end() - rank, origin.end());
    const double slope = tensors.load(weight, own);
    double sum = 0;
    for_each_within(origin, served, [&](const Dims& index) {
      const double g = tensors.load(grad_output, index);
      const double x = tensors.load(input, index);
      sum += x > 0 ? 0 : g * x;
      tensors.store(0, index, x > 0 ? g : g * slope);
    });
    tensors.store(1, own, sum);
  });
}

/// A line is what one weight serves: a channel of the batch, or everything.
norm::Norm lines_of(const Problem& problem) {
  norm::Norm lines;
  lines.over = problem.inputs[weight].element_count() == 1 ? norm::Norm::Over::last_dims
                                                           : norm::Norm::Over::batch;
  return lines;
}

class Tiled final : public Computation {
 public:
  Tiled(const Problem& problem, const runtime::Cpu& cpu)
      : problem_(problem),
        isa_(cpu.isa),
        lines_(problem, lines_of(problem), {.rule = kernels::LineRule::prelu, .keeps_sums = true},
               cpu, shared_) {
    needs_ = lines_.needs();
    needs_.shared_bytes = shared_.bytes();
  }

  void run(const Call& call) const override {
    const norm::LineGradient::State state = lines_.kept(call);
    float* const slopes = state.terms[kernels::GradientTerms::weight];
    const TensorDesc& desc = problem_.inputs[weight];
    loops::copy(isa_, desc.shape(), {call.input(weight), Layout(desc)},
                {slopes, Layout(DataType::float32, Dims::filled(desc.rank(), 1))});
    const auto nothing = [](const norm::Band&, const norm::LineGradient::State&) {};
    lines_.run(call, nothing, nothing);
    norm::store_channels(call, problem_, 1, isa_, state.sums.first, 1, slopes);
  }

 private:
  const Problem& problem_;
  Isa isa_;
  runtime::ScratchLayout shared_;
  norm::LineGradient lines_;
};

Offer plan_tiled(const Problem& problem, const runtime::Cpu& cpu) {
  const TensorDesc& values = problem.inputs[input];
  if (values.rank() == 0 || values.element_count() == 0) return refuse("the input has no lines");
  const Dims aligned = aligned_shape(problem);
  if (product(aligned) != (values.rank() > 1 ? aligned[1] : 1))
    return refuse("the weight varies along more than the channels");
  return offer<Tiled>(problem, cpu);
}

constexpr Candidate candidates[] = {{"tiled", plan_tiled}};

}  // namespace
}  // namespace prelu_backward

constexpr Family prelu_backward_family{
    .input_names = prelu_backward::inputs,
    .output_names = prelu_backward::outputs,
    .required_inputs = 3,
    .in_place = [](std::size_t input,
                   std::size_t output) { return input != prelu_backward::weight && output == 0; },
    .sums_over_batch = true,
    .infer_outputs = prelu_backward::infer_gradients,
    .candidates = prelu_backward::candidates,
    .reference = plan_plain_loops<prelu_backward::reference>};

}  // namespace ranvier::ops
