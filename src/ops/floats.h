#pragma once

// For the gradients, whose tensors are all floats and mostly of one shape.

#include "core/function_ref.h"
#include "ops/checks.h"
#include "ops/reference.h"

namespace ranvier::ops {

/// A tensor that is left out passes.
inline void check_floats(std::string_view argument, const TensorDesc& desc, const Dims& shape) {
  if (!desc.present()) return;
  check_floating(argument, desc);
  if (desc.shape() != shape)
    fail(argument, " has the shape ", desc.shape(), ", but must have ", shape);
}

/// A reference's view of one run's tensors.
struct Floats {
  const Problem& problem;
  const Call& call;

  /// The input broadcasts to the rank of `index`. One that is left out gives `otherwise`.
  double load(int input, const Dims& index, double otherwise = 0) const {
    const TensorDesc& desc = problem.inputs[input];
    if (!desc.present()) return otherwise;
    return load_element(call.input(input), desc.type(),
                        Layout::broadcast(desc, index.size()).offset(index));
  }

  void store(int output, const Dims& index, double value) const {
    const TensorDesc& desc = problem.outputs[output];
    store_element(call.output(output), desc.type(), desc.offset(index), value);
  }
};

/// A reference that is one function, and needs no memory.
template <void (*Run)(const Floats& tensors)>
Offer plan_plain_loops(const Problem& problem, const runtime::Cpu& /*cpu*/) {
  class PlainLoops final : public Computation {
   public:
    explicit PlainLoops(const Problem& given) : problem_(given) {
      needs_.cycles = 300 * static_cast<double>(given.outputs[0].element_count());
    }
    void run(const Call& call) const override { Run({problem_, call}); }

   private:
    const Problem& problem_;
  };
  return offer<PlainLoops>(problem);
}

/// Calls `visit(index)` for each index of the box with this corner and extent.
inline void for_each_within(const Dims& origin, const Dims& extent,
                            FunctionRef<void(const Dims&)> visit) {
  for_each_index(extent, [&](Dims index) {
    for (int dim = 0; dim < index.size(); ++dim) index[dim] += origin[dim];
    visit(index);
  });
}

}  // namespace ranvier::ops
