#include "kernels/line_gradient.h"

#include <algorithm>

#include "kernels/fetch.h"

// A line's terms are vectors in a struct, which SVE does not allow.
#define RANVIER_SKIPPED_TARGETS HWY_SVE
#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/line_gradient.cc"
#include <hwy/foreach_target.h>

#include "kernels/doubles-inl.h"
#include "kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ranvier::kernels::HWY_NAMESPACE {
namespace {

/// The vectors that are loaded together, before any is stored: after a store, a load that is a
/// multiple of 4 KiB away would wait. SSE2 goes without, for the sake of code size.
constexpr int together = HWY_TARGET == HWY_SSE2 ? 1 : 4;

/// Rows that share one load of their columns' terms.
constexpr Index row_block = 8;

/// `Size` vectors at the same place in each of a tile's matrices, down a column or along a row.
template <class T, int Size, bool Descends, class Count>
struct Vectors {
  static constexpr int size = Size;

  const GradientTile& tile;
  Index row;
  Index column;
  Count count;

  HWY_INLINE void read(const Strided<const void>& matrix, Vector (&vectors)[Size]) const {
    const T* from = start(static_cast<const T*>(matrix.data), matrix.stride);
    unrolled<Size>([&](int i) HWY_ATTR { vectors[i] = load(next(from, i, matrix.stride), count); });
  }

  /// `Exact` values need no rounding.
  template <bool Exact>
  HWY_INLINE void write(const Vector (&vectors)[Size]) const {
    T* to = start(static_cast<T*>(tile.result.data), tile.result.stride);
    unrolled<Size>([&](int i) HWY_ATTR {
      if constexpr (Exact && std::is_same_v<T, BFloat16>) {
        store_truncated(vectors[i], next(to, i, tile.result.stride), count);
      } else {
        store(vectors[i], next(to, i, tile.result.stride), count);
      }
    });
  }

  /// The first vector's place. The CPU sees no stream in the order of a block's columns, so this
  /// also fetches a later block, in the order of memory. That needs rows without gaps.
  HWY_INLINE auto* start(auto* data, Index stride) const {
    constexpr Index cache_line = 64 / sizeof(T);
    advance(data, row * stride + column);
    if (Size == 1 || (Descends && stride != tile.columns)) return data;
    Index later = 32 * cache_line;
    advance(later, Descends ? row_block * stride + (Size - 1) * column : 0);
    unrolled<Size>([&](int i) HWY_ATTR {
      if (i * cache_line < Size * float_lanes()) fetch<Cache::first>(data, later + i * cache_line);
    });
    return data;
  }

  static HWY_INLINE auto* next(auto*& place, int i, Index stride) {
    if constexpr (!Descends) return place + i * float_lanes();
    if (i > 0) advance(place, stride);
    return place;
  }
};

// The next two loops hide their indices behind `advance`. Otherwise the compiler keeps every
// address as a variable of its own, and spills them.

/// Calls `body(vectors)` for a block of rows of one vector of columns.
template <class T>
HWY_INLINE void descend(const GradientTile& tile, Index row, Index column, const auto& body) {
  const Index end = std::min(row + row_block, tile.rows);
  advance(row, 0);
  advance(column, 0);
  const Index count = std::min(float_lanes(), tile.columns - column);
  if constexpr (HWY_TARGET == HWY_AVX3) {  // Its masks are free.
    for (; row + together <= end; advance(row, together))
      body(Vectors<T, together, true, Index>{tile, row, column, count});
  } else if constexpr (together > 1) {
    for (; count == float_lanes() && row + together <= end; advance(row, together))
      body(Vectors<T, together, true, Whole>{tile, row, column, {}});
  }
  for (; row < end; advance(row, 1)) body(Vectors<T, 1, true, Index>{tile, row, column, count});
}

/// The same for some columns of one row.
template <class T>
HWY_INLINE void traverse(const GradientTile& tile, Index row, Index column, Index columns,
                         const auto& body) {
  const Index end = std::min(column + columns, tile.columns);
  const Index lanes = float_lanes();
  advance(row, 0);
  if constexpr (together > 1) {
    for (; column + together * lanes <= end; advance(column, together * lanes))
      body(Vectors<T, together, false, Whole>{tile, row, column, {}});
  }
  for (; column < end; advance(column, lanes))
    body(Vectors<T, 1, false, Index>{tile, row, column, std::min(lanes, end - column)});
}

using Term = GradientTerms::Term;

// Each of the next two classes holds the terms of the lines that a vector lies on. They choose
// among their rules as they run, once for several vectors, which halves the code.

/// The rules of norms.
template <class T>
class NormRules {
 public:
  using Type = T;
  static constexpr bool has_second_sum = true;

  HWY_INLINE NormRules(const GradientTile& /*tile*/, bool summing, const auto& get)
      : centre_(get(Term::centre)), scale_(get(Term::scale)), shift_(get(Term::shift)) {
    if (summing) return;
    unit_ = get(Term::unit);
    weight_ = get(Term::weight);
    slope_ = get(Term::slope);
    offset_ = get(Term::offset);
  }

  template <class At>
  HWY_INLINE void sum(const At& at, Vector& first, Vector& second) const {
    Vector d[At::size];
    Vector g[At::size];
    read(at, d, g);
    unrolled<At::size>([&](int i) HWY_ATTR {
      first = hn::Add(first, g[i]);
      second = hn::Add(second, hn::Mul(g[i], d[i]));
    });
    if (at.tile.result.data != nullptr) at.template write<true>(g);
  }

  template <class At>
  HWY_INLINE void apply(const At& at) const {
    const auto each = [](const auto& body) HWY_ATTR { unrolled<At::size>(body); };
    Vector d[At::size];
    Vector g[At::size];
    read(at, d, g);
    if (HWY_UNLIKELY(at.tile.rule == LineRule::fixed_norm)) {
      each([&](int i) HWY_ATTR { d[i] = math::real(0); });
    } else {
      each([&](int i) HWY_ATTR { d[i] = hn::MulAdd(d[i], slope_, offset_); });
    }
    each([&](int i) HWY_ATTR { g[i] = hn::Mul(hn::MulAdd(g[i], weight_, d[i]), unit_); });
    at.template write<false>(g);
  }

 private:
  template <int Size>
  HWY_INLINE void read(const auto& at, Vector (&d)[Size], Vector (&g)[Size]) const {
    const auto each = [](const auto& body) HWY_ATTR { unrolled<Size>(body); };
    const GradientTile& tile = at.tile;
    at.read(tile.values, d);
    each([&](int i) HWY_ATTR { d[i] = math::mul_add(d[i], 0.5F, centre_); });
    Vector y[Size];
    if (tile.gate.data != nullptr) {
      at.read(tile.gate, y);
    } else {
      each([&](int i) HWY_ATTR { y[i] = hn::MulAdd(d[i], scale_, shift_); });
    }
    at.read(tile.gradient, g);
    each([&](int i) HWY_ATTR {
      g[i] = hn::IfThenZeroElse(hn::Or(hn::Le(y[i], math::real(tile.bounds.lower)),
                                       hn::Ge(y[i], math::real(tile.bounds.upper))),
                                g[i]);
    });
  }

  Vector centre_, scale_, shift_;
  Vector unit_{}, weight_{}, slope_{}, offset_{};
};

/// The rules that have one sum and one term.
class SimpleRules {
 public:
  using Type = float;
  static constexpr bool has_second_sum = false;

  HWY_INLINE SimpleRules(const GradientTile& tile, bool summing, const auto& get) {
    if (!summing) term_ = get(tile.rule == LineRule::prelu ? Term::weight : Term::offset);
  }

  template <class At>
  HWY_INLINE void sum(const At& at, Vector& first, Vector& /*second*/) const {
    const auto each = [](const auto& body) HWY_ATTR { unrolled<At::size>(body); };
    Vector x[At::size];
    Vector g[At::size];
    at.read(at.tile.values, x);
    at.read(at.tile.gradient, g);
    if (at.tile.rule != LineRule::log_softmax)
      each([&](int i) HWY_ATTR { g[i] = hn::Mul(g[i], x[i]); });
    if (at.tile.rule == LineRule::prelu)
      each([&](int i) HWY_ATTR { g[i] = hn::IfThenZeroElse(math::less(0, x[i]), g[i]); });
    each([&](int i) HWY_ATTR { first = hn::Add(first, g[i]); });
  }

  template <class At>
  HWY_INLINE void apply(const At& at) const {
    const auto each = [](const auto& body) HWY_ATTR { unrolled<At::size>(body); };
    Vector x[At::size];
    Vector g[At::size];
    at.read(at.tile.values, x);
    at.read(at.tile.gradient, g);
    if (at.tile.rule == LineRule::softmax) {
      each([&](int i) HWY_ATTR { g[i] = hn::Mul(x[i], hn::Sub(g[i], term_)); });
    } else if (at.tile.rule == LineRule::log_softmax) {
      each([&](int i) HWY_ATTR { g[i] = hn::NegMulAdd(math::exp(x[i]), term_, g[i]); });
    } else {
      each([&](int i)
               HWY_ATTR { g[i] = math::select(math::less(0, x[i]), g[i], hn::Mul(g[i], term_)); });
    }
    at.template write<false>(g);
  }

 private:
  Vector term_{};
};

// Vector stores may alias anything but a local copy, so each kernel makes one of its tile.

template <class Rules, class T = Rules::Type>
HWY_FLATTEN void sum_along_rows(const GradientTile& given, GradientTerms terms, LineSums sums) {
  const GradientTile tile = given;
  const Index chain = 64 * float_lanes();
  for (Index row = 0; row < tile.rows; ++row) {
    const Rules line(tile, true, [&](Term term) HWY_ATTR { return math::real(terms[term][row]); });
    for (Index start = 0; start < tile.columns; start += chain) {
      Vector first = math::real(0);
      Vector second = first;
      traverse<T>(tile, row, start, chain,
                  [&](const auto& at) HWY_ATTR { line.sum(at, first, second); });
      sums.first[row] += hn::ReduceSum(Floats(), first);
      if (Rules::has_second_sum) sums.second[row] += hn::ReduceSum(Floats(), second);
    }
  }
}

template <class Rules, class T = Rules::Type>
HWY_FLATTEN void apply_along_rows(const GradientTile& given, GradientTerms terms) {
  const GradientTile tile = given;
  for (Index row = 0; row < tile.rows; ++row) {
    const Rules line(tile, false, [&](Term term) HWY_ATTR { return math::real(terms[term][row]); });
    traverse<T>(tile, row, 0, tile.columns, [&](const auto& at) HWY_ATTR { line.apply(at); });
  }
}

template <class T>
HWY_NOINLINE void add_to(const T* more, Index count, double* totals) {
  doubles::for_each(count, [&](Index at, auto some) HWY_ATTR {
    doubles::store(hn::Add(doubles::load(totals + at, some), doubles::load(more + at, some)),
                   totals + at, some);
  });
}

template <class Rules, class T = Rules::Type>
HWY_FLATTEN void sum_along_columns(const GradientTile& given, GradientTerms terms, LineSums sums) {
  constexpr Index chain = 128;
  constexpr Index most_columns = 1024;
  alignas(64) float firsts[most_columns];
  alignas(64) float seconds[most_columns];
  const GradientTile tile = given;
  for (Index left = 0; left < tile.columns; left += most_columns) {
    const Index width = std::min(most_columns, tile.columns - left);
    for (Index row = 0; row < tile.rows; row += row_block) {
      const bool fresh = row % chain == 0;
      for (Index column = 0; column < width; column += float_lanes()) {
        const Rules lines(tile, true, [&](Term term) HWY_ATTR {
          return load(terms[term] + left + column, std::min(float_lanes(), width - column));
        });
        Vector first = math::real(0);
        Vector second = first;
        descend<T>(tile, row, left + column,
                   [&](const auto& at) HWY_ATTR { lines.sum(at, first, second); });
        store(fresh ? first : hn::Add(first, load(firsts + column)), firsts + column);
        if (Rules::has_second_sum)
          store(fresh ? second : hn::Add(second, load(seconds + column)), seconds + column);
      }
      if (const Index next = row + row_block; next % chain != 0 && next < tile.rows) continue;
      add_to(firsts, width, sums.first + left);
      if (Rules::has_second_sum) add_to(seconds, width, sums.second + left);
    }
  }
}

template <class Rules, class T = Rules::Type>
HWY_FLATTEN void apply_along_columns(const GradientTile& given, GradientTerms terms) {
  const GradientTile tile = given;
  for (Index row = 0; row < tile.rows; row += row_block) {
    for (Index column = 0; column < tile.columns; column += float_lanes()) {
      const Rules lines(tile, false, [&](Term term) HWY_ATTR {
        return load(terms[term] + column, std::min(float_lanes(), tile.columns - column));
      });
      descend<T>(tile, row, column, [&](const auto& at) HWY_ATTR { lines.apply(at); });
    }
  }
}

template <class Rules>
LineGradientKernels kernels_of(bool lines_are_rows) {
  if (lines_are_rows) return {sum_along_rows<Rules>, apply_along_rows<Rules>, add_to<double>};
  return {sum_along_columns<Rules>, apply_along_columns<Rules>, add_to<double>};
}

LineGradientKernels choose_line_gradient(LineRule rule, DataType type, bool lines_are_rows) {
  if (rule > LineRule::fixed_norm) return kernels_of<SimpleRules>(lines_are_rows);
  if (type == DataType::bfloat16) return kernels_of<NormRules<BFloat16>>(lines_are_rows);
  return kernels_of<NormRules<float>>(lines_are_rows);
}

}  // namespace
}  // namespace ranvier::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::kernels {

LineGradientKernels line_gradient_kernels(Isa isa, LineRule rule, DataType type,
                                          bool lines_are_rows) {
  return RANVIER_CHOOSE(isa, choose_line_gradient)(rule, type, lines_are_rows);
}

}  // namespace ranvier::kernels
#endif
