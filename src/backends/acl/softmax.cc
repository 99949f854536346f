#include <arm_compute/runtime/experimental/operators/CpuSoftmax.h>

#include "backends/acl/method.h"
#include "backends/acl/planners.h"
#include "ops/checks.h"

namespace ranvier::backends::acl {
namespace {

using arm::experimental::op::CpuSoftmax;

/// ACL adds a line in four float32 chains. Those of 32 keep our bound on the error.
constexpr Index max_length = 128;

/// The output's dimensions in the order that they are stored, but with the axis last.
Dims axis_last(const Problem& problem) {
  const TensorDesc& output = problem.outputs[0];
  if (output.rank() == 0) return {-1};
  const int axis =
      ops::checked_dim("dim", ops::options_of<SoftmaxOptions>(problem).dim, output.rank());
  Dims dims = storage_order(output);
  Index* const place = std::ranges::find(dims, axis);
  std::rotate(place, place + 1, dims.end());
  return dims;
}

/// ACL is given only rows: along another axis it would add a line in a single chain.
class Softmax final : public Method {
 public:
  Softmax(const Problem& problem, const Dims& dims, const Dims& shape)
      : logarithm_(problem.op == Operator::log_softmax) {
    const loops::Grid boxes(shape, loops::trailing_block(shape, box_floats));
    outline_ = {.frame = {dims, dims.size() - 1},
                .boxes = boxes,
                .input = Layout(problem.inputs[0]).select(dims),
                .input_floats = product(boxes.largest()),
                .cycles = 4 * static_cast<double>(product(shape))};
  }

  Piece piece(const loops::Box& box, Index /*slice*/) const override {
    return {.input = box, .output = box.extent};
  }

  arm::Status validate(const Piece& /*piece*/, Ports& ports) const override {
    return CpuSoftmax::validate(ports.input.info(), ports.output.info(), 1, 0, logarithm_);
  }

  std::unique_ptr<AclOperator> configure(const Piece& /*piece*/, Ports& ports,
                                         arm::WeightFormat /*format*/) const override {
    auto softmax = std::make_unique<CpuSoftmax>();
    softmax->configure(ports.input.info(), ports.output.info(), 1, 0, logarithm_);
    return softmax;
  }

 private:
  bool logarithm_;
};

}  // namespace

ops::Offer plan_softmax(const Problem& problem, const runtime::Cpu& cpu) {
  const Dims dims = axis_last(problem);
  const Dims shape = select(problem.outputs[0].shape(), dims);
  if (shape.back() > max_length)
    return ops::refuse("ACL's float32 sums drift, and a line has over 128 elements");
  return offer_method(problem, cpu, std::make_unique<Softmax>(problem, dims, shape));
}

}  // namespace ranvier::backends::acl
