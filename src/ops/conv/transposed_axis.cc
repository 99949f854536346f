#include "ops/conv/transposed_axis.h"

#include <numeric>

namespace ranvier::ops::conv {

loops::Window TransposedAxis::window() const {
  const Index reach = (kernel - 1) * dilation / stride;
  const Index positions = ceil_div(lead() + output, stride);
  const Index skipped = before / stride;
  return {.input = input,
          .output = positions,
          .kernel = stride == 1 ? kernel : reach + 1,
          .dilation = stride == 1 ? dilation : 1,
          .before = reach - skipped,
          .after = skipped + positions - input};
}

PhaseTaps TransposedAxis::taps(Index phase) const {
  loops::Window own = window();
  if (stride == 1) return {.window = own, .first_weight = kernel - 1, .weight_step = -1};

  const Index common = std::gcd(stride, dilation);
  const Index period = stride / common;
  const Index limit = std::min(kernel, period);
  Index lowest = dilation == 1 ? phase : 0;
  while (lowest < limit && lowest * dilation % stride != phase) ++lowest;
  // No tap reaches this phase, which is as if it had no inputs.
  if (lowest >= limit) return {.window = {.input = 0, .output = own.output}};

  const Index count = ceil_div(kernel - lowest, period);
  const Index highest = lowest + (count - 1) * period;
  const Index first_tap = own.kernel - 1 - highest * dilation / stride;
  own.kernel = count;
  own.dilation = count > 1 ? dilation / common : 1;
  own.before -= first_tap;
  own.after -= lowest * dilation / stride;
  return {own, first_tap, own.dilation, highest, -limit};
}

loops::Range TransposedAxis::outputs(loops::Range positions) const {
  const Index first = std::max<Index>(positions.first * stride - lead(), 0);
  return {first, std::min(positions.end() * stride - lead(), output) - first};
}

}  // namespace ranvier::ops::conv
