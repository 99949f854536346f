// Nearest neighbours at whole factors, as one copy from an input that repeats by strides of 0.

#include <algorithm>

#include "loops/copy.h"
#include "loops/grid.h"
#include "ops/checks.h"
#include "ops/interpolate/interpolate.h"
#include "ops/interpolate/taps.h"

namespace ranvier::ops {
namespace {

bool only_repeats(const Taps& taps) {
  if (taps.count != 1 || taps.outputs % taps.inputs != 0) return false;
  for (Index output = 0; output < taps.outputs; ++output) {
    if (taps.indices[output] != output / (taps.outputs / taps.inputs)) return false;
  }
  return true;
}

class Repeated final : public Computation {
 public:
  Repeated(const Problem& problem, const runtime::Cpu& cpu)
      : isa_(cpu.isa), source_(problem.inputs[0].type(), {}), destination_(source_) {
    const TensorDesc& input = problem.inputs[0];
    const TensorDesc& output = problem.outputs[0];
    Dims shape;
    const auto add = [&](Index size, Index from, Index to) {
      shape.push_back(size);
      source_.strides.push_back(from);
      destination_.strides.push_back(to);
    };
    for (const Index each : storage_order(output)) {
      const auto dim = static_cast<int>(each);
      const Index factor = output.size(dim) / input.size(dim);
      add(input.size(dim), input.stride(dim), factor * output.stride(dim));
      add(factor, 0, output.stride(dim));
    }
    grid_ = {shape, loops::trailing_block(shape, cpu.l2_bytes / 8)};
    needs_.cycles = loops::traffic_cycles(static_cast<double>(output.element_count()));
  }

  void run(const Call& call) const override {
    const loops::Grid grid = grid_.refined(call.team.size());
    call.team.for_each(grid.count(), [&](Index task, runtime::Worker&) {
      const loops::Box box = grid.box(task);
      loops::copy(isa_, box.extent, {call.input(0), source_, box.origin},
                  {call.output(), destination_, box.origin});
    });
  }

 private:
  Isa isa_;
  Layout source_;
  Layout destination_;
  loops::Grid grid_;
};

}  // namespace

Offer plan_repeated(const Problem& problem, const runtime::Cpu& cpu) {
  const TensorDesc& input = problem.inputs[0];
  if (!is_8_bit(input.type()) || input.blocked() || problem.outputs[0].blocked())
    return refuse("it takes only 8-bit images that are not blocked");
  for (int axis = 0; axis < input.rank() - 2; ++axis) {
    if (!only_repeats(Taps(problem, axis))) return refuse("inputs do not repeat evenly");
  }
  return offer<Repeated>(problem, cpu);
}

}  // namespace ranvier::ops
