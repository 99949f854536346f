#include "kernels/norm_rows.h"

#include <cmath>
#include <limits>

#include "kernels/fetch.h"

// Several vectors are held in arrays, which SVE does not allow.
#define RANVIER_SKIPPED_TARGETS HWY_SVE
#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/norm_rows.cc"
#include <hwy/foreach_target.h>

#include "kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ranvier::kernels::HWY_NAMESPACE {
namespace {

constexpr Index cache_line = 16;
constexpr Index fetch_distance = 16 * cache_line;

/// The row that is being measured.
struct Leader {
  const float* input;
  const float* skip;
  float* sum;
};

/// The row that is being normalized.
struct Follower {
  const float* values;
  float* output;
  Vector centre;
  Vector scale;
  Vector shift;
};

struct Sums {
  Vector values;
  Vector squares;
};

template <bool Centered, bool HasSkip>
struct RowLoop {
  /// `Count` vectors of each row. The loads come before the stores, which might seem to alias them.
  template <int Count, bool Leads, bool Follows>
  static HWY_INLINE void step(const Leader& leader, const Follower& follower, Affine affine,
                              Index at, auto count, Sums& sums) {
    const auto get = [&](const float* row, int i)
                         HWY_ATTR { return load(row + at + i * float_lanes(), count); };
    const auto each = [](const auto& body) HWY_ATTR { unrolled<Count>(body); };
    Vector x[Count];  // NOLINT(misc-const-correctness): some instantiations write it.
    Vector y[Count];  // NOLINT(misc-const-correctness)
    if constexpr (Leads) {
      each([&](int i) HWY_ATTR {
        x[i] = HasSkip ? hn::Add(get(leader.input, i), get(leader.skip, i)) : get(leader.input, i);
      });
      if (Follows && Count > 1) {
        for (Index line = 0; line < Count * float_lanes(); line += cache_line)
          fetch<Cache::first>(leader.input, at + line + fetch_distance);
      }
      Sums own{x[0], hn::Mul(x[0], x[0])};
      unrolled<Count - 1>([&](int i) HWY_ATTR {
        own = {hn::Add(own.values, x[i + 1]), hn::MulAdd(x[i + 1], x[i + 1], own.squares)};
      });
      sums = {hn::Add(sums.values, own.values), hn::Add(sums.squares, own.squares)};
    }
    if constexpr (Follows) {
      each([&](int i) HWY_ATTR {
        const Vector half = math::mul_add(get(follower.values, i), 0.5F, follower.centre);
        y[i] = hn::MulAdd(half, follower.scale, follower.shift);
      });
      if (affine.weight != nullptr)
        each([&](int i) HWY_ATTR { y[i] = hn::Mul(y[i], get(affine.weight, i)); });
      if (affine.bias != nullptr)
        each([&](int i) HWY_ATTR { y[i] = hn::Add(y[i], get(affine.bias, i)); });
      each([&](int i) HWY_ATTR { store(y[i], follower.output + at + i * float_lanes(), count); });
    }
    if constexpr (Leads && HasSkip)
      each([&](int i) HWY_ATTR { store(x[i], leader.sum + at + i * float_lanes(), count); });
  }

  template <bool Leads, bool Follows>
  static HWY_INLINE Sums sweep(const Leader& leader, const Follower& follower, Affine affine,
                               Index length) {
    const Index lanes = float_lanes();
    const Vector zero = hn::Zero(Floats());
    Sums total{zero, zero};
    Index at = 0;
    while (at + 4 * lanes <= length) {
      Sums chain{zero, zero};
      for (const Index end = std::min(at + 64 * lanes, length); at + 4 * lanes <= end;
           at += 4 * lanes)
        step<4, Leads, Follows>(leader, follower, affine, at, Whole{}, chain);
      total = {hn::Add(total.values, chain.values), hn::Add(total.squares, chain.squares)};
    }
    for_each_vector(length - at, [&](Index rest, auto count) HWY_ATTR {
      step<1, Leads, Follows>(leader, follower, affine, at + rest, count, total);
    });
    return total;
  }

  static HWY_INLINE Leader leader_of(const RowNorm& norm, Index row, Index slot) {
    const float* const input = norm.input.data + row * norm.input.stride;
    if (!HasSkip) return {input, nullptr, nullptr};
    return {input, norm.skip.data + row * norm.skip.stride,
            norm.sum + (norm.keeps_sum ? row : slot) * norm.sum_stride};
  }

  static HWY_FLATTEN void run(const RowNorm& given,
                              FunctionRef<void(const float*, Coefficients)> careful) {
    constexpr Index kept = RowNorm::kept_rows;
    const RowNorm norm = given;  // Vector stores may alias anything but a local copy.
    const Index rows = norm.input.rows;
    const Index length = norm.input.columns;
    const float share = 1 / static_cast<float>(length);
    const auto least = static_cast<float>(norm.rule.least_squares(length));
    const auto eps = static_cast<float>(norm.eps);
    constexpr auto most_cancellation = static_cast<float>(MomentsRule::most_cancellation);
    // Two long rows, the weight and the output would push each other out of L1.
    const bool take_turns = length > 2048;
    // Enough rows lie between the two to hide the time that coefficients take.
    const Index lag = std::min<Index>(rows, take_turns ? 1 : length > 256 ? 2 : 4);
    float centres[kept]{};
    float scales[kept]{};
    float shifts[kept]{};
    const float* values[kept]{};  // NOLINT(misc-const-correctness): a false finding.
    for (Index row = 0, slot = 0; row < rows + lag; ++row, slot = slot == lag ? 0 : slot + 1) {
      const Leader leader = row < rows ? leader_of(norm, row, slot) : Leader{};
      const Index due = slot == lag ? 0 : slot + 1;
      const Follower follower{
          values[due], norm.output + std::max<Index>(row - lag, 0) * norm.output_stride,
          math::real(centres[due]), math::real(scales[due]), math::real(shifts[due])};
      if (row >= rows || (take_turns && row >= lag))
        sweep<false, true>(leader, follower, norm.affine, length);
      if (row >= rows) continue;
      const Sums sums = row < lag || take_turns
                            ? sweep<true, false>(leader, follower, norm.affine, length)
                            : sweep<true, true>(leader, follower, norm.affine, length);
      values[slot] = HasSkip ? leader.sum : leader.input;

      // A mean within two deviations of zero loses nothing that matters when it is rounded.
      const float mean = Centered ? hn::ReduceSum(Floats(), sums.values) * share : 0;
      const float squares = hn::ReduceSum(Floats(), sums.squares);
      const float mean_square = squares * share;
      const float variance = Centered ? mean_square - mean * mean : mean_square;
      if (HWY_LIKELY(squares >= least && squares <= std::numeric_limits<float>::max() &&
                     (!Centered || mean_square <= most_cancellation * variance))) {
        centres[slot] = mean / -2;
        scales[slot] = 2 / std::sqrt(variance + eps);
        shifts[slot] = 0;
      } else {
        careful(values[slot], Coefficients{centres, scales, shifts}.from(slot));
      }
    }
  }
};

RowNormKernel choose_row_norm(bool centered, bool has_skip) {
  if (centered) return has_skip ? RowLoop<true, true>::run : RowLoop<true, false>::run;
  return has_skip ? RowLoop<false, true>::run : RowLoop<false, false>::run;
}

}  // namespace
}  // namespace ranvier::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::kernels {

RowNormKernel row_norm_kernel(Isa isa, bool centered, bool has_skip) {
  return RANVIER_CHOOSE(isa, choose_row_norm)(centered, has_skip);
}

}  // namespace ranvier::kernels
#endif
