#include "kernels/round_rows.h"

// The copies' pieces have a fixed length, which SVE does not allow. NEON's version serves it.
#define RANVIER_SKIPPED_TARGETS HWY_SVE
#define RANVIER_EXTRA_TARGETS HWY_AVX3_ZEN4
#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/round_rows.cc"
#include <hwy/foreach_target.h>

#include "kernels/copy_rows-inl.h"
#include "kernels/round-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ranvier::kernels::HWY_NAMESPACE {
namespace {

template <class To>
HWY_INLINE void round_two_vectors(const float* from, To* to) {
  if constexpr (HWY_TARGET == HWY_AVX3_ZEN4) {
    store_rounded(load(from), to, Whole{});
    store_rounded(load(from + fixed_lanes), to + fixed_lanes, Whole{});
  } else {
    copy_piece<2 * fixed_lanes>(from, to);
  }
}

template <class To>
HWY_NOINLINE HWY_FLATTEN void add_and_round_rows(const RoundedRows& given) {
  const RoundedRows rows = given;
  for (Index row = 0; row < rows.rows; ++row) {
    const float* const sums = rows.sums + row * rows.stride;
    const To* const addend =
        reinterpret_cast<const To*>(rows.output.addend) + rows.output.rows[row];
    To* const to = reinterpret_cast<To*>(rows.output.values) + rows.output.rows[row];
    for_each_vector(rows.columns, [&](Index at, auto count) HWY_ATTR {
      const Vector sum = hn::Add(load(sums + at, count), load(addend + at, count));
      store_rounded(clamp(sum, rows.clamp), to + at, count);
    });
  }
}

template <class To>
HWY_FLATTEN void round_rows(const RoundedRows& given) {
  if (given.output.addend != nullptr) {
    add_and_round_rows<To>(given);
    return;
  }
  const RoundedRows rows = given;
  const auto down_column = [&](Index column, const auto& round) HWY_ATTR {
    const float* from = rows.sums + column;
    To* const to = reinterpret_cast<To*>(rows.output.values) + column;
    for (Index row = 0; row < rows.rows; ++row, from += rows.stride)
      round(from, to + rows.output.rows[row]);
  };
  constexpr Index pair = Index{2} * fixed_lanes;
  Index column = 0;
  for (; column + pair <= rows.columns; column += pair)
    down_column(column, [](const float* from, To* to) HWY_ATTR { round_two_vectors(from, to); });
  for_each_vector(rows.columns - column, [&](Index at, auto count) HWY_ATTR {
    down_column(column + at, [&](const float* from, To* to)
                                 HWY_ATTR { store_rounded(load(from, count), to, count); });
  });
}

RoundRows find_round_rows(DataType type) {
  return type == DataType::bfloat16 ? round_rows<BFloat16> : round_rows<Float16>;
}

}  // namespace
}  // namespace ranvier::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::kernels {

RoundRows round_rows_kernel(Isa isa, DataType type) {
  return RANVIER_CHOOSE(isa, find_round_rows)(type);
}

}  // namespace ranvier::kernels
#endif
