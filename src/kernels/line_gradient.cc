#include "kernels/line_gradient.h"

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

/// Rows that share one load of their columns' terms.
constexpr Index row_block = 8;

/// The same place in each of a tile's matrices. A gate that is left out stands on the values.
template <class T>
class Cursor {
 public:
  HWY_INLINE Cursor(const GradientTile& tile, Index row)
      : tile_(tile),
        gate_stride_(has_gate() ? tile.gate.stride : tile.values.stride),
        result_stride_(tile.result.stride),
        gradient_(static_cast<const T*>(tile.gradient.data) + row * tile.gradient.stride),
        values_(static_cast<const T*>(tile.values.data) + row * tile.values.stride),
        gate_(has_gate() ? static_cast<const T*>(tile.gate.data) + row * gate_stride_ : values_),
        result_(row * result_stride_) {}

  HWY_INLINE Cursor at(Index column) const {
    Cursor moved = *this;
    moved.gradient_ += column;
    moved.values_ += column;
    moved.gate_ += column;
    moved.result_ += column;
    return moved;
  }

  HWY_INLINE bool has_gate() const { return tile_.gate.data != nullptr; }
  HWY_INLINE bool has_result() const { return tile_.result.data != nullptr; }
  HWY_INLINE Vector gradient(auto count) const { return load(fetching(gradient_), count); }
  HWY_INLINE Vector values(auto count) const { return load(fetching(values_), count); }
  HWY_INLINE Vector gate(auto count) const { return load(fetching(gate_), count); }
  HWY_INLINE T* result() const { return fetching(static_cast<T*>(tile_.result.data) + result_); }

  /// Calls `body(cursor)` down a column of a block. The CPU sees no stream in that order, so
  /// meanwhile a later block is fetched: in the order of memory, if the rows have no gaps.
  HWY_INLINE void descend(Index column, Index rows, const auto& body) const {
    const Index stride = tile_.values.stride;
    const bool dense = stride == tile_.columns;
    const Index step = dense ? float_lanes() - stride : 0;
    Cursor place = at(column);
    place.ahead_ += row_block * stride + (dense ? column * (row_block - 1) : 0);
    while (true) {
      body(place);
      if (--rows == 0) return;
      advance(place.gradient_, tile_.gradient.stride);
      advance(place.values_, stride);
      advance(place.gate_, gate_stride_);
      advance(place.result_, result_stride_);
      advance(place.ahead_, step);
    }
  }

 private:
  HWY_INLINE auto* fetching(auto* place) const {
    fetch<Cache::first>(place, ahead_);
    return place;
  }

  const GradientTile& tile_;
  Index gate_stride_;
  Index result_stride_;
  const T* gradient_;
  const T* values_;
  const T* gate_;
  Index result_;
  Index ahead_ = 2048 / sizeof(T);
};

using Term = GradientTerms::Term;

// Each of the next two classes holds the terms of the lines that a vector lies on. They choose
// among their rules as they run, which costs little beside the traffic and halves the code.

/// The rules of norms.
template <class T>
class NormRules {
 public:
  using Type = T;
  static constexpr bool has_second_sum = true;

  HWY_INLINE NormRules(const GradientTile& tile, bool summing, const auto& get)
      : fixed_(tile.rule == LineRule::fixed_norm),
        lower_(math::real(tile.bounds.lower)),
        upper_(math::real(tile.bounds.upper)),
        centre_(get(Term::centre)),
        scale_(get(Term::scale)),
        shift_(get(Term::shift)) {
    if (summing) return;
    unit_ = get(Term::unit);
    weight_ = get(Term::weight);
    slope_ = get(Term::slope);
    offset_ = get(Term::offset);
  }

  HWY_INLINE void sum(const Cursor<T>& at, auto count, Vector& first, Vector& second) const {
    const Vector d = math::mul_add(at.values(count), 0.5F, centre_);
    const Vector g = gated(d, at, count);
    first = hn::Add(first, g);
    second = hn::MulAdd(g, d, second);
    if (!at.has_result()) return;
    if constexpr (std::is_same_v<T, BFloat16>) {
      store_truncated(g, at.result(), count);
    } else {
      store(g, at.result(), count);
    }
  }

  HWY_INLINE Vector apply(const Cursor<T>& at, auto count) const {
    const Vector d = math::mul_add(at.values(count), 0.5F, centre_);
    const Vector through_statistics = fixed_ ? math::real(0) : hn::MulAdd(d, slope_, offset_);
    return hn::Mul(hn::MulAdd(gated(d, at, count), weight_, through_statistics), unit_);
  }

 private:
  HWY_INLINE Vector gated(Vector d, const Cursor<T>& at, auto count) const {
    const Vector y = at.has_gate() ? at.gate(count) : hn::MulAdd(d, scale_, shift_);
    return hn::IfThenZeroElse(hn::Or(hn::Le(y, lower_), hn::Ge(y, upper_)), at.gradient(count));
  }

  bool fixed_;
  Vector lower_, upper_, centre_, scale_, shift_;
  Vector unit_{}, weight_{}, slope_{}, offset_{};
};

/// The rules that have one sum and one term.
class SimpleRules {
 public:
  using Type = float;
  static constexpr bool has_second_sum = false;

  HWY_INLINE SimpleRules(const GradientTile& tile, bool summing, const auto& get)
      : rule_(tile.rule) {
    if (!summing) term_ = get(rule_ == LineRule::prelu ? Term::weight : Term::offset);
  }

  HWY_INLINE void sum(const Cursor<float>& at, auto count, Vector& first,
                      Vector& /*second*/) const {
    const Vector x = at.values(count);
    Vector term = at.gradient(count);
    if (rule_ != LineRule::log_softmax) term = hn::Mul(term, x);
    if (rule_ == LineRule::prelu) term = hn::IfThenZeroElse(math::less(0, x), term);
    first = hn::Add(first, term);
  }

  HWY_INLINE Vector apply(const Cursor<float>& at, auto count) const {
    const Vector x = at.values(count);
    const Vector g = at.gradient(count);
    if (rule_ == LineRule::softmax) return hn::Mul(x, hn::Sub(g, term_));
    if (rule_ == LineRule::log_softmax) return hn::NegMulAdd(math::exp(x), term_, g);
    return math::select(math::less(0, x), g, hn::Mul(g, term_));
  }

 private:
  LineRule rule_;
  Vector term_{};
};

// Vector stores may alias anything but a local copy, so each kernel makes one of its tile.

template <class Rules>
HWY_FLATTEN void sum_along_rows(const GradientTile& given, GradientTerms terms, LineSums sums) {
  const GradientTile tile = given;
  const Index chain = 64 * float_lanes();
  for (Index row = 0; row < tile.rows; ++row) {
    const Rules line(tile, true, [&](Term term) HWY_ATTR { return math::real(terms[term][row]); });
    const Cursor<typename Rules::Type> cursor(tile, row);
    for (Index start = 0; start < tile.columns; start += chain) {
      Vector first = math::real(0);
      Vector second = first;
      for_each_vector(std::min(chain, tile.columns - start), [&](Index at, auto count) HWY_ATTR {
        line.sum(cursor.at(start + at), count, first, second);
      });
      sums.first[row] += hn::ReduceSum(Floats(), first);
      if (Rules::has_second_sum) sums.second[row] += hn::ReduceSum(Floats(), second);
    }
  }
}

template <class Rules>
HWY_FLATTEN void apply_along_rows(const GradientTile& given, GradientTerms terms) {
  const GradientTile tile = given;
  for (Index row = 0; row < tile.rows; ++row) {
    const Rules line(tile, false, [&](Term term) HWY_ATTR { return math::real(terms[term][row]); });
    const Cursor<typename Rules::Type> cursor(tile, row);
    for_each_vector(tile.columns, [&](Index at, auto count) HWY_ATTR {
      store(line.apply(cursor.at(at), count), cursor.at(at).result(), count);
    });
  }
}

template <class T>
HWY_NOINLINE void add_to(const T* more, Index count, double* totals) {
  doubles::for_each(count, [&](Index at, auto some) HWY_ATTR {
    doubles::store(hn::Add(doubles::load(totals + at, some), doubles::load(more + at, some)),
                   totals + at, some);
  });
}

template <class Rules>
HWY_FLATTEN void sum_along_columns(const GradientTile& given, GradientTerms terms, LineSums sums) {
  constexpr Index chain = 16 * row_block;
  constexpr Index most_columns = 1024;
  alignas(64) float firsts[most_columns];
  alignas(64) float seconds[most_columns];
  const GradientTile tile = given;
  for (Index left = 0; left < tile.columns; left += most_columns) {
    const Index width = std::min(most_columns, tile.columns - left);
    for (Index row = 0; row < tile.rows; row += row_block) {
      const Cursor<typename Rules::Type> cursor(tile, row);
      const bool fresh = row % chain == 0;
      for_each_vector(width, [&](Index at, auto count) HWY_ATTR {
        const Rules lines(tile, true,
                          [&](Term term) HWY_ATTR { return load(terms[term] + left + at, count); });
        Vector first = math::real(0);
        Vector second = first;
        cursor.descend(left + at, std::min(row_block, tile.rows - row),
                       [&](const auto& place) HWY_ATTR { lines.sum(place, count, first, second); });
        store(fresh ? first : hn::Add(first, load(firsts + at)), firsts + at);
        if (Rules::has_second_sum)
          store(fresh ? second : hn::Add(second, load(seconds + at)), seconds + at);
      });
      if (const Index next = row + row_block; next % chain != 0 && next < tile.rows) continue;
      add_to(firsts, width, sums.first + left);
      if (Rules::has_second_sum) add_to(seconds, width, sums.second + left);
    }
  }
}

template <class Rules>
HWY_FLATTEN void apply_along_columns(const GradientTile& given, GradientTerms terms) {
  const GradientTile tile = given;
  for (Index row = 0; row < tile.rows; row += row_block) {
    const Cursor<typename Rules::Type> cursor(tile, row);
    for_each_vector(tile.columns, [&](Index at, auto count) HWY_ATTR {
      const Rules lines(tile, false,
                        [&](Term term) HWY_ATTR { return load(terms[term] + at, count); });
      cursor.descend(at, std::min(row_block, tile.rows - row), [&](const auto& place) HWY_ATTR {
        store(lines.apply(place, count), place.result(), count);
      });
    });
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
