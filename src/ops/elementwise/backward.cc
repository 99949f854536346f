// The gradient of an activation.

#include <algorithm>
#include <array>
#include <cstdlib>

#include "kernels/activation.h"
#include "kernels/activation_gradient.h"
#include "kernels/copy.h"
#include "loops/copy.h"
#include "loops/grid.h"
#include "ops/activation_reference.h"
#include "ops/floats.h"
#include "ops/map/space.h"
#include "runtime/scratch.h"

namespace ranvier::ops {
namespace activation_backward {
namespace {

constexpr std::string_view inputs[] = {"grad_output", "input"};
constexpr std::string_view outputs[] = {"grad_input"};

bool follows_from_output(const ActivationFn& function) {
  using enum Activation;
  switch (function.kind) {
    case leaky_relu:
    case elu: return function.alpha >= 0;
    case none:
    case relu:
    case clip:
    case linear:
    case neg:
    case tanh:
    case sigmoid:
    case hardsigmoid:
    case exp:
    case sqrt:
    case rsqrt:
    case reciprocal:
    case round:
    case floor:
    case ceil: return true;
    default: return false;
  }
}

std::vector<TensorDesc> infer_gradient(const Problem& problem) {
  const auto& [function, from_output] = options_of<ActivationBackwardOptions>(problem);
  if (!is_known(function.kind))
    fail("function is ", static_cast<int>(function.kind), ", which does not exist");
  if (from_output && !follows_from_output(function)) {
    fail("from_output is true, but the derivative of ", function.kind,
         follows_from_output(function.kind) ? " with a negative alpha" : "",
         " does not follow from its output");
  }
  check_floating("input", problem.inputs[1]);
  check_floats("grad_output", problem.inputs[0], problem.inputs[1].shape());
  return {dense_like(problem.inputs[1])};
}

void reference(const Floats& tensors) {
  const auto& options = options_of<ActivationBackwardOptions>(tensors.problem);
  for_each_index(tensors.problem.outputs[0].shape(), [&](const Dims& index) {
    tensors.store(0, index,
                  reference_gradient(options, tensors.load(0, index), tensors.load(1, index)));
  });
}

/// One kernel over a box at a time. A tensor whose boxes are not runs of the kernel's type goes
/// through a buffer in L1.
class Boxes final : public Computation {
 public:
  Boxes(const Problem& problem, const runtime::Cpu& cpu)
      : isa_(cpu.isa), space_(problem.outputs[0], problem.inputs) {
    const auto& [function, from_output] = options_of<ActivationBackwardOptions>(problem);
    formula_ = kernels::activation_gradient(isa_, function, from_output);
    if (formula_.first.kind != Activation::none)
      first_ = kernels::activation_kernel(isa_, formula_.first);
    const Dims& shape = space_.shape;
    const std::vector<Layout>& layouts = space_.layouts;
    const bool narrow = formula_.of_bfloat16 != nullptr &&
                        std::ranges::count(layouts, DataType::bfloat16, &Layout::type) == tensors;
    type_ = narrow ? DataType::bfloat16 : DataType::float32;

    const auto crossing = std::ranges::find_if(layouts, [](const Layout& layout) {
      return layout.blocked() || std::abs(layout.strides.back()) > 2;
    });
    const Layout dense = Layout::dense(type_, shape, shape.size() - 1);
    for (int i = 0; i < tensors; ++i) {
      staged_[i] = crossing != layouts.end() || layouts[i].type != type_;
      for (int dim = 0; dim < shape.size(); ++dim)
        staged_[i] |= shape[dim] > 1 && layouts[i].strides[dim] != dense.strides[dim];
    }
    const bool buffered = first_ != nullptr || std::ranges::count(staged_, true) > 0;
    const Index elements = buffered ? cpu.l1_bytes / 16 : cpu.l2_bytes / 8;
    grid_ = crossing != layouts.end()
                ? loops::streaming_grid(shape, *crossing, layouts[result], elements)
                : loops::Grid(shape, loops::trailing_block(shape, elements));

    runtime::ScratchLayout scratch;
    for (auto& room : rooms_)
      room = scratch.reserve<float>(buffered ? product(grid_.largest()) : 0);
    const auto count = static_cast<double>(product(shape));
    needs_ = {
        .cycles = loops::traffic_cycles(tensors * count * static_cast<double>(size_of(type_))) +
                  6 * count / kernels::copy_lanes(isa_),
        .worker_bytes = scratch.bytes(),
        .heap_bytes = static_cast<Index>(layouts.capacity() * sizeof(Layout))};
  }

  void run(const Call& call) const override {
    const loops::Grid grid = grid_.refined(call.team.size());
    call.team.for_each(grid.count(), [&](Index task, runtime::Worker& worker) {
      run_box(call, grid.box(task), worker.scratch);
    });
  }

 private:
  enum Role : std::uint8_t { gradient, values, result };
  static constexpr int tensors = 3;

  void run_box(const Call& call, const loops::Box& box, std::byte* scratch) const {
    const Layout dense = Layout::dense(type_, box.extent, box.extent.size() - 1);
    const auto first_byte = [&](Role role) {
      return dot(box.origin, space_.layouts[role].strides) * size_of(type_);
    };
    const auto read = [&](Role role) -> const void* {
      if (!staged_[role]) return call.input(role) + first_byte(role);
      loops::copy(isa_, box.extent, {call.input(role), space_.layouts[role], box.origin},
                  {rooms_[role].in(scratch), dense});
      return rooms_[role].in(scratch);
    };
    const Index count = product(box.extent);
    const void* x = read(values);
    if (first_ != nullptr) {
      first_({1, count, x, 0, 1, rooms_[values].in(scratch), 0, 1}, formula_.first.alpha,
             formula_.first.beta);
      x = rooms_[values].in(scratch);
    }
    void* const room = rooms_[gradient].in(scratch);  // NOLINT(misc-const-correctness)
    (type_ == DataType::bfloat16 ? formula_.of_bfloat16 : formula_.of_float32)(
        read(gradient), x, staged_[result] ? room : call.output() + first_byte(result), count,
        formula_.constants);
    if (staged_[result])
      loops::copy(isa_, box.extent, {room, dense},
                  {call.output(), space_.layouts[result], box.origin});
  }

  Isa isa_;
  map::Space space_;
  kernels::ActivationGradient formula_{};
  kernels::ActivationKernel first_ = nullptr;
  DataType type_;
  std::array<bool, tensors> staged_{};
  loops::Grid grid_;
  std::array<runtime::Slot<float>, 2> rooms_;  // Results take the gradient's.
};

Offer plan_boxes(const Problem& problem, const runtime::Cpu& cpu) {
  return offer<Boxes>(problem, cpu);
}

constexpr Candidate candidates[] = {{"blocked", plan_boxes}};

}  // namespace
}  // namespace activation_backward

constexpr Family activation_backward_family{
    .input_names = activation_backward::inputs,
    .output_names = activation_backward::outputs,
    .required_inputs = 2,
    .in_place = [](std::size_t, std::size_t) { return true; },
    .infer_outputs = activation_backward::infer_gradient,
    .candidates = activation_backward::candidates,
    .reference = plan_plain_loops<activation_backward::reference>};

}  // namespace ranvier::ops
