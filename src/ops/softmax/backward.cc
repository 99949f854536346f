// The gradients of softmax and log-softmax, from their outputs.

#include <algorithm>
#include <cmath>
#include <utility>

#include "kernels/copy.h"
#include "kernels/softmax_gradient.h"
#include "loops/copy.h"
#include "loops/product.h"
#include "ops/floats.h"
#include "ops/norm/line_gradient.h"

namespace ranvier::ops {
namespace softmax_backward {
namespace {

constexpr std::string_view inputs[] = {"grad_output", "output"};
constexpr std::string_view outputs[] = {"grad_input"};

int dim_of(const Problem& problem) {
  return checked_dim("dim", options_of<SoftmaxOptions>(problem).dim, problem.inputs[1].rank());
}

std::vector<TensorDesc> infer_gradient(const Problem& problem) {
  check_floating("output", problem.inputs[1]);
  check_floats("grad_output", problem.inputs[0], problem.inputs[1].shape());
  dim_of(problem);
  return {dense_like(problem.inputs[1])};
}

void reference(const Floats& tensors) {
  const bool logarithm = tensors.problem.op == Operator::log_softmax_backward;
  Dims lines = tensors.problem.outputs[0].shape();
  Dims line = Dims::filled(lines.size(), 1);
  if (const int dim = dim_of(tensors.problem); !lines.empty()) std::swap(lines[dim], line[dim]);
  for_each_index(lines, [&](const Dims& origin) {
    double sum = 0;
    for_each_within(origin, line, [&](const Dims& index) {
      sum += tensors.load(0, index) * (logarithm ? 1 : tensors.load(1, index));
    });
    for_each_within(origin, line, [&](const Dims& index) {
      const double g = tensors.load(0, index);
      const double y = tensors.load(1, index);
      tensors.store(0, index, logarithm ? g - std::exp(y) * sum : y * (g - sum));
    });
  });
}

norm::Norm lines_of(const Problem& problem) {
  norm::Norm lines;
  lines.over = norm::Norm::Over::last_dims;
  lines.first_normalized = lines.last_normalized = dim_of(problem);
  return lines;
}

class Tiled final : public Computation {
 public:
  Tiled(const Problem& problem, const runtime::Cpu& cpu)
      : lines_(problem, lines_of(problem),
               {problem.op == Operator::log_softmax_backward ? kernels::LineRule::log_softmax
                                                             : kernels::LineRule::softmax},
               cpu, shared_) {
    needs_ = lines_.needs();
    needs_.shared_bytes = shared_.bytes();
  }

  void run(const Call& call) const override {
    lines_.run(
        call, [](const norm::Band&, const norm::LineGradient::State&) {},
        [](const norm::Band& band, const norm::LineGradient::State& state) {
          std::transform(state.sums.first, state.sums.first + band.lines.count,
                         state.terms[kernels::GradientTerms::offset],
                         [](double sum) { return static_cast<float>(sum); });
        });
  }

 private:
  runtime::ScratchLayout shared_;
  norm::LineGradient lines_;
};

Offer plan_tiled(const Problem& problem, const runtime::Cpu& cpu) {
  if (problem.outputs[0].rank() == 0) return refuse("there is no dimension");
  return offer<Tiled>(problem, cpu);
}

class DenseRows final : public Computation {
 public:
  DenseRows(const TensorDesc& matrix, Isa isa)
      : kernel_(kernels::softmax_gradient_kernel(isa, matrix.type())),
        length_(matrix.size(-1)),
        rows_(matrix.element_count() / length_),
        row_bytes_(length_ * size_of(matrix.type())) {
    needs_.cycles = static_cast<double>(rows_) +
                    loops::traffic_cycles(3 * static_cast<double>(rows_ * row_bytes_));
  }

  void run(const Call& call) const override {
    const Index tasks = std::min(rows_, call.team.wanted_tasks());
    call.team.for_each(tasks, [&](Index task, runtime::Worker&) {
      const loops::Range rows = loops::even_part(rows_, tasks, task);
      const Index first = rows.first * row_bytes_;
      kernel_(call.input(0) + first, call.input(1) + first, call.output() + first, rows.count,
              length_);
    });
  }

 private:
  kernels::SoftmaxGradient kernel_;
  Index length_;
  Index rows_;
  Index row_bytes_;
};

Offer plan_rows(const Problem& problem, const runtime::Cpu& cpu) {
  const TensorDesc& output = problem.outputs[0];
  const TensorDesc dense(output.type(), output.shape());
  if (problem.op != Operator::softmax_backward || output.rank() == 0 ||
      dim_of(problem) != output.rank() - 1 || output != dense || problem.inputs[0] != dense ||
      problem.inputs[1] != dense)
    return refuse("it needs a softmax over dense rows of one type");
  const Index vectors = output.size(-1) / kernels::copy_lanes(cpu.isa);
  if (vectors < 1 || vectors > 4 * loops::max_chain_steps)
    return refuse("the rows are shorter than a vector, or too long for one chain");
  return offer<DenseRows>(dense, cpu.isa);
}

constexpr Candidate candidates[] = {{"tiled", plan_tiled}, {"rows", plan_rows}};

}  // namespace
}  // namespace softmax_backward

constexpr Family softmax_backward_family{
    .input_names = softmax_backward::inputs,
    .output_names = softmax_backward::outputs,
    .required_inputs = 2,
    .in_place = [](std::size_t, std::size_t) { return true; },
    .infer_outputs = softmax_backward::infer_gradient,
    .candidates = softmax_backward::candidates,
    .reference = plan_plain_loops<softmax_backward::reference>};

}  // namespace ranvier::ops
