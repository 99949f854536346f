// An epilogue with no operator before it: the same loops that run fused.

#include "ops/elementwise/elementwise.h"

#include "core/steps.h"
#include "kernels/activation.h"
#include "kernels/copy.h"
#include "loops/copy.h"
#include "loops/finisher.h"
#include "ops/checks.h"
#include "ops/elementwise/integers.h"
#include "ops/reference.h"
#include "runtime/scratch.h"

namespace ranvier::ops {
namespace {

constexpr std::string_view input_names[] = {"input"};

std::vector<TensorDesc> infer_outputs(const Problem& problem) {
  const TensorDesc& input = problem.inputs[0];
  const DataType type = input.type();
  if (type == DataType::boolean || type == DataType::int32)
    fail_type("input has the type ", type, ", but must be float32, bfloat16, float16 or int64");
  const Epilogue& steps = options_of<ElementwiseOptions>(problem).epilogue;
  if (is_8_bit(type) && (steps.empty() || steps[0].kind != StepKind::dequantize ||
                         steps[0].quantization.dtype != type)) {
    fail_type("input has the type ", type,
              ", so the epilogue must begin with a dequantize step of that type; or cast it first");
  }
  const bool keeps_type =
      is_floating(type) || (type == DataType::int64 && keeps_integers(problem.options));
  return {with_type(dense_like(input), keeps_type ? type : DataType::float32)};
}

/// The output's dimensions in the order that they are stored, without those of size 1.
Dims moving_dims(const TensorDesc& output) {
  Dims dims;
  for (const Index dim : storage_order(output)) {
    if (output.size(static_cast<int>(dim)) > 1) dims.push_back(dim);
  }
  return dims.empty() ? Dims{-1} : dims;
}

class Blocked final : public Computation {
 public:
  Blocked(const Problem& problem, const runtime::Cpu& cpu, const Dims& dims)
      : input_(Layout(problem.inputs[0]).select(dims)),
        finisher_(problem, cpu.isa,
                  {.dims = dims, .column_dim = dims.size() - 1, .kernel_finishes = false}) {
    // A single pass has nothing to keep in L1, and is cut only for the threads' sake.
    const bool one_pass = finisher_.passes() <= 1 && !finisher_.buffered() &&
                          input_.type == DataType::float32 && input_.strides.back() == 1;
    const Index elements = one_pass ? cpu.l2_bytes / 8 : cpu.l1_bytes / 8;
    const Dims shape = select(problem.outputs[0].shape(), dims);
    grid_ = loops::streaming_grid(shape, input_, finisher_.output(), elements);
    values_ = finisher_.values_layout(grid_.largest());

    runtime::ScratchLayout scratch;
    if (finisher_.buffered()) buffer_ = scratch.reserve<float>(product(grid_.largest()));
    const auto count = static_cast<double>(product(shape));
    needs_ = {.cycles = finisher_.cycles(count) + loops::traffic_cycles(4 * count),
              .worker_bytes = scratch.bytes(),
              .heap_bytes = finisher_.heap_bytes()};
  }

  void run(const Call& call) const override {
    const loops::Grid grid = grid_.refined(call.team.size());
    call.team.for_each(grid.count(), [&](Index task, runtime::Worker& worker) {
      const loops::Box box = grid.box(task);
      float* const values = finisher_.target(call, box.origin, buffer_.in(worker.scratch)).values;
      finisher_.finish(call, box, {call.input(0), input_, box.origin}, values, values_);
    });
  }

 private:
  Layout input_;
  loops::Finisher finisher_;
  loops::Grid grid_;
  Layout values_;
  runtime::Slot<float> buffer_;
};

/// The problem's one step if `NarrowActivation` can run it, or else no activation.
ActivationFn narrow_activation(const Problem& problem) {
  const TensorDesc& input = problem.inputs[0];
  const Steps steps(problem.options);
  ActivationFn function;
  if (steps.size() == 1 && is_narrow(input.type()) && input == problem.outputs[0] &&
      input == dense_like(input) && !input.blocked()) {
    steps.for_each(1, [&](const Step& step, int) {
      if (step.kind == StepKind::activation) function = step.activation;
    });
  }
  return function;
}

/// One activation on dense 16-bit tensors. Passes of their own to widen and narrow would cost as
/// much as it does.
class NarrowActivation final : public Computation {
 public:
  NarrowActivation(const Problem& problem, const runtime::Cpu& cpu, const ActivationFn& function)
      : kernel_(kernels::narrow_activation_kernel(cpu.isa, problem.inputs[0].type(), function)),
        function_(function),
        grid_({problem.inputs[0].element_count()}, {cpu.l2_bytes / 8}, {memory_alignment}) {
    needs_.cycles =
        8 * static_cast<double>(problem.inputs[0].element_count()) / kernels::copy_lanes(cpu.isa);
  }

  void run(const Call& call) const override {
    const loops::Grid grid = grid_.refined(call.team.size());
    call.team.for_each(grid.count(), [&](Index task, runtime::Worker&) {
      const loops::Box box = grid.box(task);
      kernel_(call.input<std::uint16_t>(0) + box.origin[0],
              call.output<std::uint16_t>() + box.origin[0], box.extent[0], function_.alpha,
              function_.beta);
    });
  }

 private:
  kernels::NarrowActivationKernel kernel_;
  ActivationFn function_;
  loops::Grid grid_;
};

class Reference final : public ElementReference {
 public:
  explicit Reference(const Problem& problem) : ElementReference(problem, 1) {}

 private:
  double element(const Call& call, const Dims& index) const override {
    const TensorDesc& input = problem_.inputs[0];
    if (input.type() != DataType::int64) return broadcast_input(call, 0, index);
    return static_cast<float>(call.input<Index>(0)[input.offset(index)]);
  }
};

Offer plan_blocked(const Problem& problem, const runtime::Cpu& cpu) {
  if (problem.outputs[0].type() == DataType::int64) return plan_integer_steps(problem, cpu);
  if (const ActivationFn function = narrow_activation(problem); function.kind != Activation::none) {
    return offer<NarrowActivation>(problem, cpu, function);
  }
  return plan_step_passes(problem, cpu);
}

Offer plan_reference(const Problem& problem, const runtime::Cpu& cpu) {
  if (problem.outputs[0].type() == DataType::int64) return plan_integer_reference(problem, cpu);
  return offer<Reference>(problem);
}

constexpr Candidate candidates[] = {
    {"blocked", plan_blocked}, {"table", plan_byte_table}, {"registers", plan_byte_arithmetic}};

}  // namespace

Offer plan_step_passes(const Problem& problem, const runtime::Cpu& cpu) {
  return offer<Blocked>(problem, cpu, moving_dims(problem.outputs[0]));
}

constexpr Family elementwise_family{.input_names = input_names,
                                    .in_place = over_first_input,
                                    .takes_8_bits = true,
                                    .quantized_steps = true,
                                    .infer_outputs = infer_outputs,
                                    .candidates = candidates,
                                    .reference = plan_reference};

}  // namespace ranvier::ops
