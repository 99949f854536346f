// A few queries' scores, for keys that are read once, in place.

#include "kernels/attention.h"

// The sums are an array of vectors, which SVE does not allow.
#define RANVIER_SKIPPED_TARGETS HWY_SVE
#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/attention_scores.cc"
#include <hwy/foreach_target.h>

#include <algorithm>

#include "kernels/fetch.h"
#include "kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ranvier::kernels::HWY_NAMESPACE {
namespace {

constexpr int max_rows = vector_registers / 8;
constexpr int keys_at_once = 4;
/// Far enough to cover the latency of main memory.
constexpr Index floats_ahead = 2048;

/// Adds a vector's 128-bit blocks.
template <class V>
HWY_INLINE auto sum_of_blocks(V value) {
  const hn::Half<hn::DFromV<V>> half;
  if constexpr (hn::MaxLanes(hn::DFromV<V>()) == keys_at_once) {
    return value;
  } else {
    return sum_of_blocks(hn::Add(hn::LowerHalf(half, value), hn::UpperHalf(half, value)));
  }
}

/// The sum of each vector's lanes. A head is short, so four separate reductions would cost as much
/// as its products.
HWY_INLINE auto sums_of_lanes(const Vector (&sums)[keys_at_once]) {
  const auto fold = [](Vector a, Vector b) HWY_ATTR {
    return hn::Add(hn::InterleaveLower(Floats(), a, b), hn::InterleaveUpper(Floats(), a, b));
  };
  return sum_of_blocks(fold(fold(sums[0], sums[2]), fold(sums[1], sums[3])));
}

/// The rows from `row` on, as many at a time as fit. The first of them fetch later keys.
template <int Rows>
HWY_INLINE void score_rows(const DirectScores& block, const float* const (&keys)[keys_at_once],
                           Index row, Index first_key, Index keys_ahead) {
  for (; row + Rows <= block.rows; row += Rows) {
    const float* const queries = block.queries + row * block.depth;
    const Index ahead = row == 0 ? keys_ahead * block.key_stride : 0;
    Vector sums[Rows][keys_at_once];
    unrolled<Rows * keys_at_once>(
        [&](int i) HWY_ATTR { sums[i / keys_at_once][i % keys_at_once] = hn::Zero(Floats()); });
    for_each_vector(block.depth, [&](Index at, auto count) HWY_ATTR {
      unrolled<keys_at_once>([&](int k) HWY_ATTR {
        const Vector key = load(keys[k] + at, count);
        fetch<Cache::first>(keys[k], at + ahead);
        unrolled<Rows>([&](int r) HWY_ATTR {
          sums[r][k] = hn::MulAdd(load(queries + r * block.depth + at, count), key, sums[r][k]);
        });
      });
    });
    unrolled<Rows>([&](int r) HWY_ATTR {
      store(sums_of_lanes(sums[r]), block.scores + (row + r) * block.score_stride + first_key);
    });
  }
  if constexpr (Rows > 1) score_rows<Rows / 2>(block, keys, row, first_key, keys_ahead);
}

HWY_FLATTEN void score_directly(const DirectScores& given) {
  const DirectScores block = given;
  const Index keys_ahead = ceil_div(floats_ahead, block.depth);
  for (Index first = 0; first < block.key_count; first += keys_at_once) {
    const float* keys[keys_at_once];
    unrolled<keys_at_once>([&](int k) {
      keys[k] = block.keys + std::min(first + k, block.key_count - 1) * block.key_stride;
    });
    score_rows<max_rows>(block, keys, 0, first, keys_ahead);
  }
}

}  // namespace
}  // namespace ranvier::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::kernels {

DirectScoresKernel direct_scores_kernel(Isa isa) { return RANVIER_CHOOSE(isa, score_directly); }

}  // namespace ranvier::kernels
#endif
