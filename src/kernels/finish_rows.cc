// The end of a tile, for sums that another library's kernel left in memory.

#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/finish_rows.cc"
#include <hwy/foreach_target.h>

#include "kernels/tile.h"
#include "kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ranvier::kernels::HWY_NAMESPACE {
namespace {

void finish_rows(const float* sums, Index stride, const TileArguments& arguments, Index first_row,
                 Index rows) {
  const Finish finish = arguments.finish;
  float* const c = arguments.c;
  const Index* const c_rows = arguments.c_rows + first_row;
  for_each_vector(arguments.columns, [&](Index column, auto count) HWY_ATTR {
    for (Index row = 0; row < rows; ++row) {
      const Index at = c_rows[row] + column;
      Vector sum = load(sums + row * stride + column, count);
      if (finish.bias != nullptr) sum = hn::Add(sum, load(finish.bias + column, count));
      if (finish.addend != nullptr) sum = hn::Add(sum, load(finish.addend + at, count));
      store(finish.clamps ? clamp(sum, finish) : sum, c + at, count);
    }
  });
}

}  // namespace
}  // namespace ranvier::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::kernels {

FinishRows finish_rows_kernel(Isa isa) { return RANVIER_CHOOSE(isa, finish_rows); }

}  // namespace ranvier::kernels
#endif
