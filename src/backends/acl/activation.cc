#include <arm_compute/runtime/experimental/operators/CpuActivation.h>

#include "backends/acl/method.h"
#include "backends/acl/planners.h"
#include "core/steps.h"
#include "loops/copy.h"

namespace ranvier::backends::acl {
namespace {

using arm::experimental::op::CpuActivation;

class Activate final : public Method {
 public:
  Activate(const Problem& problem, Isa isa, const ActivationFn& function)
      : isa_(isa), function_(function), info_(activation(function).info) {
    const TensorDesc& output = problem.outputs[0];
    const Dims dims = output.rank() == 0 ? Dims{-1} : storage_order(output);
    const Dims shape = select(output.shape(), dims);
    const loops::Grid boxes(shape, loops::trailing_block(shape, box_floats));
    outline_ = {.frame = {dims, dims.size() - 1},
                .boxes = boxes,
                .input = Layout(problem.inputs[0]).select(dims),
                .input_floats = product(boxes.largest()),
                .applies_steps = true,
                .cycles = static_cast<double>(product(shape))};
  }

  Piece piece(const loops::Box& box, Index /*slice*/) const override {
    return {.input = box, .output = box.extent};
  }

  arm::Status validate(const Piece& /*piece*/, Ports& ports) const override {
    return CpuActivation::validate(ports.input.info(), ports.output.info(), info_);
  }

  std::unique_ptr<AclOperator> configure(const Piece& /*piece*/, Ports& ports,
                                         arm::WeightFormat /*format*/) const override {
    auto activate = std::make_unique<CpuActivation>();
    activate->configure(ports.input.info(), ports.output.info(), info_);
    return activate;
  }

  /// ACL's loop for the last few elements of a row clamps a NaN away, so our kernel takes a box
  /// that has one.
  void compute(const Piece& piece, const Data& data,
               FunctionRef<void(const Piece&)> run_acl) const override {
    if (!has_nan(piece.output, data.input)) {
      run_acl(piece);
      return;
    }
    if (data.input.data != data.output) {
      loops::copy(
          isa_, piece.output, data.input,
          {data.output, Layout::dense(DataType::float32, piece.output, piece.output.size() - 1)});
    }
    const Index count = product(piece.output);
    kernels::activation_kernel(isa_, function_)(
        {1, count, data.output, count, 1, data.output, count, 1}, function_.alpha, function_.beta);
  }

 private:
  Isa isa_;
  ActivationFn function_;
  arm::ActivationLayerInfo info_;
};

}  // namespace

ops::Offer plan_activation(const Problem& problem, const runtime::Cpu& cpu) {
  if (problem.outputs[0].type() == DataType::int64) return ops::refuse("the result is no float");
  const Steps steps(problem.options);
  Step only = Step::add();
  if (steps.size() == 1) steps.for_each(1, [&](const Step& step, int) { only = step; });
  if (only.kind != StepKind::activation) return ops::refuse("it is not a single activation");
  if (const auto flaw = activation(only.activation).flaw; !flaw.empty()) return ops::refuse(flaw);
  return offer_method(problem, cpu, std::make_unique<Activate>(problem, cpu.isa, only.activation));
}

}  // namespace ranvier::backends::acl
