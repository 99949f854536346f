#include "kernels/normalize.h"

#include <cmath>

// Several rows are held in arrays of vectors, which SVE does not allow.
#define RANVIER_SKIPPED_TARGETS HWY_SVE
#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/normalize.cc"
#include <hwy/foreach_target.h>

#include "kernels/doubles-inl.h"
#include "kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ranvier::kernels::HWY_NAMESPACE {
namespace {

template <class T>
void prepare(Index lines, const Statistics<T>& given, Affine affine, Coefficients coefficients) {
  const Statistics<T> statistics = given;  // Vector stores may alias anything but a local copy.
  doubles::for_each(lines, [&](Index at, auto count) HWY_ATTR {
    const auto variance =
        hn::MulAdd(doubles::load(statistics.spread + at, count),
                   doubles::set(statistics.to_variance), doubles::set(statistics.eps));
    const auto weight =
        affine.weight != nullptr ? doubles::load(affine.weight + at, count) : doubles::set(1);
    const auto bias =
        affine.bias != nullptr ? doubles::load(affine.bias + at, count) : doubles::set(0);
    const auto scale = hn::Div(hn::Add(weight, weight), hn::Sqrt(variance));
    const auto centre = hn::Mul(doubles::load(statistics.mean + at, count), doubles::set(-0.5));
    const auto rounded = hn::PromoteTo(doubles::Tag(), hn::DemoteTo(doubles::Narrow(), centre));
    const auto lost = hn::Sub(centre, rounded);
    const auto is_lost = hn::Gt(hn::Abs(lost), doubles::set(0));
    doubles::store(centre, coefficients.centre + at, count);
    doubles::store(scale, coefficients.scale + at, count);
    doubles::store(hn::IfThenElse(is_lost, hn::MulAdd(lost, scale, bias), bias),
                   coefficients.shift + at, count);
  });
}

template <bool HasSteps>
HWY_INLINE void finish(Vector y, const NormTarget& target, Index offset, auto count) {
  if constexpr (HasSteps) {
    if (target.finish.addend != nullptr) y = hn::Add(y, load(target.finish.addend + offset, count));
    if (target.finish.clamps) y = clamp(y, target.finish);
    if (target.silu) y = math::silu(y);
  }
  store(y, target.data + offset, count);
}

/// The vectors that belong to a line, and to a place along the lines.
struct LineTerms {
  Vector centre;
  Vector scale;
  Vector shift;
};
struct AffineTerms {
  Vector weight;
  Vector bias;
};

HWY_INLINE LineTerms terms_of(const Coefficients& coefficients, const auto& get) {
  return {get(coefficients.centre), get(coefficients.scale), get(coefficients.shift)};
}
HWY_INLINE AffineTerms terms_of(const Affine& affine, const auto& get) {
  return {affine.weight != nullptr ? get(affine.weight) : math::real(1),
          affine.bias != nullptr ? get(affine.bias) : math::real(0)};
}

HWY_INLINE Vector transform(Vector x, const LineTerms& line) {
  return hn::MulAdd(math::mul_add(x, 0.5F, line.centre), line.scale, line.shift);
}
HWY_INLINE Vector transform(Vector x, const AffineTerms& place) {
  return hn::MulAdd(x, place.weight, place.bias);
}

/// `Rows` rows from `first` on, which load the terms of their columns once.
template <int Rows, bool LinesAreRows, bool HasAffine, bool HasSteps>
HWY_INLINE void apply_to_rows(const Matrix& values, Index first, const Coefficients& coefficients,
                              const Affine& affine, const NormTarget& target) {
  LineTerms lines[Rows];
  AffineTerms places[Rows];
  unrolled<Rows>([&](int i) HWY_ATTR {
    const auto get = [&](const float* list) HWY_ATTR { return math::real(list[first + i]); };
    if constexpr (LinesAreRows) {
      lines[i] = terms_of(coefficients, get);
    } else if constexpr (HasAffine) {
      places[i] = terms_of(affine, get);
    }
  });
  for_each_vector(values.columns, [&](Index at, auto count) HWY_ATTR {
    const auto get = [&](const float* list) HWY_ATTR { return load(list + at, count); };
    if constexpr (!LinesAreRows) {
      lines[0] = terms_of(coefficients, get);
    } else if constexpr (HasAffine) {
      places[0] = terms_of(affine, get);
    }
    // All loads come first. After a store, one that is a multiple of 4 KiB away would wait.
    Vector y[Rows];
    unrolled<Rows>([&](int i) HWY_ATTR {
      y[i] = transform(get(values.data + (first + i) * values.stride), lines[LinesAreRows ? i : 0]);
      if constexpr (HasAffine) y[i] = transform(y[i], places[LinesAreRows ? 0 : i]);
    });
    unrolled<Rows>([&](int i) HWY_ATTR {
      finish<HasSteps>(y[i], target, (first + i) * target.stride + at, count);
    });
  });
}

template <bool LinesAreRows, bool HasAffine, bool HasSteps>
HWY_FLATTEN void apply_as(const Matrix values, const Coefficients coefficients, const Affine affine,
                          const NormTarget target) {
  constexpr int rows = vector_registers / 8;
  // Long rows with no terms to share are read faster one after the other.
  const bool together = !LinesAreRows || HasAffine || values.columns <= 4 * float_lanes();
  Index row = 0;
  for (; together && row + rows <= values.rows; row += rows)
    apply_to_rows<rows, LinesAreRows, HasAffine, HasSteps>(values, row, coefficients, affine,
                                                           target);
  for (; row < values.rows; ++row)
    apply_to_rows<1, LinesAreRows, HasAffine, HasSteps>(values, row, coefficients, affine, target);
}

template <bool LinesAreRows>
void apply(const Matrix& values, Coefficients coefficients, Affine affine,
           const NormTarget& target) {
  const bool has_affine = affine.weight != nullptr || affine.bias != nullptr;
  const auto plain =
      has_affine ? apply_as<LinesAreRows, true, false> : apply_as<LinesAreRows, false, false>;
  const auto with_steps =
      has_affine ? apply_as<LinesAreRows, true, true> : apply_as<LinesAreRows, false, true>;
  (target.has_steps() ? with_steps : plain)(values, coefficients, affine, target);
}

void add(const Matrix& a, const Matrix& b, float* sum, Index sum_stride) {
  for (Index row = 0; row < a.rows; ++row) {
    const float* const left = a.data + row * a.stride;
    const float* const right = b.data + row * b.stride;
    float* const to = sum + row * sum_stride;
    for_each_vector(a.columns, [&](Index at, auto count) HWY_ATTR {
      store(hn::Add(load(left + at, count), load(right + at, count)), to + at, count);
    });
  }
}

/// x^(-3/4), the usual power: the cube of an estimated root, times a series in that root's error.
HWY_INLINE Vector power_minus_three_quarters(Vector x) {
  const Vector root = hn::ApproximateReciprocalSqrt(hn::Mul(x, hn::ApproximateReciprocalSqrt(x)));
  const Vector square = hn::Mul(root, root);
  const Vector error = hn::NegMulAdd(hn::Mul(x, square), square, math::real(1));
  constexpr float series[] = {1, 3.0F / 4, 21.0F / 32, 77.0F / 128};
  return hn::Mul(hn::Mul(square, root), math::polynomial(error, series));
}

HWY_NOINLINE float respond_in_float64(const float* x, const LocalResponse& response) {
  double squares = 0;
  for (Index i = 0; i < response.size; ++i) {
    const double value = x[(i - response.before) * response.step];
    squares += value * value;
  }
  return static_cast<float>(*x / std::pow(response.k + response.factor * squares, response.beta));
}

/// The sum of the squares of `count` vectors. Long windows are halved, so that it does not drift.
Vector window_squares(const float* from, Index count, Index step) {
  if (count > 16) {
    return hn::Add(window_squares(from, count / 2, step),
                   window_squares(from + count / 2 * step, count - count / 2, step));
  }
  Vector squares = hn::Zero(Floats());
  for (Index i = 0; i < count; ++i) {
    const Vector value = load(from + i * step);
    squares = hn::MulAdd(value, value, squares);
  }
  return squares;
}

/// `IsUsual` stands for a window of 5 and a beta of 3/4.
template <bool IsUsual>
void respond(const Matrix values, const LocalResponse& given, const NormTarget target) {
  const LocalResponse response = given;
  const Vector factor = math::real(response.factor);
  const Vector k = math::real(response.k);
  const auto is_moderate = [](Vector x) HWY_ATTR {
    return hn::And(math::less(1e-30F, x), math::less(x, 1e30F));
  };
  for (Index row = 0; row < values.rows; ++row) {
    for (Index at = 0; at < values.columns; at += float_lanes()) {
      const Index count = std::min(float_lanes(), values.columns - at);
      const float* const x = values.data + row * values.stride + at;
      const float* const first = x - response.before * response.step;
      Vector squares = hn::Zero(Floats());
      if constexpr (IsUsual) {
        unrolled<5>([&](int i) HWY_ATTR {
          const Vector value = load(first + i * response.step);
          squares = hn::MulAdd(value, value, squares);
        });
      } else {
        squares = window_squares(first, response.size, response.step);
      }
      const Vector base = hn::MulAdd(squares, factor, k);
      const bool usual_power = IsUsual || response.beta == 0.75;
      const Vector power = usual_power ? power_minus_three_quarters(base)
                                       : math::pow_of_positive(base, math::real(-response.beta));
      Vector y = hn::Mul(load(x), power);
      const auto good =
          usual_power ? is_moderate(base) : hn::And(is_moderate(base), is_moderate(power));
      for_each_false(Floats(), good, count, [&](Index lane) HWY_ATTR {
        y = hn::InsertLane(y, lane, respond_in_float64(x + lane, given));
      });
      if (count == float_lanes()) {
        finish<true>(y, target, row * target.stride + at, Whole{});
      } else {
        finish<true>(y, target, row * target.stride + at, count);
      }
    }
  }
}

void local_response(const Matrix& values, const LocalResponse& response, const NormTarget& target) {
  const bool usual = response.size == 5 && response.beta == 0.75;
  (usual ? respond<true> : respond<false>)(values, response, target);
}

NormalizeKernels all_normalize_kernels() {
  return {prepare<float>, prepare<double>, apply<true>, apply<false>, add, local_response};
}

}  // namespace
}  // namespace ranvier::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::kernels {

NormalizeKernels normalize_kernels(Isa isa) { return RANVIER_CHOOSE(isa, all_normalize_kernels)(); }

}  // namespace ranvier::kernels
#endif
