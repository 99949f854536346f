#include "kernels/join.h"

// It covers runs with vectors of a fixed length. NEON's version serves SVE.
#define RANVIER_SKIPPED_TARGETS HWY_SVE
#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/join.cc"
#include <hwy/foreach_target.h>

#include "kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ranvier::kernels::HWY_NAMESPACE {
namespace {

HWY_FLATTEN void join(std::span<const JoinRun> runs, Index rows, float* destination,
                      Index row_stride) {
  constexpr int lanes = hn::MaxLanes(Floats());
  for (Index row = 0; row < rows; ++row) {
    float* to = destination + row * row_stride;
    for (const JoinRun run : runs) {
      const float* from = run.source + row * run.row_stride;
      if (run.step == 1 && run.count >= lanes) {
        const Index last = run.count - lanes;
        for (Index at = 0; at < last; at += lanes) store(load(from + at), to + at);
        store(load(from + last), to + last);
      } else {
        for (Index at = 0; at < run.count; ++at, advance(from, run.step))
          hwy::CopyBytes<sizeof(float)>(from, to + at);
      }
      to += run.count;
    }
  }
}

JoinKernel find_join() { return join; }

}  // namespace
}  // namespace ranvier::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::kernels {

JoinKernel join_kernel(Isa isa) { return RANVIER_CHOOSE(isa, find_join)(); }

}  // namespace ranvier::kernels
#endif
