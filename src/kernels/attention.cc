#include "kernels/attention.h"

#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/attention.cc"
#include <hwy/foreach_target.h>

#include <algorithm>
#include <cstdint>

#include "kernels/exp-inl.h"
#include "kernels/softmax.h"
#include "kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ranvier::kernels::HWY_NAMESPACE {
namespace {

constexpr float hidden = -math::infinity;

// One row of each kind of mask. Lanes past `count` may give anything.

struct NoMask {
  static constexpr bool present = false;
  const std::byte* row;

  static HWY_INLINE Vector applied(Vector scores, Index /*key*/, auto /*count*/) { return scores; }
};

struct BooleanMask {
  static constexpr bool present = true;
  const std::byte* row;

  HWY_INLINE math::Mask shows(Index key, auto count) const {
    const hn::Rebind<std::uint8_t, Floats> bytes;
    const auto flags = load_lanes(bytes, reinterpret_cast<const std::uint8_t*>(row) + key, count);
    return hn::RebindMask(Floats(),
                          hn::Ne(hn::PromoteTo(math::Ints(), flags), hn::Zero(math::Ints())));
  }
  HWY_INLINE Vector applied(Vector scores, Index key, auto count) const {
    return math::select(shows(key, count), scores, hidden);
  }
};

struct AdditiveMask {
  static constexpr bool present = true;
  const std::byte* row;

  HWY_INLINE Vector terms(Index key, auto count) const {
    return load(reinterpret_cast<const float*>(row) + key, count);
  }
  HWY_INLINE math::Mask shows(Index key, auto count) const {
    return hn::Not(math::equal(terms(key, count), hidden));
  }
  HWY_INLINE Vector applied(Vector scores, Index key, auto count) const {
    return math::select(shows(key, count), hn::Add(scores, terms(key, count)), hidden);
  }
};

/// Masks the first `end` scores, hides the rest of their last vector, and gives their maximum.
template <class Mask>
HWY_INLINE float masked_maximum(float* scores, Index end, Mask mask) {
  const Index lanes = float_lanes();
  const auto masked = [&](Index key) HWY_ATTR {
    const Vector value = mask.applied(load(scores + key), key, Whole{});
    if constexpr (Mask::present) store(value, scores + key);
    return value;
  };
  Vector most = math::real(hidden);
  Index key = 0;
  for (; key + 4 * lanes <= end; key += 4 * lanes) {
    most = hn::Max(most, hn::Max(hn::Max(masked(key), masked(key + lanes)),
                                 hn::Max(masked(key + 2 * lanes), masked(key + 3 * lanes))));
  }
  for (; key + lanes <= end; key += lanes) most = hn::Max(most, masked(key));
  if (key < end) {
    const Vector value = math::select(hn::FirstN(Floats(), end - key),
                                      mask.applied(load(scores + key), key, end - key), hidden);
    store(value, scores + key);
    most = hn::Max(most, value);
  }
  return hn::ReduceMax(Floats(), most);
}

/// Turns the first `end` scores into weights and the others into zeros, and gives their sum.
HWY_INLINE float exponentiate(float* scores, Index end, Index keys, float maximum) {
  Vector sum = hn::Zero(Floats());
  Index key = 0;
  for (; key < end; key += float_lanes()) {
    const Vector weight = exp_nonpositive(math::sub(load(scores + key), maximum));
    store(weight, scores + key);
    sum = hn::Add(sum, weight);
  }
  for (; key < keys; advance(key, float_lanes())) store(hn::Zero(Floats()), scores + key);
  return hn::ReduceSum(Floats(), sum);
}

/// Each pass takes a vector's worth of rows, so that one row's reductions overlap the next one's
/// work.
template <class Mask>
HWY_FLATTEN void weigh_with(const ScoreBlock& given) {
  const ScoreBlock block = given;
  const auto end_of = [&](Index row) {
    return std::clamp<Index>(block.key_ends[row] - block.first_key, 0, block.keys);
  };
  for (Index first = 0; first < block.rows; first += float_lanes()) {
    const Index count = std::min(float_lanes(), block.rows - first);
    float maxima[hn::MaxLanes(Floats())];
    for (Index row = first; row < first + count; ++row) {
      const Mask mask{Mask::present ? block.mask.data + block.mask.rows[row] : nullptr};
      maxima[row - first] = std::max(
          block.maxima[row], masked_maximum(block.scores + row * block.stride, end_of(row), mask));
    }
    float shrinkage[hn::MaxLanes(Floats())];
    store(exp_nonpositive(hn::Sub(load(block.maxima + first, count), load(maxima, count))),
          shrinkage);
    for (Index row = first; row < first + count; ++row) {
      const float factor = shrinkage[row - first];
      block.maxima[row] = maxima[row - first];
      block.sums[row] =
          block.sums[row] * factor + exponentiate(block.scores + row * block.stride, end_of(row),
                                                  block.keys, maxima[row - first]);
      if (factor == 1) continue;
      float* const values = block.values + row * block.value_stride;
      for (Index at = 0; at < block.value_stride; at += float_lanes())
        store(math::mul(load(values + at), factor), values + at);
    }
  }
}

void weigh(const ScoreBlock& block) {
  switch (block.mask.type) {
    case DataType::boolean: weigh_with<BooleanMask>(block); break;
    case DataType::float32: weigh_with<AdditiveMask>(block); break;
    default: weigh_with<NoMask>(block);
  }
}

/// As `weigh_with`, it takes a few rows through each pass.
template <class Mask>
HWY_FLATTEN void differentiate_with(const GradientBlock& given) {
  const GradientBlock block = given;
  constexpr Index rows_at_once = 4;
  for (Index first = 0; first < block.rows; first += rows_at_once) {
    const auto for_each_row = [&](const auto& body) HWY_ATTR {
      for (Index row = first; row < std::min(first + rows_at_once, block.rows); ++row) {
        body(row, block.scores + row * block.stride, block.gradients + row * block.stride,
             std::clamp<Index>(row + block.first_key_end, 0, block.keys),
             Mask{Mask::present ? block.mask.data + block.mask.rows[row] : nullptr});
      }
    };
    float maxima[rows_at_once];
    float dots[rows_at_once];
    for_each_row([&](Index row, float* scores, float*, Index end, Mask mask) HWY_ATTR {
      maxima[row - first] = std::max(least_maximum, masked_maximum(scores, end, mask));
    });
    for_each_row([&](Index row, float* scores, float* gradients, Index end, Mask mask) HWY_ATTR {
      const Vector maximum = math::real(maxima[row - first]);
      Vector sum = hn::Zero(Floats());
      Vector dot = sum;
      for_each_vector(end, [&](Index key, auto count) HWY_ATTR {
        const Vector weight = exp_nonpositive(hn::Sub(load(scores + key), maximum));
        Vector gradient = load(gradients + key, count);  // NOLINT(misc-const-correctness)
        if constexpr (Mask::present) gradient = math::select(mask.shows(key, count), gradient, 0);
        if constexpr (Mask::present || !std::is_same_v<decltype(count), Whole>)
          store(gradient, gradients + key);
        store(weight, scores + key);
        sum = hn::Add(sum, weight);
        dot = hn::MulAdd(weight, gradient, dot);
      });
      block.sums[row] = hn::ReduceSum(Floats(), sum);
      dots[row - first] = hn::ReduceSum(Floats(), dot);
    });
    for_each_row([&](Index row, float* scores, float* gradients, Index end, Mask) HWY_ATTR {
      const float factor = block.sums[row] == 0 ? 0 : 1 / block.sums[row];
      const float mean = dots[row - first] * factor;
      Index key = 0;
      for (; key < end; key += float_lanes()) {
        const Vector weight = math::mul(load(scores + key), factor);
        store(weight, scores + key);
        store(hn::Mul(math::mul(weight, block.scale), math::sub(load(gradients + key), mean)),
              gradients + key);
      }
      for (; key < block.keys; advance(key, float_lanes())) {
        store(hn::Zero(Floats()), scores + key);
        store(hn::Zero(Floats()), gradients + key);
      }
    });
  }
}

void differentiate(const GradientBlock& block) {
  switch (block.mask.type) {
    case DataType::boolean: differentiate_with<BooleanMask>(block); break;
    case DataType::float32: differentiate_with<AdditiveMask>(block); break;
    default: differentiate_with<NoMask>(block);
  }
}

template <class Mask>
HWY_FLATTEN void trim_with(const MaskRows& mask, Index rows, Index& first, Index& end) {
  const Index lanes = float_lanes();
  const auto is_seen = [&](Index key) HWY_ATTR {
    const Index count = std::min(lanes, end - key);
    for (Index row = 0; row < rows; ++row) {
      const math::Mask shown = Mask{mask.data + mask.rows[row]}.shows(key, count);
      if (math::any(hn::And(shown, hn::FirstN(Floats(), count)))) return true;
    }
    return false;
  };
  while (first < end && !is_seen(first)) first += lanes;
  for (Index last = (end - 1) / lanes * lanes; last > first && !is_seen(last); last -= lanes)
    end = last;
}

void trim(const MaskRows& mask, Index rows, Index& first, Index& end) {
  if (mask.type == DataType::boolean) trim_with<BooleanMask>(mask, rows, first, end);
  if (mask.type == DataType::float32) trim_with<AdditiveMask>(mask, rows, first, end);
}

HWY_FLATTEN void scale_rows(const Plane& given, const float* factors, Index factor_stride) {
  const Plane plane = given;
  for (Index row = 0; row < plane.rows; ++row) {
    const float* const from =
        static_cast<const float*>(plane.source) + row * plane.source_row_stride;
    float* const to = static_cast<float*>(plane.destination) + row * plane.destination_row_stride;
    const Vector factor = math::real(factors[row * factor_stride]);
    for_each_vector(plane.columns, [&](Index at, auto count) HWY_ATTR {
      store(hn::Mul(load(from + at, count), factor), to + at, count);
    });
  }
}

HWY_FLATTEN bool all_finite(const float* values, Index count) {
  math::Mask finite = hn::FirstN(Floats(), float_lanes());
  for_each_vector(count, [&](Index at, auto lanes) HWY_ATTR {
    finite = hn::And(finite, hn::IsFinite(load(values + at, lanes)));
  });
  return math::all(finite);
}

Attention find_attention() { return {weigh, differentiate, trim, scale_rows, all_finite}; }

}  // namespace
}  // namespace ranvier::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::kernels {

Attention attention_kernel(Isa isa) { return RANVIER_CHOOSE(isa, find_attention)(); }

}  // namespace ranvier::kernels
#endif
