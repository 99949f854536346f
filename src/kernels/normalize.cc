#include "kernels/normalize.h"

#include <cmath>

#include "kernels/fetch_rows.h"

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

template <bool HasSteps, class T>
HWY_INLINE void finish(Vector y, const NormTargetOf<T>& target, Index offset, auto count) {
  if constexpr (HasSteps) {
    if (target.addend != nullptr) y = hn::Add(y, load(target.addend + offset, count));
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
template <int Rows, bool LinesAreRows, bool HasAffine, bool HasSteps, class T>
HWY_INLINE void apply_to_rows(const MatrixOf<T>& values, Index first,
                              const Coefficients& coefficients, const Affine& affine,
                              const NormTargetOf<T>& target) {
  LineTerms lines[Rows];
  AffineTerms places[Rows];  // NOLINT(misc-const-correctness): some instantiations write it.
  unrolled<Rows>([&](int i) HWY_ATTR {
    const auto get = [&](const float* list) HWY_ATTR { return math::real(list[first + i]); };
    if constexpr (LinesAreRows) {
      lines[i] = terms_of(coefficients, get);
    } else if constexpr (HasAffine) {
      places[i] = terms_of(affine, get);
    }
  });
  for_each_vector(values.columns, [&](Index at, auto count) HWY_ATTR {
    const auto get = [&](const auto* list) HWY_ATTR { return load(list + at, count); };
    if constexpr (!LinesAreRows) {
      lines[0] = terms_of(coefficients, get);
    } else if constexpr (HasAffine) {
      places[0] = terms_of(affine, get);
    }
    if (!LinesAreRows && Rows > 1 && values.stride == values.columns) {
      fetch_later_rows<Rows>(values.data, values.stride, first, at, float_lanes());
      fetch_later_rows<Rows>(target.data, target.stride, first, at, float_lanes());
      if (HasSteps && target.addend != nullptr)
        fetch_later_rows<Rows>(target.addend, target.stride, first, at, float_lanes());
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

template <bool LinesAreRows, bool HasAffine, bool HasSteps, class T = float>
HWY_FLATTEN void apply_as(const MatrixOf<T> values, const Coefficients coefficients,
                          const Affine affine, const NormTargetOf<T> target) {
  constexpr int rows = vector_registers / 8;
  // Long rows are read faster one after the other. Terms to share make up for more of that.
  const bool together =
      LinesAreRows ? HasAffine || values.columns <= 4 * float_lanes() : values.columns < 512;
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

void apply_narrow(const MatrixOf<BFloat16>& values, Coefficients coefficients,
                  const NormTargetOf<BFloat16>& target) {
  apply_as<false, false, true>(values, coefficients, {}, target);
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
template <int Count>
HWY_INLINE void power_minus_three_quarters(const Vector (&x)[Count], Vector (&y)[Count]) {
  const auto each = [](const auto& step) HWY_ATTR { unrolled<Count>(step); };
  Vector error[Count];
  each([&](int i) HWY_ATTR { y[i] = hn::Mul(x[i], hn::ApproximateReciprocalSqrt(x[i])); });
  each([&](int i) HWY_ATTR { y[i] = hn::ApproximateReciprocalSqrt(y[i]); });
  each([&](int i) HWY_ATTR {
    const Vector square = hn::Mul(y[i], y[i]);
    error[i] = hn::NegMulAdd(hn::Mul(x[i], square), square, math::real(1));
    y[i] = hn::Mul(square, y[i]);
  });
#if HWY_ARCH_X86  // Its estimates have 12 bits or more, and Arm's have 8.
  static constexpr float series[] = {1, 3.0F / 4, 21.0F / 32};
#else
  static constexpr float series[] = {1, 3.0F / 4, 21.0F / 32, 77.0F / 128};
#endif
  each([&](int i) HWY_ATTR { y[i] = hn::Mul(y[i], math::polynomial(error[i], series)); });
}

HWY_NOINLINE float respond_in_float64(const float* x, const LocalResponse& response) {
  double squares = 0;
  for (Index i = 0; i < response.size; ++i) {
    const double value = x[(i - response.before) * response.step];
    squares += value * value;
  }
  return static_cast<float>(*x / std::pow(response.k + response.factor * squares, response.beta));
}

/// The sum of the squares of `count` vectors, in each of `Rows` rows.
template <int Rows>
HWY_INLINE void sum_squares(const float* from, Index stride, Index count, Index step,
                            Vector (&sums)[Rows]) {
  unrolled<Rows>([&](int i) HWY_ATTR { sums[i] = math::square(load(from + i * stride)); });
  for (Index left = count - 1; left > 0; --left) {
    from += step;
    unrolled<Rows>([&](int i) HWY_ATTR {
      const Vector value = load(from + i * stride);
      sums[i] = hn::MulAdd(value, value, sums[i]);
    });
  }
}

constexpr Index short_window = 16;

/// A long window is halved, so that its sum does not drift.
HWY_NOINLINE Vector window_squares(const float* from, Index count, Index step) {
  if (count > short_window) {
    return hn::Add(window_squares(from, count / 2, step),
                   window_squares(from + count / 2 * step, count - count / 2, step));
  }
  Vector sum[1];
  sum_squares(from, 0, count, step, sum);
  return sum[0];
}

/// Within this range float32 loses nothing to overflow or underflow.
HWY_INLINE auto is_moderate(Vector x) {
  return hn::And(math::less(1e-30F, x), math::less(x, 1e30F));
}

HWY_INLINE Vector power_of_base(Vector base, double beta) {
  if (beta != 0.75) return math::pow_of_positive(base, math::real(-beta));
  const Vector bases[] = {base};
  Vector power[1];
  power_minus_three_quarters(bases, power);
  return power[0];
}

/// One vector, of any window, power and values.
HWY_NOINLINE void respond_once(const float* x, Index count, const LocalResponse& response,
                               const NormTarget& target, Index offset) {
  const Vector squares =
      window_squares(x - response.before * response.step, response.size, response.step);
  const Vector base = math::mul_add(squares, response.factor, response.k);
  const Vector power = power_of_base(base, response.beta);
  Vector y = hn::Mul(load(x), power);
  for_each_false(Floats(), hn::And(is_moderate(base), is_moderate(power)), count,
                 [&](Index lane) HWY_ATTR {
                   y = hn::InsertLane(y, lane, respond_in_float64(x + lane, response));
                 });
  finish<true>(y, target, offset, count);
}

/// The usual case goes four rows at a time, whose long chains overlap. The bits are the same.
HWY_FLATTEN void local_response(const Matrix& given_values, const LocalResponse& given_response,
                                const NormTarget& given_target, const Matrix& given_next) {
  const Matrix next = given_next;
  constexpr int rows = 4;
  const Matrix values = given_values;
  const LocalResponse response = given_response;
  const NormTarget target = given_target;
  const Vector factor = math::real(response.factor);
  const Vector k = math::real(response.k);
  const bool is_usual = response.beta == 0.75 && response.size <= short_window;
  for (Index first = 0; first < values.rows; first += rows) {
    const Index height = std::min<Index>(rows, values.rows - first);
    for_each_vector(values.columns, [&](Index at, auto count) HWY_ATTR {
      const float* const x = values.data + first * values.stride + at;
      const Index offset = first * target.stride + at;
      if (is_usual && height == rows) {
        Vector base[rows];
        sum_squares(x - response.before * response.step, values.stride, response.size,
                    response.step, base);
        auto good = hn::FirstN(Floats(), hn::Lanes(Floats()));
        unrolled<rows>([&](int i) HWY_ATTR {
          __builtin_prefetch(next.data + (first + i) * next.stride + at);
          base[i] = hn::MulAdd(base[i], factor, k);
          good = hn::And(good, is_moderate(base[i]));
        });
        if (HWY_LIKELY(hn::AllTrue(Floats(), good))) {
          Vector y[rows];
          power_minus_three_quarters(base, y);
          unrolled<rows>([&](int i)
                             HWY_ATTR { y[i] = hn::Mul(load(x + i * values.stride), y[i]); });
          unrolled<rows>([&](int i) HWY_ATTR {
            if (target.has_steps())
              return finish<true>(y[i], target, offset + i * target.stride, count);
            finish<false>(y[i], target, offset + i * target.stride, count);
          });
          return;
        }
      }
      for (Index i = 0; i < height; ++i) {
        respond_once(x + i * values.stride, std::min(float_lanes(), values.columns - at),
                     given_response, given_target, offset + i * target.stride);
      }
    });
  }
}

/// With p for the power, each element passes g x p / base to those in its window, which add that
/// up.
HWY_FLATTEN bool response_gradient(const Matrix& given_values, const Matrix& given_gradient,
                                   const LocalResponse& given_response, float* shares,
                                   const NormTarget& given_target) {
  const Matrix values = given_values;
  const Matrix gradient = given_gradient;
  const LocalResponse response = given_response;
  const NormTarget target = given_target;
  const Index lanes = float_lanes();
  const auto for_each_place = [&](const auto& body) HWY_ATTR {
    for (Index row = 0; row < values.rows; ++row) {
      for (Index at = 0; at < values.columns; at += lanes)
        body(row, at, row * values.stride + at, std::min(lanes, values.columns - at));
    }
  };
  bool moderate = true;
  for_each_place([&](Index row, Index at, Index place, Index count) HWY_ATTR {
    const float* const window = values.data + place - response.before * response.step;
    Vector squares[1];
    if (response.size > short_window) {
      squares[0] = window_squares(window, response.size, response.step);
    } else {
      sum_squares(window, 0, response.size, response.step, squares);
    }
    const auto used = hn::FirstN(Floats(), static_cast<std::size_t>(count));
    const Vector base =
        math::select(used, math::mul_add(squares[0], response.factor, response.k), 1);
    const Vector power = power_of_base(base, response.beta);
    moderate &= hn::AllTrue(Floats(), hn::And(is_moderate(base), is_moderate(power)));
    const Vector direct = hn::Mul(load(gradient.data + row * gradient.stride + at, count), power);
    store(hn::IfThenElseZero(used, hn::Mul(direct, hn::Div(load(values.data + place), base))),
          shares + place);
    store(direct, target.data + row * target.stride + at, count);
  });
  const Vector factor = math::real(-2 * response.factor * response.beta);
  for_each_place([&](Index row, Index at, Index place, Index count) HWY_ATTR {
    const float* const last = shares + place + response.before * response.step;
    Vector sum = load(last);
    for (Index i = 1; i < response.size; ++i) sum = hn::Add(sum, load(last - i * response.step));
    float* const to = target.data + row * target.stride + at;
    store(hn::MulAdd(hn::Mul(load(values.data + place), factor), sum, load(to, count)), to, count);
  });
  return moderate;
}

NormalizeKernels all_normalize_kernels() {
  return {prepare<float>, prepare<double>,  apply<true>, apply<false>, apply_narrow, add,
          local_response, response_gradient};
}

}  // namespace
}  // namespace ranvier::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::kernels {

NormalizeKernels normalize_kernels(Isa isa) { return RANVIER_CHOOSE(isa, all_normalize_kernels)(); }

}  // namespace ranvier::kernels
#endif
