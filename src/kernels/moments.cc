#include "kernels/moments.h"

#include <limits>

#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/moments.cc"
#include <hwy/foreach_target.h>

#include "kernels/doubles-inl.h"
#include "kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ranvier::kernels::HWY_NAMESPACE {
namespace {

/// Some lines of a matrix, whichever way they run.
struct Lines {
  const float* data;
  Index count;
  Index stride;
  Index length;
  Index step;
};

/// For each line: its pivot, the sum of the deviations from that, and the sum of their squares.
struct Sums {
  const float* pivots;
  const float* deviations;
  const float* squares;
};

constexpr Index most_lines = 1024;

void merge(Index lines, Index count, Moments others, Index seen, Moments moments) {
  const double share = static_cast<double>(count) / static_cast<double>(seen + count);
  doubles::for_each(lines, [&](Index at, auto some) HWY_ATTR {
    const auto mean = doubles::load(moments.mean + at, some);
    const auto gap = hn::Sub(doubles::load(others.mean + at, some), mean);
    const auto within = hn::Add(doubles::load(moments.squares + at, some),
                                doubles::load(others.squares + at, some));
    const auto weight = doubles::set(share * static_cast<double>(seen));
    doubles::store(hn::MulAdd(gap, doubles::set(share), mean), moments.mean + at, some);
    doubles::store(hn::MulAdd(hn::Mul(gap, gap), weight, within), moments.squares + at, some);
  });
}

HWY_NOINLINE void redo_in_float64(const Lines& lines, Index line, bool centered, Moments moments) {
  const float* const values = lines.data + line * lines.stride;
  double sum = 0;
  for (Index i = 0; centered && i < lines.length; ++i) sum += values[i * lines.step];
  const double mean = sum / static_cast<double>(lines.length);
  double squares = 0;
  for (Index i = 0; i < lines.length; ++i) {
    const double deviation = values[i * lines.step] - mean;
    squares += deviation * deviation;
  }
  moments.mean[line] = mean;
  moments.squares[line] = squares;
}

void absorb(const Lines& lines, Sums sums, MomentsRule rule, Index seen, Moments moments) {
  // A pivot within two standard deviations of the mean magnifies rounding errors by this at most.
  constexpr double most_cancellation = 5;
  alignas(64) double new_mean[most_lines];
  alignas(64) double new_squares[most_lines];
  const Moments fresh = seen == 0 ? moments : Moments{new_mean, new_squares};
  const auto length = static_cast<double>(lines.length);
  const auto reciprocal = doubles::set(rule.centered ? 1 / length : 0);
  const auto least = doubles::set(rule.tiny_is_nothing ? 0 : 1e-30 * length);
  const auto most = doubles::set(std::numeric_limits<float>::max());

  doubles::for_each(lines.count, [&](Index at, auto some) HWY_ATTR {
    const auto deviations = doubles::load(sums.deviations + at, some);
    const auto about_pivot = doubles::load(sums.squares + at, some);
    const auto shift = hn::Mul(deviations, reciprocal);
    const auto squares = hn::NegMulAdd(deviations, shift, about_pivot);
    doubles::store(hn::Add(doubles::load(sums.pivots + at, some), shift), fresh.mean + at, some);
    doubles::store(squares, fresh.squares + at, some);
    const auto in_range = hn::And(hn::Ge(about_pivot, least), hn::Le(about_pivot, most));
    const auto near = hn::Le(about_pivot, hn::Mul(squares, doubles::set(most_cancellation)));
    for_each_false(doubles::Tag(), hn::And(in_range, near), some, [&](Index lane) HWY_ATTR {
      redo_in_float64(lines, at + lane, rule.centered, fresh);
    });
  });
  if (seen > 0) merge(lines.count, lines.length, fresh, seen, moments);
}

/// A row's pivot: the mean of four values that are spread over it. A constant row's is exact.
HWY_INLINE float pivot_of(const float* row, Index length) {
  return ((row[0] + row[length / 3]) + (row[2 * length / 3] + row[length - 1])) / 4;
}

HWY_INLINE void accumulate(Vector deviation, Vector& sum, Vector& squares) {
  sum = hn::Add(sum, deviation);
  squares = hn::MulAdd(deviation, deviation, squares);
}

/// Leaves in `values[i]` the sum of the lanes of vector i, by adding neighbours until one is left.
void add_lanes(float* values, Index vectors) {
  const Index lanes = float_lanes();
  for (Index width = lanes; width > 1; width /= 2, vectors = ceil_div(vectors, 2)) {
    for (Index i = 0; i < vectors; i += 2) {
      const Vector first = load(values + i * lanes);
      const Vector second = load(values + std::min(i + 1, vectors - 1) * lanes);
      store(
          hn::Add(hn::ConcatEven(Floats(), second, first), hn::ConcatOdd(Floats(), second, first)),
          values + i / 2 * lanes);
    }
  }
}

/// Sums a row lane by lane, in chains of at most 16 additions.
HWY_INLINE void sum_row(const float* row, Index length, Vector pivot, Vector& sum,
                        Vector& squares) {
  const Index lanes = float_lanes();
  const auto deviation = [&](Index at) HWY_ATTR { return hn::Sub(load(row + at), pivot); };
  Index at = 0;
  while (at + 4 * lanes <= length) {
    const Index end = std::min(at + 64 * lanes, length);
    Vector sum0 = deviation(at);
    Vector sum1 = deviation(at + lanes);
    Vector sum2 = deviation(at + 2 * lanes);
    Vector sum3 = deviation(at + 3 * lanes);
    Vector squares0 = hn::Mul(sum0, sum0);
    Vector squares1 = hn::Mul(sum1, sum1);
    Vector squares2 = hn::Mul(sum2, sum2);
    Vector squares3 = hn::Mul(sum3, sum3);
    for (at += 4 * lanes; at + 4 * lanes <= end; at += 4 * lanes) {
      accumulate(deviation(at), sum0, squares0);
      accumulate(deviation(at + lanes), sum1, squares1);
      accumulate(deviation(at + 2 * lanes), sum2, squares2);
      accumulate(deviation(at + 3 * lanes), sum3, squares3);
    }
    sum = hn::Add(sum, hn::Add(hn::Add(sum0, sum1), hn::Add(sum2, sum3)));
    squares = hn::Add(squares, hn::Add(hn::Add(squares0, squares1), hn::Add(squares2, squares3)));
  }
  for (; at + lanes <= length; at += lanes) accumulate(deviation(at), sum, squares);
  if (at < length) {
    const Vector rest = hn::LoadNOr(pivot, Floats(), row + at, length - at);
    accumulate(hn::Sub(rest, pivot), sum, squares);
  }
}

void of_rows(const Matrix& values, MomentsRule rule, Index seen, Moments moments) {
  constexpr Index most_rows = 64;
  alignas(64) float pivots[most_rows];
  alignas(64) float deviations[most_rows * hn::MaxLanes(Floats())];
  alignas(64) float squares[most_rows * hn::MaxLanes(Floats())];
  const Index piece = 1024 * float_lanes();
  for (Index first = 0; first < values.rows; first += most_rows) {
    for (Index column = 0; column < values.columns; column += piece) {
      const Index count = std::min(most_rows, values.rows - first);
      const Index length = std::min(piece, values.columns - column);
      const Index stride = values.stride;
      const float* const data = values.data + first * stride + column;
      for (Index i = 0; i < count; ++i) {
        const float* const row = data + i * stride;
        const float pivot = rule.centered ? pivot_of(row, length) : 0;
        pivots[i] = pivot;
        Vector row_sum = hn::Zero(Floats());
        Vector row_squares = row_sum;
        sum_row(row, length, hn::Set(Floats(), pivot), row_sum, row_squares);
        store(row_sum, deviations + i * float_lanes());
        store(row_squares, squares + i * float_lanes());
      }
      add_lanes(deviations, count);
      add_lanes(squares, count);
      absorb({data, count, stride, length, 1}, {pivots, deviations, squares}, rule, seen + column,
             moments.from(first));
    }
  }
}

/// Adds `Rows` rows to the sums of their columns, which are padded to whole vectors.
template <int Rows>
HWY_INLINE void sum_rows(const float* data, Index stride, Index columns, const float* pivots,
                         float* deviations, float* squares) {
  for_each_vector(columns, [&](Index at, auto count) HWY_ATTR {
    const Vector pivot = load(pivots + at);
    const float* from = data + at;
    Vector sum = hn::Sub(load_and_advance(from, stride, count), pivot);
    Vector square = hn::Mul(sum, sum);
    unrolled<Rows - 1>([&](int /*row*/) HWY_ATTR {
      accumulate(hn::Sub(load_and_advance(from, stride, count), pivot), sum, square);
    });
    store(hn::Add(sum, load(deviations + at)), deviations + at);
    store(hn::Add(square, load(squares + at)), squares + at);
  });
}

void of_columns(const Matrix& values, MomentsRule rule, Index seen, Moments moments) {
  constexpr int rows_at_once = 8;
  constexpr Index piece = Index{24} * rows_at_once;
  alignas(64) float pivots[most_lines];
  alignas(64) float deviations[most_lines];
  alignas(64) float squares[most_lines];
  const Index stride = values.stride;
  for (Index row = 0; row < values.rows; row += piece) {
    for (Index first = 0; first < values.columns; first += most_lines) {
      const Index columns = std::min(most_lines, values.columns - first);
      const Index length = std::min(piece, values.rows - row);
      const float* const data = values.data + row * stride + first;
      for_each_vector(columns, [&](Index at, auto count) HWY_ATTR {
        const auto in_row = [&](Index i) HWY_ATTR { return load(data + i * stride + at, count); };
        const Vector four = hn::Add(hn::Add(in_row(0), in_row(length / 3)),
                                    hn::Add(in_row(2 * length / 3), in_row(length - 1)));
        const Vector zero = hn::Zero(Floats());
        store(rule.centered ? math::mul(four, 0.25F) : zero, pivots + at);
        store(zero, deviations + at);
        store(zero, squares + at);
      });
      Index i = 0;
      for (; i + rows_at_once <= length; i += rows_at_once)
        sum_rows<rows_at_once>(data + i * stride, stride, columns, pivots, deviations, squares);
      for (; i < length; ++i)
        sum_rows<1>(data + i * stride, stride, columns, pivots, deviations, squares);
      absorb({data, columns, 1, length, stride}, {pivots, deviations, squares}, rule, seen + row,
             moments.from(first));
    }
  }
}

MomentsKernels all_moments_kernels() { return {of_rows, of_columns, merge}; }

}  // namespace
}  // namespace ranvier::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::kernels {

MomentsKernels moments_kernels(Isa isa) { return RANVIER_CHOOSE(isa, all_moments_kernels)(); }

}  // namespace ranvier::kernels
#endif
