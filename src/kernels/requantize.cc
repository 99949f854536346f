#include "kernels/requantize.h"

#define RANVIER_SKIPPED_TARGETS HWY_SVE  // As the tile of bytes does.
#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/requantize.cc"
#include <hwy/foreach_target.h>

#include "kernels/requantize-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ranvier::kernels::HWY_NAMESPACE {
namespace {

constexpr Index sum_lanes = hn::MaxLanes(Sums());

struct SumRows {
  const std::int32_t* sums;
  Index stride;
  Index count;
};

/// Each vector of a row, with the terms of its columns in registers.
template <int Vectors, bool HasRowTerms>
class Values {
 public:
  HWY_INLINE explicit Values(const IntegerEnding& ending) : ending_(ending) {
    unrolled<Vectors>([&](int v) HWY_ATTR {
      offsets_[v] = hn::LoadU(Sums(), ending.offsets + v * sum_lanes);
      if (ending.multipliers == nullptr) return;
      multipliers_[v] = load(ending.multipliers + v * sum_lanes);
      biases_[v] = load(ending.biases + v * sum_lanes);
    });
  }

  HWY_INLINE hn::Vec<Sums> exact(const std::int32_t* sums, Index row, int v) const {
    auto sum = hn::Add(hn::LoadU(Sums(), sums + v * sum_lanes), offsets_[v]);
    const auto subtract = [&](const std::int32_t* rows, const std::int32_t* columns) HWY_ATTR {
      if (!HasRowTerms || rows == nullptr) return;
      sum = hn::NegMulAdd(hn::Set(Sums(), rows[row]), hn::LoadU(Sums(), columns + v * sum_lanes),
                          sum);
    };
    subtract(ending_.row_zeros, ending_.column_sums);
    subtract(ending_.row_sums, ending_.weight_zeros);
    return sum;
  }

  HWY_INLINE Vector scaled(const std::int32_t* sums, Index row, int v) const {
    Vector multiplier = multipliers_[v];
    if (HasRowTerms && ending_.row_scales != nullptr)
      multiplier = hn::Mul(multiplier, hn::Set(Floats(), ending_.row_scales[row]));
    return hn::MulAdd(hn::ConvertTo(Floats(), exact(sums, row, v)), multiplier, biases_[v]);
  }

 private:
  const IntegerEnding& ending_;
  std::array<hn::Vec<Sums>, Vectors> offsets_{};
  std::array<Vector, Vectors> multipliers_{};
  std::array<Vector, Vectors> biases_{};
};

/// The lanes of vector `V`: only the last can be short.
template <int V, int Vectors, class Count>
HWY_INLINE auto lanes_at(Count columns) {
  if constexpr (V == Vectors - 1 && std::is_same_v<Count, Index>) {
    return columns - V * sum_lanes;
  } else {
    return Whole{};
  }
}

template <int Vectors, bool HasRowTerms, class Count>
HWY_INLINE void to_bytes(SumRows rows, const TileArguments& arguments, Count columns) {
  const IntegerEnding& ending = *arguments.integers;
  const Values<Vectors, HasRowTerms> values(ending);
  // Copies, since a store of bytes could change anything else.
  const ByteSteps steps = ending.steps;
  std::uint8_t* const bytes = ending.bytes;
  const std::uint8_t* const addend = ending.addend;
  const Index* const offsets = arguments.c_rows;
  const auto for_each_row = [&](const auto& bounded) HWY_ATTR {
    for (Index row = 0; row < rows.count; ++row, rows.sums += rows.stride) {
      std::array<hn::Vec<Sums>, Vectors> levels;  // NOLINT(*-member-init)
      const Index offset = offsets[row];
      unrolled<Vectors>([&](auto v) HWY_ATTR {
        levels[v] = bounded(values.scaled(rows.sums, row, v), offset, v);
      });
      store_levels(levels, steps.zero_point, bytes + offset, columns);
    }
  };
  if (steps.continues) {
    for_each_row([&](Vector value, Index offset, auto v) HWY_ATTR {
      return second_level(value, steps,
                          addend == nullptr ? addend : addend + offset + v * sum_lanes,
                          lanes_at<v, Vectors>(columns));
    });
  } else {
    for_each_row([&](Vector value, Index /*offset*/, int /*v*/)
                     HWY_ATTR { return first_level(value, steps); });
  }
}

template <int Vectors, bool HasRowTerms, class Count>
HWY_INLINE void to_words(SumRows rows, const TileArguments& arguments, Count columns) {
  const Values<Vectors, HasRowTerms> values(*arguments.integers);
  const bool scales = arguments.integers->multipliers != nullptr;
  const Finish finish = arguments.finish;
  float* const c = arguments.c;
  for (Index row = 0; row < rows.count; ++row, rows.sums += rows.stride) {
    const Index offset = arguments.c_rows[row];
    unrolled<Vectors>([&](auto v) HWY_ATTR {
      const auto count = lanes_at<v, Vectors>(columns);
      const Index at = v * sum_lanes;
      Vector value = scales ? values.scaled(rows.sums, row, v)
                            : hn::BitCast(Floats(), values.exact(rows.sums, row, v));
      if (finish.bias != nullptr) value = hn::Add(value, load(finish.bias + at, count));
      if (finish.addend != nullptr)
        value = hn::Add(value, load(finish.addend + offset + at, count));
      store(finish.clamps ? clamp(value, finish) : value, c + offset + at, count);
    });
  }
}

template <int Vectors, bool HasRowTerms, class Count>
HWY_NOINLINE HWY_FLATTEN void end_rows(const std::int32_t* sums, Index stride,
                                       const TileArguments& arguments) {
  Count columns{};
  if constexpr (std::is_same_v<Count, Index>) columns = arguments.columns;
  if (arguments.integers->bytes != nullptr) {
    to_bytes<Vectors, HasRowTerms>({sums, stride, arguments.rows}, arguments, columns);
  } else {
    to_words<Vectors, HasRowTerms>({sums, stride, arguments.rows}, arguments, columns);
  }
}

void requantize(const std::int32_t* sums, Index stride, const TileArguments& arguments) {
  static constexpr Requantize common[] = {end_rows<1, false, Whole>, end_rows<2, false, Whole>,
                                          end_rows<3, false, Whole>, end_rows<4, false, Whole>};
  static constexpr Requantize general[] = {end_rows<1, true, Index>, end_rows<2, true, Index>,
                                           end_rows<3, true, Index>, end_rows<4, true, Index>};
  const IntegerEnding& ending = *arguments.integers;
  const bool is_common = arguments.columns % sum_lanes == 0 && ending.row_zeros == nullptr &&
                         ending.row_sums == nullptr && ending.row_scales == nullptr;
  (is_common ? common : general)[(arguments.columns - 1) / sum_lanes](sums, stride, arguments);
}

}  // namespace
}  // namespace ranvier::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::kernels {

Requantize requantize_kernel(Isa isa) { return RANVIER_CHOOSE(isa, requantize); }

}  // namespace ranvier::kernels
#endif
