// Nearest neighbours at whole factors, as one copy from an input that repeats by strides of 0.

#include "ops/checks.h"
#include "ops/interpolate/interpolate.h"
#include "ops/interpolate/taps.h"
#include "ops/reorder/reorder.h"

namespace ranvier::ops {

Offer plan_repeated(const Problem& problem, const runtime::Cpu& cpu) {
  const TensorDesc& input = problem.inputs[0];
  const TensorDesc& output = problem.outputs[0];
  if (!Taps::fit(problem)) return refuse(table_too_large);
  if (!is_8_bit(input.type()) || input.blocked() || output.blocked())
    return refuse("it takes only 8-bit images that are not blocked");
  for (int axis = 0; axis < input.rank() - 2; ++axis) {
    if (!Taps(problem, axis).only_repeats()) return refuse("inputs do not repeat evenly");
  }
  Dims shape;
  Layout source(input.type(), {});
  Layout destination = source;
  const auto add = [&](Index size, Index from, Index to) {
    shape.push_back(size);
    source.strides.push_back(from);
    destination.strides.push_back(to);
  };
  for (const Index each : storage_order(output)) {
    const auto dim = static_cast<int>(each);
    const Index factor = output.size(dim) / input.size(dim);
    add(input.size(dim), input.stride(dim), factor * output.stride(dim));
    if (factor > 1) add(factor, 0, output.stride(dim));
  }
  return offer_copy(shape, source, destination, cpu);
}

}  // namespace ranvier::ops
