#include "kernels/reduce.h"

// Partial results are arrays of vectors, which SVE does not allow. NEON's version serves it.
#define RANVIER_SKIPPED_TARGETS HWY_SVE
#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/reduce.cc"
#include <hwy/foreach_target.h>

#include <cmath>
#include <limits>

#include "kernels/reduce_lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ranvier::kernels::HWY_NAMESPACE {
namespace {

// A fold is an identity, a `term` for each element, and a way to `combine` terms.

struct Plain {
  static HWY_INLINE auto term(auto x) { return x; }
};

struct Sum : Plain {
  template <class T>
  static constexpr T identity = 0;
  static HWY_INLINE auto combine(auto a, auto b) { return hn::Add(a, b); }
};

struct Squares : Sum {
  static HWY_INLINE Vector term(Vector x) { return hn::Mul(x, x); }
};

struct Nonzeros : Sum {
  static HWY_INLINE Vector term(Vector x) {
    return hn::IfThenZeroElse(math::equal(x, 0), math::real(1));
  }
};

struct Product : Plain {
  template <class T>
  static constexpr T identity = 1;
  static HWY_INLINE auto combine(auto a, auto b) { return hn::Mul(a, b); }
};

template <bool Greatest>
struct Extreme : Plain {
  template <class T, class Limits = std::numeric_limits<T>>
  static constexpr T identity =
      Limits::has_infinity ? (Greatest ? -Limits::infinity() : Limits::infinity())
                           : (Greatest ? Limits::lowest() : Limits::max());

  template <class V>
  static HWY_INLINE V combine(V a, V b) {
    if constexpr (!hwy::IsFloat<hn::TFromV<V>>()) {
      return Greatest ? hn::Max(a, b) : hn::Min(a, b);
    } else {
      // x86 keeps a NaN in the second operand, and Arm in neither.
      const V extreme = Greatest ? hn::Max(b, a) : hn::Min(b, a);
      return hn::IfThenElse(hn::IsNaN(b), b,
                            HWY_ARCH_X86 ? extreme : hn::IfThenElse(hn::IsNaN(a), a, extreme));
    }
  }
};

/// The loops of one fold. Elements of type `T` are combined in vectors of `Lane`, and those into
/// states of type `State`.
template <class Op, class T, class Lane = T, class State = Lane>
class Folding {
 public:
  static Folder folder() { return {sizeof(State), start, fold, merge}; }

 private:
  using D = hn::ScalableTag<Lane>;
  using V = hn::Vec<D>;
  using States = hn::ScalableTag<State>;

  static constexpr Index lanes = lanes_of<Lane>;
  /// Chains that run side by side, to hide the latency of `combine`.
  static constexpr int chains = 4;
  static constexpr Index longest_run =
      std::is_same_v<Lane, State> ? max_size : longest_chain * chains * lanes;

  static HWY_INLINE V identity() { return hn::Set(D(), Op::template identity<Lane>); }

  static HWY_INLINE V terms(const T* from, Whole all) { return Op::term(load_as(D(), from, all)); }
  static HWY_INLINE V terms(const T* from, Index count) {
    const V loaded = Op::term(load_as(D(), from, count));
    if constexpr (Op::template identity<Lane> == 0) return loaded;
    return hn::IfThenElse(hn::FirstN(D(), static_cast<std::size_t>(count)), loaded, identity());
  }

  static HWY_INLINE void update(State* states, hn::Vec<States> value, auto count) {
    store_lanes(Op::combine(load_lanes(States(), states, count), value), States(), states, count);
  }

  static HWY_INLINE void accumulate(State* states, V value) {
    if constexpr (std::is_same_v<Lane, State>) {
      update(states, value, Whole{});
    } else {
      update(states, hn::PromoteLowerTo(States(), value), Whole{});
      update(states + lanes / 2, hn::PromoteUpperTo(States(), value), Whole{});
    }
  }

  static void start(void* states, Index count) {
    const auto value = hn::Set(States(), Op::template identity<State>);
    for (Index at = 0; at < count; at += lanes_of<State>)
      hn::StoreU(value, States(), static_cast<State*>(states) + at);
  }

  static HWY_NOINLINE void merge(void* states, const void* others, Index count) {
    for_each_vector_of<State>(count, [&](Index at, auto some) HWY_ATTR {
      update(static_cast<State*>(states) + at,
             load_lanes(States(), static_cast<const State*>(others) + at, some), some);
    });
  }

  /// Merges a power of two of `copies`, each of `count` states, into `states`.
  static HWY_NOINLINE void merge_copies(State* states, State* all, Index copies, Index count) {
    for (Index half = copies / 2; half > 0; half /= 2) merge(all, all + half * count, half * count);
    merge(states, all, count);
  }

  /// A vector whose lanes combine to the row's result.
  static HWY_INLINE V fold_row(const T* from, Index length) {
    V result = identity();
    Index at = 0;
    if (length >= chains * lanes) {
      V chain[chains];
      unrolled<chains>([&](int c) HWY_ATTR { chain[c] = terms(from + c * lanes, Whole{}); });
      for (at = chains * lanes; at + chains * lanes <= length; at += chains * lanes) {
        unrolled<chains>([&](int c) HWY_ATTR {
          chain[c] = Op::combine(chain[c], terms(from + at + c * lanes, Whole{}));
        });
      }
      result = Op::combine(Op::combine(chain[0], chain[1]), Op::combine(chain[2], chain[3]));
    }
    for_each_vector_of<Lane>(length - at, [&](Index rest, auto count) HWY_ATTR {
      result = Op::combine(result, terms(from + at + rest, count));
    });
    return result;
  }

  /// Lane r of the result combines the lanes of `rows[r]`. That takes one step for each row, where
  /// folding each vector by itself takes one for each halving.
  template <Index Count = lanes>
  static HWY_INLINE V fold_lanes(const V* rows) {
    if constexpr (Count == 1) {
      return *rows;
    } else {
      V halves[Count / 2];
#pragma GCC unroll 8
      for (Index i = 0; i < Count / 2; ++i) {
        halves[i] = Op::combine(hn::ConcatEven(D(), rows[2 * i + 1], rows[2 * i]),
                                hn::ConcatOdd(D(), rows[2 * i + 1], rows[2 * i]));
      }
      return fold_lanes<Count / 2>(halves);
    }
  }

  /// The results of as many short rows as there are lanes, without leaving the registers.
  static HWY_INLINE V fold_short_rows(const T* from, Index length, Index stride) {
    V partial[lanes];
    const Index last = (length - 1) / lanes * lanes;
    const T* row = from + last;
    unrolled<lanes>([&](int r) HWY_ATTR {
      partial[r] = terms(row, length - last);
      advance(row, stride);
    });
    for (Index at = 0; at < last; at += lanes) {
      row = from + at;
      unrolled<lanes>([&](int r) HWY_ATTR {
        partial[r] = Op::combine(partial[r], terms(row, Whole{}));
        advance(row, stride);
      });
    }
    return fold_lanes(partial);
  }

  /// Folds row r into `states[r]`, or if rows share a state into `states[r % lanes]`.
  static HWY_NOINLINE HWY_FLATTEN void along(const T* input, Index length, Slab::Loop rows,
                                             State* states) {
    Index first = 0;
    if constexpr (std::is_same_v<Lane, float>) {
      for (; length <= 6 * lanes && first + lanes <= rows.count; first += lanes) {
        accumulate(states + first * rows.state,
                   fold_short_rows(input + first * rows.input, length, rows.input));
      }
    }
    for (; first < rows.count; first += lanes) {
      const Index count = std::min(lanes, rows.count - first);
      for (Index at = 0; at < length; at += longest_run) {
        const T* const from = input + first * rows.input + at;
        V partial[lanes];
        const Index run = std::min(longest_run, length - at);
        for (Index r = 0; r < count; ++r) partial[r] = fold_row(from + r * rows.input, run);
        for (Index r = count; r < lanes; ++r) partial[r] = identity();
        accumulate(states + first * rows.state, fold_lanes(partial));
      }
    }
  }

  template <int Vectors>
  static HWY_INLINE void fold_strip(const T* from, Index rows, Index stride, State* states,
                                    auto count) {
    V chain[Vectors];
    unrolled<Vectors>([&](int v) HWY_ATTR { chain[v] = terms(from + v * lanes, count); });
    while (--rows > 0) {
      from += stride;
      unrolled<Vectors>([&](int v) HWY_ATTR {
        chain[v] = Op::combine(chain[v], terms(from + v * lanes, count));
      });
    }
    unrolled<Vectors>([&](int v) HWY_ATTR { accumulate(states + v * lanes, chain[v]); });
  }

  /// Folds column c into `states[c]`.
  static HWY_NOINLINE HWY_FLATTEN void across(const T* input, Index columns, Index rows,
                                              Index stride, State* states) {
    // The prefetchers follow only a few long rows at once.
    const Index sweep = columns * Index{sizeof(T)} > 512 ? 16 : longest_chain;
    for (; rows > 0; rows -= sweep, input += sweep * stride) {
      const Index swept = std::min(sweep, rows);
      Index at = 0;
      for (; at + chains * lanes <= columns; at += chains * lanes)
        fold_strip<chains>(input + at, swept, stride, states + at, Whole{});
      for_each_vector_of<Lane>(columns - at, [&](Index rest, auto some) HWY_ATTR {
        fold_strip<1>(input + at + rest, swept, stride, states + at + rest, some);
      });
    }
  }

  static void fold_plane(const Slab& slab, const T* input, State* states) {
    HWY_ALIGN State copies[2 * std::max<Index>(lanes, 2 * chains) * lanes];
    const Index columns = slab.columns.count;
    Index rows = slab.rows.count;
    if (slab.columns.state == 0) {
      if (slab.rows.state != 0) {
        along(input, columns, slab.rows, states);
        return;
      }
      start(copies, lanes);
      along(input, columns, slab.rows, copies);
      merge_copies(states, copies, lanes, 1);
      return;
    }
    // Narrow rows that follow each other are joined into ones that fill every chain.
    const Index joined = columns < chains ? chains * lanes : lanes;
    if (columns < 2 * lanes && slab.rows.input == columns && rows >= 8 * joined) {
      start(copies, joined * columns);
      across(input, joined * columns, rows / joined, joined * columns, copies);
      merge_copies(states, copies, joined, columns);
      input += rows / joined * joined * columns;
      rows %= joined;
    }
    across(input, columns, rows, slab.rows.input, states);
  }

  static void fold(const Slab& slab, const void* input, void* states) {
    for (Index plane = 0; plane < slab.planes.count; ++plane) {
      fold_plane(slab, static_cast<const T*>(input) + plane * slab.planes.input,
                 static_cast<State*>(states) + plane * slab.planes.state);
    }
  }
};

template <class T>
Folder extreme_folder(Fold fold) {
  return fold == Fold::least ? Folding<Extreme<false>, T>::folder()
                             : Folding<Extreme<true>, T>::folder();
}

Folder find_folder(Fold fold, DataType type) {
  if (type == DataType::boolean) return extreme_folder<std::uint8_t>(fold);
  if (type == DataType::int64) {
    if (fold == Fold::sum) return Folding<Sum, Index>::folder();
    return fold == Fold::product ? Folding<Product, Index>::folder() : extreme_folder<Index>(fold);
  }
  switch (fold) {
    case Fold::sum: return Folding<Sum, float, float, double>::folder();
    case Fold::short_sum: return Folding<Sum, float>::folder();
    case Fold::squares: return Folding<Squares, float, float, double>::folder();
    case Fold::nonzeros: return Folding<Nonzeros, float, float, double>::folder();
    case Fold::product: return Folding<Product, float, double>::folder();
    default: return extreme_folder<float>(fold);
  }
}

void take_roots(void* states, Index count, double factor, double root) {
  const hn::ScalableTag<double> d;
  auto* const wide = static_cast<double*>(states);
  if (root != 1 && root != 2) {
    for (Index at = 0; at < count; ++at) wide[at] = std::pow(factor * wide[at], 1 / root);
    factor = 1;
  }
  for (Index at = 0; at < count; at += lanes_of<double>) {
    const auto value = hn::Mul(hn::LoadU(d, wide + at), hn::Set(d, factor));
    store_as(root == 2 ? hn::Sqrt(value) : value, static_cast<float*>(states) + at, Whole{});
  }
}

}  // namespace
}  // namespace ranvier::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::kernels {

Folder folder(Isa isa, Fold fold, DataType type) {
  return RANVIER_CHOOSE(isa, find_folder)(fold, type);
}

RootKernel root_kernel(Isa isa) { return RANVIER_CHOOSE(isa, take_roots); }

}  // namespace ranvier::kernels
#endif
