#include "kernels/permute.h"

// It keeps an array of vectors, which SVE does not allow. NEON's version serves it.
#define RANVIER_SKIPPED_TARGETS HWY_SVE
#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/permute.cc"
#include <hwy/foreach_target.h>

#include <algorithm>

#include "kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ranvier::kernels::HWY_NAMESPACE {
namespace {

#if HWY_TARGET == HWY_SSE2

PermuteKernel find_permute() { return {nullptr, 0}; }

#else

using Words = hn::ScalableTag<std::int32_t>;
constexpr int word_lanes = hn::MaxLanes(Words());

/// Several periods at once share the work of reading each step.
template <int Periods>
HWY_INLINE void permute_periods(const PermuteJob& job, Index row) {
  const Words d;
  const Index period_bytes = job.period_rows * job.destination_row_bytes;
  std::byte* const to = job.destination + row * job.destination_row_bytes;
  const std::int32_t* lanes = job.lanes;
  hn::Vec<Words> built[Periods];
  unrolled<Periods>([&](int i) HWY_ATTR { built[i] = hn::Zero(d); });
  for (const PermuteStep step : job.steps) {
    const PermuteSource source = job.sources[step.source];
    const std::byte* const from = source.data + row * source.row_bytes + 4 * step.offset;
    const Index stride = job.period_rows * source.row_bytes;
    const auto wanted = hn::LoadU(d, lanes);
    lanes += word_lanes;
    const auto takes = hn::Ge(wanted, hn::Zero(d));
    const auto order = hn::IndicesFromVec(d, hn::And(wanted, hn::Set(d, word_lanes - 1)));
    unrolled<Periods>([&](int i) HWY_ATTR {
      const auto loaded = hn::LoadU(d, reinterpret_cast<const std::int32_t*>(from + i * stride));
      // A blend would be folded into the shuffle, and make each step wait for the one before.
      built[i] = hn::Or(built[i], hn::IfThenElseZero(takes, hn::TableLookupLanes(loaded, order)));
    });
    if (step.store_at < 0) continue;
    unrolled<Periods>([&](int i) HWY_ATTR {
      hn::StoreU(built[i], d,
                 reinterpret_cast<std::int32_t*>(to + i * period_bytes) + step.store_at);
      built[i] = hn::Zero(d);
    });
  }
}

HWY_FLATTEN void permute(const PermuteJob& given) {
  const PermuteJob job = given;
  constexpr int together = 4;
  Index row = 0;
  for (; row + together * job.period_rows <= job.rows; row += together * job.period_rows)
    permute_periods<together>(job, row);
  // The last period overlaps the one before it.
  for (; row < job.rows; row += job.period_rows)
    permute_periods<1>(job, std::min(row, job.rows - job.period_rows));
}

PermuteKernel find_permute() { return {permute, word_lanes}; }

#endif

}  // namespace
}  // namespace ranvier::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::kernels {

PermuteKernel permute_kernel(Isa isa) { return RANVIER_CHOOSE(isa, find_permute)(); }

}  // namespace ranvier::kernels
#endif
