#include "kernels/softmax.h"

// Independent chains are interleaved in arrays of vectors, which SVE does not allow.
#define RANVIER_SKIPPED_TARGETS HWY_SVE
#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/softmax.cc"
#include <hwy/foreach_target.h>

#include <algorithm>
#include <type_traits>

#include "kernels/exp-inl.h"
#include "kernels/fetch.h"
#include "kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ranvier::kernels::HWY_NAMESPACE {
namespace {

constexpr Index lanes = hn::MaxLanes(Floats());
/// The additions in one lane before their sum joins the total.
constexpr Index chain_length = 32;
/// The vectors that are worked on side by side, to hide each one's latency.
constexpr int abreast = 4;

// The two forms. Each keeps one value for an element, which the line's normalizer then finishes.
// A line of nothing but -infinity has the sum 0, and gives NaN as in PyTorch.

struct Plain {
  static HWY_INLINE Vector kept(Vector /*difference*/, Vector power) { return power; }
  static HWY_INLINE Vector normalizer(Vector sum) { return math::div(1, sum); }
  static HWY_INLINE Vector finished(Vector value, Vector by) { return hn::Mul(value, by); }
};

struct Logarithm {
  static HWY_INLINE Vector kept(Vector difference, Vector /*power*/) { return difference; }
  static HWY_INLINE Vector normalizer(Vector sum) {
    Vector exponent;
    const Vector mantissa = math::split(sum, exponent);
    return math::select(math::less(0, sum), math::log_of_parts(mantissa, exponent),
                        math::not_a_number);
  }
  static HWY_INLINE Vector finished(Vector value, Vector by) { return hn::Sub(value, by); }
};

template <class Form>
HWY_INLINE Vector normalized(Vector x, Vector maximum, Vector normalizer) {
  const Vector difference = hn::Sub(x, maximum);
  return Form::finished(Form::kept(difference, exp_nonpositive(difference)), normalizer);
}

// Rows of up to one vector. Several share it, and reduce by permuting within their own lanes.

template <class Form, int Rounds>
class ShortRows {
 public:
  HWY_INLINE ShortRows(Index length, Index rows_per_vector) {
    const math::Ints ints;
    const auto size = hn::Set(ints, static_cast<int>(length));
    const auto lane = hn::Iota(ints, 0);
    const auto row = hn::Floor(math::div(hn::Iota(Floats(), 0.5F), length));
    used_ = hn::FirstN(Floats(), length * rows_per_vector);
    const auto used = hn::RebindMask(ints, used_);
    const auto first = hn::IfThenElseZero(used, hn::Mul(hn::ConvertTo(ints, row), size));
    first_ = hn::IndicesFromVec(Floats(), first);
    unrolled<Rounds>([&](int round) HWY_ATTR {
      const auto next = hn::Add(lane, hn::Set(ints, 1 << round));
      const auto inside = hn::Lt(next, hn::Add(first, size));
      inside_[round] = hn::RebindMask(Floats(), inside);
      next_[round] = hn::IndicesFromVec(
          Floats(), hn::IfThenElseZero(used, hn::IfThenElse(inside, next, hn::Sub(next, size))));
    });
  }

  /// Lanes past the last row keep their values, so that whole vectors can be stored in place.
  template <int Vectors>
  HWY_INLINE void run(const float* from, Index from_step, float* to, Index to_step,
                      auto count) const {
    Vector x[Vectors];
    Vector kept[Vectors];
    Vector folded[Vectors];
    const auto each = [](const auto& body) HWY_ATTR { unrolled<Vectors>(body); };
    each([&](int i) HWY_ATTR { folded[i] = x[i] = load(from + i * from_step, count); });
    unrolled<Rounds>([&](int round) HWY_ATTR {
      each([&](int i) HWY_ATTR {
        folded[i] = hn::Max(folded[i], hn::TableLookupLanes(folded[i], next_[round]));
      });
    });
    each([&](int i) HWY_ATTR {
      const Vector difference = hn::Sub(x[i], folded[i]);
      folded[i] = exp_nonpositive(difference);
      kept[i] = Form::kept(difference, folded[i]);
    });
    unrolled<Rounds>([&](int round) HWY_ATTR {
      each([&](int i) HWY_ATTR {
        folded[i] = hn::MaskedAddOr(folded[i], inside_[round], folded[i],
                                    hn::TableLookupLanes(folded[i], next_[round]));
      });
    });
    each([&](int i) HWY_ATTR {
      const Vector normalizer = Form::normalizer(hn::TableLookupLanes(folded[i], first_));
      store(hn::IfThenElse(used_, Form::finished(kept[i], normalizer), x[i]), to + i * to_step,
            count);
    });
  }

 private:
  using Indices = decltype(hn::IndicesFromVec(Floats(), math::Bits()));

  Indices first_;
  Indices next_[Rounds];       // 1, 2, 4 and 8 lanes on, around the row.
  math::Mask inside_[Rounds];  // Where that does not wrap.
  math::Mask used_;
};

template <class Form, int Rounds = 1>
HWY_FLATTEN void short_rows(const SoftmaxLines& given) {
  if constexpr ((1 << Rounds) < lanes) {
    if (given.length > (1 << Rounds)) return short_rows<Form, Rounds + 1>(given);
  }
  const auto [count, length, from, from_stride, to, to_stride] = given;
  const bool dense = from_stride == length && to_stride == length;
  const Index together = dense ? lanes / length : 1;
  const ShortRows<Form, Rounds> rows(length, together);
  Index row = 0;
  if (dense) {
    const Index step = together * length;
    constexpr int vectors = vector_registers / 4;
    for (; (count - row) * length >= (vectors - 1) * step + lanes; row += vectors * together)
      rows.template run<vectors>(from + row * length, step, to + row * length, step, Whole{});
  }
  for (; row < count; row += together) {
    rows.template run<1>(from + row * from_stride, 0, to + row * to_stride, 0,
                         std::min(together, count - row) * length);
  }
}

// Longer rows. A last vector that would be short overlaps the one before.

HWY_INLINE float row_maximum(const float* from, Index length) {
  Vector most = math::at_least(load(from + length - lanes), least_maximum);
  Index at = 0;
  for (; at + 4 * lanes <= length; at += 4 * lanes) {
    most =
        hn::Max(most, hn::Max(hn::Max(load(from + at), load(from + at + lanes)),
                              hn::Max(load(from + at + 2 * lanes), load(from + at + 3 * lanes))));
  }
  for (; at + lanes < length; at += lanes) most = hn::Max(most, load(from + at));
  return hn::ReduceMax(Floats(), most);
}

/// Calls `keep(position, difference, power)` for each vector; the last one's position is rounded
/// up.
HWY_INLINE float row_sum(const float* from, Index length, float maximum, const auto& keep) {
  const auto power_at = [&](Index at, Index position) HWY_ATTR {
    const Vector difference = math::sub(load(from + at), maximum);
    const Vector power = exp_nonpositive(difference);
    keep(position, difference, power);
    return power;
  };
  const Index last = (length - 1) & -lanes;
  Vector sum = hn::IfThenZeroElse(hn::FirstN(Floats(), last + lanes - length),
                                  power_at(length - lanes, last));
  double total = 0;
  Index at = 0;
  do {
    for (const Index end = std::min(last, at + chain_length * lanes); at < end; at += lanes)
      sum = hn::Add(sum, power_at(at, at));
    total += hn::ReduceSum(Floats(), sum);
    sum = hn::Zero(Floats());
  } while (at < last);
  return static_cast<float>(total);
}

/// Each pass takes a group of rows, so that one row's reductions overlap the next one's work.
/// The exponentials leave the memory idle, so they fetch what the passes after them will touch.
template <class Form>
HWY_FLATTEN void whole_rows(const SoftmaxLines& given, float* buffer) {
  const SoftmaxLines rows = given;
  const Index padded = round_up(rows.length, lanes);
  const Index group = std::clamp<Index>(Softmax::row_group_elements / padded, 1, lanes);
  const Index ahead = rows.count > group ? group * rows.source_stride : 0;
  float maxima[lanes];
  float sums[lanes] = {};
  for (Index first = 0; first < rows.count; first += group) {
    const Index count = std::min(group, rows.count - first);
    const float* const source = rows.source + first * rows.source_stride;
    float* const destination = rows.destination + first * rows.destination_stride;
    for (Index row = 0; row < count; ++row)
      maxima[row] = row_maximum(source + row * rows.source_stride, rows.length);
    for (Index row = 0; row < count; ++row) {
      const float* const from = source + row * rows.source_stride;
      const auto keep = [&](Index at, Vector difference, Vector power) HWY_ATTR {
        store(Form::kept(difference, power), buffer + row * padded + at);
        fetch<Cache::second>(from, ahead + at);
        fetch<Cache::second>(destination, row * rows.destination_stride + at);
      };
      sums[row] = row_sum(from, rows.length, maxima[row], keep);
    }
    float normalizers[lanes];
    store(Form::normalizer(load(sums)), normalizers);
    for (Index row = 0; row < count; ++row) {
      const Vector normalizer = math::real(normalizers[row]);
      const float* const kept = buffer + row * padded;
      float* const to = destination + row * rows.destination_stride;
      for (Index at = 0; at < padded - lanes; at += lanes)
        store(Form::finished(load(kept + at), normalizer), to + at);
      store(Form::finished(load(kept + padded - lanes), normalizer), to + rows.length - lanes);
    }
  }
}

template <class Form>
void any_rows(const SoftmaxLines& rows, float* buffer) {
  if (rows.length <= lanes) {
    short_rows<Form>(rows);
  } else {
    whole_rows<Form>(rows, buffer);
  }
}

HWY_FLATTEN void measure_rows(const SoftmaxLines& rows, float* maxima, float* sums) {
  const Index length = rows.length;
  for (Index row = 0; row < rows.count; ++row) {
    const float* const from = rows.source + row * rows.source_stride;
    maxima[row] = row_maximum(from, length);
    sums[row] = row_sum(from, length, maxima[row], [&](Index at, Vector, Vector) HWY_ATTR {
      fetch<Cache::second>(from, length + at);
    });
  }
}

template <class Form>
HWY_FLATTEN void finish_rows(const SoftmaxLines& rows, const float* maxima, const float* sums) {
  for (Index row = 0; row < rows.count; ++row) {
    const float* const from = rows.source + row * rows.source_stride;
    float* const to = rows.destination + row * rows.destination_stride;
    const Vector maximum = math::real(maxima[row]);
    const Vector normalizer = Form::normalizer(math::real(sums[row]));
    for_each_vector(rows.length, [&](Index at, auto count) HWY_ATTR {
      store(normalized<Form>(load(from + at, count), maximum, normalizer), to + at, count);
    });
  }
}

// Columns, each in its own lane.

/// Calls `body(column, vectors, count)` for groups of whole vectors, and then for single ones.
HWY_INLINE void for_each_column_group(Index columns, const auto& body) {
  Index at = 0;
  for (; at + abreast * lanes <= columns; at += abreast * lanes)
    body(at, std::integral_constant<int, abreast>(), Whole{});
  for (; at < columns; at += lanes)
    body(at, std::integral_constant<int, 1>(), std::min(lanes, columns - at));
}

/// Calls `keep(row, vector, x)` for each vector.
template <int Vectors>
HWY_INLINE void column_maxima(const float* from, Index stride, Index length, auto count,
                              Vector (&maxima)[Vectors], const auto& keep) {
  unrolled<Vectors>([&](int i) HWY_ATTR { maxima[i] = math::real(least_maximum); });
  for (Index row = 0; row < length; ++row) {
    unrolled<Vectors>([&](int i) HWY_ATTR {
      const Vector x = load(from + row * stride + i * lanes, count);
      maxima[i] = hn::Max(maxima[i], x);
      keep(row, i, x);
    });
  }
}

/// Calls `keep(row, vector, difference, power)` for each vector.
template <int Vectors>
HWY_INLINE void column_sums(const float* from, Index stride, Index length, auto count,
                            const Vector (&maxima)[Vectors], Vector (&totals)[Vectors],
                            const auto& keep) {
  unrolled<Vectors>([&](int i) HWY_ATTR { totals[i] = hn::Zero(Floats()); });
  for (Index row = 0; row < length;) {
    Vector sums[Vectors];
    unrolled<Vectors>([&](int i) HWY_ATTR { sums[i] = hn::Zero(Floats()); });
    for (const Index end = std::min(length, row + chain_length); row < end; ++row) {
      unrolled<Vectors>([&](int i) HWY_ATTR {
        const Vector difference = hn::Sub(load(from + row * stride + i * lanes, count), maxima[i]);
        const Vector power = exp_nonpositive(difference);
        sums[i] = hn::Add(sums[i], power);
        keep(row, i, difference, power);
      });
    }
    unrolled<Vectors>([&](int i) HWY_ATTR { totals[i] = hn::Add(totals[i], sums[i]); });
  }
}

/// The tensors' rows may all fall in one set of the cache, so each is touched only once.
template <class Form>
HWY_FLATTEN void whole_columns(const SoftmaxLines& given, float* buffer) {
  const SoftmaxLines columns = given;
  for_each_column_group(columns.count, [&](Index first, auto vectors, auto count) HWY_ATTR {
    constexpr int group = decltype(vectors)::value;
    constexpr Index width = group * lanes;
    const float* const from = columns.source + first;
    float* const to = columns.destination + first;
    Vector maxima[group];
    Vector sums[group];
    column_maxima(from, columns.source_stride, columns.length, count, maxima,
                  [&](Index row, int i, Vector x)
                      HWY_ATTR { store(x, buffer + row * width + i * lanes); });
    column_sums(buffer, width, columns.length, Whole{}, maxima, sums,
                [&](Index row, int i, Vector difference, Vector power) HWY_ATTR {
                  store(Form::kept(difference, power), buffer + row * width + i * lanes);
                  fetch<Cache::second>(from, row * columns.source_stride + width + i * lanes);
                  fetch<Cache::second>(to, row * columns.destination_stride + i * lanes);
                });
    unrolled<group>([&](int i) HWY_ATTR { sums[i] = Form::normalizer(sums[i]); });
    for (Index row = 0; row < columns.length; ++row) {
      unrolled<group>([&](int i) HWY_ATTR {
        store(Form::finished(load(buffer + row * width + i * lanes), sums[i]),
              to + row * columns.destination_stride + i * lanes, count);
      });
    }
  });
}

HWY_FLATTEN void measure_columns(const SoftmaxLines& columns, float* maxima, float* sums) {
  for_each_column_group(columns.count, [&](Index first, auto vectors, auto count) HWY_ATTR {
    constexpr int group = decltype(vectors)::value;
    const float* const from = columns.source + first;
    const auto keep_nothing = [](auto... /*values*/) HWY_ATTR {};
    Vector most[group];
    Vector totals[group];
    column_maxima(from, columns.source_stride, columns.length, count, most, keep_nothing);
    column_sums(from, columns.source_stride, columns.length, count, most, totals, keep_nothing);
    unrolled<group>([&](int i) HWY_ATTR {
      store(most[i], maxima + first + i * lanes, count);
      store(totals[i], sums + first + i * lanes, count);
    });
  });
}

template <class Form>
HWY_FLATTEN void finish_columns(const SoftmaxLines& given, const float* maxima, const float* sums) {
  const SoftmaxLines columns = given;
  for_each_column_group(columns.count, [&](Index first, auto vectors, auto count) HWY_ATTR {
    constexpr int group = decltype(vectors)::value;
    Vector most[group];
    Vector normalizers[group];
    unrolled<group>([&](int i) HWY_ATTR {
      most[i] = load(maxima + first + i * lanes, count);
      normalizers[i] = Form::normalizer(load(sums + first + i * lanes, count));
    });
    for (Index row = 0; row < columns.length; ++row) {
      const float* const from = columns.source + row * columns.source_stride + first;
      float* const to = columns.destination + row * columns.destination_stride + first;
      unrolled<group>([&](int i) HWY_ATTR {
        store(normalized<Form>(load(from + i * lanes, count), most[i], normalizers[i]),
              to + i * lanes, count);
      });
    }
  });
}

template <class Form>
Softmax softmax_of(bool columns) {
  if (columns) return {whole_columns<Form>, measure_columns, finish_columns<Form>};
  return {any_rows<Form>, measure_rows, finish_rows<Form>};
}

Softmax find_softmax(bool logarithm, bool columns) {
  return logarithm ? softmax_of<Logarithm>(columns) : softmax_of<Plain>(columns);
}

}  // namespace
}  // namespace ranvier::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::kernels {

Softmax softmax_kernel(Isa isa, bool logarithm, bool columns) {
  return RANVIER_CHOOSE(isa, find_softmax)(logarithm, columns);
}

}  // namespace ranvier::kernels
#endif
