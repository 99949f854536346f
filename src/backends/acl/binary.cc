#include <arm_compute/runtime/experimental/operators/CpuAdd.h>
#include <arm_compute/runtime/experimental/operators/CpuElementwise.h>
#include <arm_compute/runtime/experimental/operators/CpuMul.h>
#include <arm_compute/runtime/experimental/operators/CpuSub.h>

#include "backends/acl/method.h"
#include "backends/acl/planners.h"
#include "ops/checks.h"

namespace ranvier::backends::acl {
namespace {

namespace op = arm::experimental::op;

/// `Arguments` follow the three tensors. A broadcast operand is spelled out as it is staged.
template <class AclBinary, auto... Arguments>
class Binary final : public Method {
 public:
  explicit Binary(const Problem& problem) {
    const TensorDesc& output = problem.outputs[0];
    const Dims dims = output.rank() == 0 ? Dims{-1} : storage_order(output);
    const Dims shape = select(output.shape(), dims);
    const loops::Grid boxes(shape, loops::trailing_block(shape, box_floats));
    outline_ = {.frame = {dims, dims.size() - 1},
                .boxes = boxes,
                .input = Layout::broadcast(problem.inputs[0], output.rank()).select(dims),
                .input_floats = product(boxes.largest()),
                .second = Layout::broadcast(problem.inputs[1], output.rank()).select(dims),
                .second_floats = box_floats,
                .cycles = static_cast<double>(product(shape))};
  }

  Piece piece(const loops::Box& box, Index /*slice*/) const override {
    return {box, box, box.extent};
  }

  arm::Status validate(const Piece& /*piece*/, Ports& ports) const override {
    return AclBinary::validate(ports.input.info(), ports.second.info(), ports.output.info(),
                               Arguments...);
  }

  std::unique_ptr<AclOperator> configure(const Piece& /*piece*/, Ports& ports,
                                         arm::WeightFormat /*format*/) const override {
    auto binary = std::make_unique<AclBinary>();
    binary->configure(ports.input.info(), ports.second.info(), ports.output.info(), Arguments...);
    return binary;
  }
};

std::unique_ptr<Method> method_for(const Problem& problem) {
  // Floats ignore both policies. The 1 is the product's scale.
  constexpr auto wrap = arm::ConvertPolicy::WRAP;
  using Mul = Binary<op::CpuMul, 1, wrap, arm::RoundingPolicy::TO_ZERO>;
  if (problem.op == Operator::add) return std::make_unique<Binary<op::CpuAdd, wrap>>(problem);
  if (problem.op == Operator::sub) return std::make_unique<Binary<op::CpuSub, wrap>>(problem);
  if (problem.op == Operator::mul) return std::make_unique<Mul>(problem);
  return std::make_unique<Binary<op::CpuElementwiseDivision>>(problem);
}

}  // namespace

ops::Offer plan_binary(const Problem& problem, const runtime::Cpu& cpu) {
  const auto& options = ops::options_of<MapOptions>(problem);
  if (problem.op == Operator::minimum || problem.op == Operator::maximum)
    return ops::refuse("ACL drops a NaN in the last few elements of a row");
  if (problem.op > Operator::div) return ops::refuse("only add, sub, mul and div go to ACL");
  if (!ops::is_floating(problem.outputs[0].type())) return ops::refuse("the result is no float");
  if (options.alpha != 1) return ops::refuse("ACL's sum has no alpha");
  if (options.rounding_mode != RoundingMode::none)
    return ops::refuse("ACL's division has no rounding mode");
  return offer_method(problem, cpu, method_for(problem));
}

}  // namespace ranvier::backends::acl
