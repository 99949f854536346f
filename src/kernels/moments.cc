#include "kernels/moments.h"

#include <limits>

#include "core/function_ref.h"
#include "kernels/fetch_rows.h"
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
template <class T>
struct LinesOf {
  const T* data;
  Index count;
  Index stride;
  Index length;
  Index step;
};
using Lines = LinesOf<float>;

/// For each line: its pivot, the sum of the deviations from that, and the sum of their squares.
struct Sums {
  float* pivots;
  float* deviations;
  float* squares;
};

constexpr Index most_lines = 1024;

void merge(Index lines, Index count, Moments others, Index seen, Moments moments) {
  const double share = static_cast<double>(count) / static_cast<double>(seen + count);
  doubles::for_each(lines, [&](Index at, auto some) HWY_ATTR {
    const auto mean = doubles::load(moments.mean + at, some);
    const auto other = doubles::load(others.mean + at, some);
    const auto gap = hn::Sub(other, mean);
    const auto within = hn::Add(doubles::load(moments.squares + at, some),
                                doubles::load(others.squares + at, some));
    const auto weight = doubles::set(share * static_cast<double>(seen));
    // An infinite mean stays so, though its gap would cancel it.
    const auto step = hn::IfThenElse(hn::IsInf(mean), other, gap);
    doubles::store(hn::MulAdd(step, doubles::set(share), mean), moments.mean + at, some);
    doubles::store(hn::MulAdd(hn::Mul(gap, gap), weight, within), moments.squares + at, some);
  });
}

template <class T>
HWY_NOINLINE void redo_in_float64(const LinesOf<T>& lines, Index line, bool centered,
                                  Moments moments) {
  const T* const values = lines.data + line * lines.stride;
  double sum = 0;
  for (Index i = 0; centered && i < lines.length; ++i) sum += to_float(values[i * lines.step]);
  const double mean = sum / static_cast<double>(lines.length);
  double squares = 0;
  for (Index i = 0; i < lines.length; ++i) {
    const double deviation = to_float(values[i * lines.step]) - mean;
    squares += deviation * deviation;
  }
  moments.mean[line] = mean;
  moments.squares[line] = squares;
}

/// Turns sums into moments, and says whether all are accurate. A line that is not gets its mean as
/// a better pivot, or on the `last` attempt is done in float64.
template <class T>
bool settle(const LinesOf<T>& lines, Sums sums, MomentsRule rule, bool last, Moments moments) {
  const auto length = static_cast<double>(lines.length);
  const auto reciprocal = doubles::set(rule.centered ? 1 / length : 0);
  const auto least = doubles::set(rule.least_squares(lines.length));
  const auto most = doubles::set(std::numeric_limits<float>::max());
  bool accurate = true;
  doubles::for_each(lines.count, [&](Index at, auto some) HWY_ATTR {
    const auto pivots = doubles::load(sums.pivots + at, some);
    const auto deviations = doubles::load(sums.deviations + at, some);
    const auto about_pivot = doubles::load(sums.squares + at, some);
    const auto shift = hn::Mul(deviations, reciprocal);
    const auto mean = hn::Add(pivots, shift);
    const auto squares = hn::NegMulAdd(deviations, shift, about_pivot);
    doubles::store(mean, moments.mean + at, some);
    doubles::store(squares, moments.squares + at, some);
    const auto in_range = hn::And(hn::Ge(about_pivot, least), hn::Le(about_pivot, most));
    const auto near =
        hn::Le(about_pivot, hn::Mul(squares, doubles::set(MomentsRule::most_cancellation)));
    for_each_false(doubles::Tag(), hn::And(in_range, near), some, [&](Index lane) HWY_ATTR {
      if (last) {
        redo_in_float64(lines, at + lane, rule.centered, moments);
      } else {
        sums.pivots[at + lane] = static_cast<float>(moments.mean[at + lane]);
        accurate = false;
      }
    });
  });
  return accurate;
}

/// Extends `moments` with `lines`. `sum_about_pivots` fills in the rest of `sums`.
template <class T>
void absorb(const LinesOf<T>& lines, Sums sums, MomentsRule rule, Index seen, Moments moments,
            FunctionRef<void()> sum_about_pivots) {
  alignas(64) double new_mean[most_lines];
  alignas(64) double new_squares[most_lines];
  const Moments fresh = seen == 0 ? moments : Moments{new_mean, new_squares};
  // The third pivot of a constant line is exact.
  for (int attempts = rule.centered ? 3 : 1; attempts > 0; --attempts) {
    sum_about_pivots();
    if (settle(lines, sums, rule, attempts == 1, fresh)) break;
  }
  if (seen > 0) merge(lines.count, lines.length, fresh, seen, moments);
}

HWY_INLINE void accumulate(Vector deviation, Vector& sum, Vector& squares) {
  sum = hn::Add(sum, deviation);
  squares = hn::MulAdd(deviation, deviation, squares);
}

/// The sums of neighbouring lanes of `first`, then those of `second`.
HWY_INLINE Vector add_pairs(Vector first, Vector second) {
  return hn::Add(hn::ConcatEven(Floats(), second, first), hn::ConcatOdd(Floats(), second, first));
}

/// Replaces each of `count` runs of `width` partial sums with its total, in both lists.
void add_runs(Sums sums, Index count, Index width) {
  const Index lanes = float_lanes();
  for (; width > 1; width /= 2) {
    const Index size = count * width;
    for (Index at = 0; at < size; at += 2 * lanes) {
      const Index next = at + lanes < size ? at + lanes : at;
      store(add_pairs(load(sums.deviations + at), load(sums.deviations + next)),
            sums.deviations + at / 2);
      store(add_pairs(load(sums.squares + at), load(sums.squares + next)), sums.squares + at / 2);
    }
  }
}

/// Short rows go four at a time, and share a vector of partial sums.
template <bool IsOneVector>
HWY_FLATTEN void sum_short_rows(const Lines rows, const Sums sums) {
  const Index lanes = float_lanes();
  const Index whole = IsOneVector ? 0 : (rows.length - 1) / lanes * lanes;
  const auto rest = static_cast<std::size_t>(rows.length - whole);
  for (Index first = 0; first < rows.count; first += 4) {
    const auto sum_row = [&](Index i, Vector& squares) HWY_ATTR {
      i = std::min(first + i, rows.count - 1);
      const float* const row = rows.data + i * rows.stride;
      const Vector pivot = hn::Set(Floats(), sums.pivots[i]);
      const bool is_whole = HWY_TARGET != HWY_AVX3 && rest == hn::Lanes(Floats());
      Vector sum = hn::Sub(
          is_whole ? load(row + whole) : hn::LoadNOr(pivot, Floats(), row + whole, rest), pivot);
      squares = hn::Mul(sum, sum);
      for (Index at = 0; at < whole; at += lanes)
        accumulate(hn::Sub(load(row + at), pivot), sum, squares);
      return sum;
    };
    const auto sum_pair = [&](Index i, Vector& squares) HWY_ATTR {
      Vector other_squares;
      const Vector sum = add_pairs(sum_row(i, squares), sum_row(i + 1, other_squares));
      squares = add_pairs(squares, other_squares);
      return sum;
    };
    Vector squares;
    Vector other_squares;
    const Vector sum = add_pairs(sum_pair(0, squares), sum_pair(2, other_squares));
    store(sum, sums.deviations + first / 4 * lanes);
    store(add_pairs(squares, other_squares), sums.squares + first / 4 * lanes);
  }
  add_runs(sums, rows.count, lanes / 4);
}

/// Sums a row lane by lane, in chains of at most 16 additions.
HWY_INLINE void sum_long_row(const float* row, Index length, Vector pivot, Vector& sum,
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

void sum_long_rows(const Lines rows, const Sums sums) {
  for (Index i = 0; i < rows.count; ++i) {
    Vector sum = hn::Zero(Floats());
    Vector squares = sum;
    sum_long_row(rows.data + i * rows.stride, rows.length, hn::Set(Floats(), sums.pivots[i]), sum,
                 squares);
    store(sum, sums.deviations + i * float_lanes());
    store(squares, sums.squares + i * float_lanes());
  }
  add_runs(sums, rows.count, float_lanes());
}

/// The first pivot of a row is zero.
void of_rows(const Matrix& values, MomentsRule rule, Index seen, Moments moments) {
  constexpr Index most_rows = 64;
  alignas(64) float pivots[most_rows];
  alignas(64) float deviations[most_rows * hn::MaxLanes(Floats())];
  alignas(64) float squares[most_rows * hn::MaxLanes(Floats())];
  const Sums sums{pivots, deviations, squares};
  const Index piece = 1024 * float_lanes();
  // Rows that may be summed again should still be in cache then.
  const Index at_once = values.columns <= 128 ? most_rows : values.columns <= 1024 ? 8 : 1;
  for (Index first = 0; first < values.rows; first += at_once) {
    for (Index column = 0; column < values.columns; column += piece) {
      const Lines rows{values.data + first * values.stride + column,
                       std::min(at_once, values.rows - first), values.stride,
                       std::min(piece, values.columns - column), 1};
      const auto sum = rows.length <= float_lanes()       ? sum_short_rows<true>
                       : rows.length <= 8 * float_lanes() ? sum_short_rows<false>
                                                          : sum_long_rows;
      unrolled<most_rows / 4>([&](int i) HWY_ATTR {
        if (i * float_lanes() < most_rows) store(hn::Zero(Floats()), pivots + i * float_lanes());
      });
      absorb(rows, sums, rule, seen + column, moments.from(first), [&] { sum(rows, sums); });
    }
  }
}

/// Adds `Rows` rows to the sums of their columns, which are padded to whole vectors.
template <int Rows, class T>
HWY_INLINE void add_rows(const LinesOf<T>& columns, Index first, Sums sums) {
  for_each_vector(columns.count, [&](Index at, auto count) HWY_ATTR {
    const Vector pivot = load(sums.pivots + at);
    const T* from = columns.data + first * columns.step + at;
    if (Rows > 1 && columns.step == columns.count)
      fetch_later_rows<Rows>(columns.data, columns.step, first, at, float_lanes());
    Vector sum = hn::Sub(load_and_advance(from, columns.step, count), pivot);
    Vector squares = hn::Mul(sum, sum);
    unrolled<Rows - 1>([&](int /*row*/) HWY_ATTR {
      accumulate(hn::Sub(load_and_advance(from, columns.step, count), pivot), sum, squares);
    });
    store(first == 0 ? sum : hn::Add(sum, load(sums.deviations + at)), sums.deviations + at);
    store(first == 0 ? squares : hn::Add(squares, load(sums.squares + at)), sums.squares + at);
  });
}

template <class T>
HWY_FLATTEN void sum_columns(const LinesOf<T> columns, const Sums sums) {
  Index row = 0;
  for (; row + 8 <= columns.length; row += 8) add_rows<8>(columns, row, sums);
  for (; row < columns.length; ++row) add_rows<1>(columns, row, sums);
}

/// Among many columns some mean is usually far from zero. So their first pivots are the means of
/// their first rows.
template <class T>
void of_columns(const MatrixOf<T>& values, MomentsRule rule, Index seen, Moments moments) {
  constexpr Index piece = 192;
  alignas(64) float pivots[most_lines];
  alignas(64) float deviations[most_lines];
  alignas(64) float squares[most_lines];
  const Sums sums{pivots, deviations, squares};
  for (Index row = 0; row < values.rows; row += piece) {
    for (Index first = 0; first < values.columns; first += most_lines) {
      const LinesOf<T> columns{values.data + row * values.stride + first,
                               std::min(most_lines, values.columns - first), 1,
                               std::min(piece, values.rows - row), values.stride};
      for_each_vector(columns.count, [&](Index at, auto count) HWY_ATTR {
        const auto in_row = [&](Index i) HWY_ATTR {
          return load(columns.data + std::min(i, columns.length - 1) * columns.step + at, count);
        };
        const Vector four = hn::Add(hn::Add(in_row(0), in_row(2)), hn::Add(in_row(5), in_row(7)));
        store(rule.centered ? math::mul(four, 0.25F) : hn::Zero(Floats()), pivots + at);
      });
      absorb(columns, sums, rule, seen + row, moments.from(first),
             [&] { sum_columns(columns, sums); });
    }
  }
}

MomentsKernels all_moments_kernels() {
  return {of_rows, of_columns<float>, of_columns<BFloat16>, merge};
}

}  // namespace
}  // namespace ranvier::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::kernels {

MomentsKernels moments_kernels(Isa isa) { return RANVIER_CHOOSE(isa, all_moments_kernels)(); }

}  // namespace ranvier::kernels
#endif
