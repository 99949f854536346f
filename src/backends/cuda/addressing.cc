#include "backends/cuda/kernels/addressing.h"

#include <algorithm>
#include <ranges>

namespace ranvier::backends::cuda {

Addressing::Addressing(const Dims& shape, const Dims& strides, const Dims& order, int pack) {
  Index period = 1;
  Index continued = 0;  // The stride with which a dimension would merge into the one before.
  bool whole_packs = true;
  for (const Index each : std::views::reverse(order)) {
    const int dim = static_cast<int>(each);
    if (shape[dim] <= 1) continue;
    if (period == 1) {
      step = strides[dim];
    } else if (strides[dim] != continued) {
      carries[carry_count++] = {Divisor(period), wrapping(continued, -1, strides[dim])};
      whole_packs = whole_packs && period % pack == 0;
    }
    period *= shape[dim];
    continued = wrapping(strides[dim], shape[dim], 0);
  }

  bool aligned = std::all_of(carries.begin(), carries.begin() + carry_count,
                             [&](const Carry& carry) { return carry.jump % pack == 0; });
  for (int dim = 0; dim < shape.size(); ++dim) {
    if (shape[dim] > 1 && std::ranges::count(order, dim) == 0)
      aligned = aligned && strides[dim] % pack == 0;
  }
  if (whole_packs && step == 0) {
    access = Access::uniform;
  } else {
    access = whole_packs && step == 1 && aligned ? Access::vector : Access::scattered;
  }
}

}  // namespace ranvier::backends::cuda
