#include "kernels/norm_backward.h"

#include "kernels/fetch.h"

// Several vectors are held in arrays, which SVE does not allow.
#define RANVIER_SKIPPED_TARGETS HWY_SVE
#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/norm_backward.cc"
#include <hwy/foreach_target.h>

#include "kernels/doubles-inl.h"
#include "kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ranvier::kernels::HWY_NAMESPACE {
namespace {

/// Each row holds five vectors in either loop. A group shares the weight and the columns' sums.
constexpr int group = vector_registers == 32 ? NormBackwardKernels::row_group : 2;

/// One row's coefficients.
struct Standardizer {
  Vector centre;
  Vector scale;  // 2 / deviation
  Vector shift;

  static HWY_INLINE Standardizer of(const Coefficients& all, Index row) {
    return {math::real(all.centre[row]), math::real(all.scale[row]), math::real(all.shift[row])};
  }

  HWY_INLINE Vector operator()(Vector x) const {
    return hn::MulAdd(math::mul_add(x, 0.5F, centre), scale, shift);
  }
};

HWY_INLINE Vector load_row(const Matrix& matrix, Index row, Index at, auto count) {
  return load(matrix.data + row * matrix.stride + at, count);
}

HWY_INLINE Vector load_weight(const float* weight, Index at, auto count) {
  return weight != nullptr ? load(weight + at, count) : math::real(1);
}

/// The z of a lane past the row's end may be infinite, and must not reach a sum.
HWY_INLINE Vector only(Vector value, Whole /*count*/) { return value; }
HWY_INLINE Vector only(Vector value, Index count) {
  return hn::IfThenElseZero(hn::FirstN(Floats(), static_cast<std::size_t>(count)), value);
}

template <int Rows>
HWY_INLINE void fetch_group(const Upcoming& upcoming, Index first, Index at) {
  unrolled<std::tuple_size_v<Upcoming>>([&](int which) HWY_ATTR {
    const Matrix& matrix = upcoming[which];
    if (matrix.data == nullptr) return;
    unrolled<Rows>([&](int i) HWY_ATTR {
      fetch<Cache::second>(matrix.data, (first + i) * matrix.stride + at);
    });
  });
}

template <int Rows>
HWY_INLINE void sum_group(const GradientRows& rows, const RowTerms& terms, const Upcoming& upcoming,
                          Index first) {
  const Index chain = 64 * float_lanes();
  Standardizer standardize[Rows];
  unrolled<Rows>(
      [&](int i) HWY_ATTR { standardize[i] = Standardizer::of(terms.coefficients, first + i); });
  for (Index start = 0; start < rows.values.columns; start += chain) {
    Vector sum_g[Rows];
    Vector sum_gz[Rows];
    unrolled<Rows>([&](int i) HWY_ATTR { sum_g[i] = sum_gz[i] = hn::Zero(Floats()); });
    const Index length = std::min(chain, rows.values.columns - start);
    for_each_vector(length, [&](Index within, auto count) HWY_ATTR {
      const Index at = start + within;
      fetch_group<Rows>(upcoming, first, at);
      const Vector weight = load_weight(rows.weight, at, count);
      unrolled<Rows>([&](int i) HWY_ATTR {
        const Vector z = only(standardize[i](load_row(rows.values, first + i, at, count)), count);
        const Vector g = hn::Mul(load_row(rows.grad_output, first + i, at, count), weight);
        sum_g[i] = hn::Add(sum_g[i], g);
        sum_gz[i] = hn::MulAdd(g, z, sum_gz[i]);
      });
    });
    unrolled<Rows>([&](int i) HWY_ATTR {
      terms.sum_g[first + i] += hn::ReduceSum(Floats(), sum_g[i]);
      terms.sum_gz[first + i] += hn::ReduceSum(Floats(), sum_gz[i]);
    });
  }
}

/// The gradient is found in halves, which the standardizer's scale then doubles.
template <int Rows>
HWY_INLINE void apply_group(const GradientRows& rows, const RowTerms& terms,
                            const GradientTarget& target, const Upcoming& upcoming, Index first) {
  Standardizer standardize[Rows];
  Vector offset[Rows];
  Vector slope[Rows];
  unrolled<Rows>([&](int i) HWY_ATTR {
    standardize[i] = Standardizer::of(terms.coefficients, first + i);
    offset[i] = math::real(terms.sum_g[first + i] * target.mean_share / -2);
    slope[i] = math::real(terms.sum_gz[first + i] * target.share / -2);
  });
  for_each_vector(rows.values.columns, [&](Index at, auto count) HWY_ATTR {
    const Vector weight = math::mul(load_weight(rows.weight, at, count), 0.5F);
    Vector grad_weight = hn::Zero(Floats());
    Vector grad_bias = grad_weight;
    Vector result[Rows];
    fetch_group<Rows>(upcoming, first, at);
    unrolled<Rows>([&](int i) HWY_ATTR {
      const Vector z = standardize[i](load_row(rows.values, first + i, at, count));
      const Vector dy = load_row(rows.grad_output, first + i, at, count);
      grad_weight = i == 0 ? hn::Mul(dy, z) : hn::MulAdd(dy, z, grad_weight);
      grad_bias = i == 0 ? dy : hn::Add(dy, grad_bias);
      result[i] =
          hn::Mul(hn::MulAdd(z, slope[i], hn::MulAdd(dy, weight, offset[i])), standardize[i].scale);
    });
    if (target.addend.data != nullptr) {
      unrolled<Rows>([&](int i) HWY_ATTR {
        result[i] = hn::Add(result[i], load_row(target.addend, first + i, at, count));
      });
    }
    if (target.grad_weight != nullptr) {
      grad_weight = hn::Add(grad_weight, load(target.grad_weight + at, count));
      grad_bias = hn::Add(grad_bias, load(target.grad_bias + at, count));
      store(grad_weight, target.grad_weight + at, count);
      store(grad_bias, target.grad_bias + at, count);
    }
    unrolled<Rows>([&](int i) HWY_ATTR {
      store(result[i], target.data + (first + i) * target.stride + at, count);
    });
  });
}

HWY_FLATTEN void sum_rows(const GradientRows& given_rows, const RowTerms& given_terms,
                          const Upcoming& given_upcoming) {
  const GradientRows rows = given_rows;
  const RowTerms terms = given_terms;
  const Upcoming upcoming = given_upcoming;
  Index row = 0;
  for (; row + group <= rows.values.rows; row += group)
    sum_group<group>(rows, terms, upcoming, row);
  for (; row < rows.values.rows; ++row) sum_group<1>(rows, terms, upcoming, row);
}

HWY_FLATTEN void apply_gradient(const GradientRows& given_rows, const RowTerms& given_terms,
                                const GradientTarget& given_target,
                                const Upcoming& given_upcoming) {
  // Vector stores may alias anything but a local copy.
  const GradientRows rows = given_rows;
  const RowTerms terms = given_terms;
  const GradientTarget target = given_target;
  const Upcoming upcoming = given_upcoming;
  Index row = 0;
  for (; row + group <= rows.values.rows; row += group)
    apply_group<group>(rows, terms, target, upcoming, row);
  for (; row < rows.values.rows; ++row) apply_group<1>(rows, terms, target, upcoming, row);
}

void drain(float* recent, double* totals, Index count, bool first) {
  doubles::for_each(count, [&](Index at, auto some) HWY_ATTR {
    const auto sum = doubles::load(recent + at, some);
    doubles::store(first ? sum : hn::Add(sum, doubles::load(totals + at, some)), totals + at, some);
    doubles::store(doubles::set(0), recent + at, some);
  });
}

void merge_parts(const double* totals, Index parts, Index stride, Index count, float* sums) {
  doubles::for_each(count, [&](Index at, auto some) HWY_ATTR {
    auto sum = doubles::load(totals + at, some);
    for (Index part = 1; part < parts; ++part)
      sum = hn::Add(sum, doubles::load(totals + part * stride + at, some));
    doubles::store(sum, sums + at, some);
  });
}

NormBackwardKernels all_norm_backward_kernels() {
  return {sum_rows, apply_gradient, drain, merge_parts};
}

}  // namespace
}  // namespace ranvier::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::kernels {

NormBackwardKernels norm_backward_kernels(Isa isa) {
  return RANVIER_CHOOSE(isa, all_norm_backward_kernels)();
}

}  // namespace ranvier::kernels
#endif
