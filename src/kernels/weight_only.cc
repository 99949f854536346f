#include "kernels/weight_only.h"

// The sums are an array of vectors, which SVE does not allow. NEON's version serves it.
#define RANVIER_SKIPPED_TARGETS HWY_SVE
#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/weight_only.cc"
#include <hwy/foreach_target.h>

#include <algorithm>

#include "kernels/fetch.h"
#include "kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ranvier::kernels::HWY_NAMESPACE {
namespace {

using Words = hn::RebindToUnsigned<Floats>;
using Bytes = hn::Repartition<std::uint8_t, Floats>;

constexpr int chunk_words = hn::MaxLanes(Floats());
constexpr Index chunk_bytes = hn::MaxLanes(Bytes());
constexpr int max_rows = vector_registers == 32 ? 4 : 2;
/// The chunks in one lane's sum before it moves to float64.
constexpr Index chain_chunks = 128;
constexpr Index line_bytes = 64;

/// Left to itself, GCC unpacks a whole chunk before it multiplies any, and spills the weights.
HWY_INLINE void compute_now([[maybe_unused]] Vector& value) {
#if HWY_ARCH_X86
  asm volatile("" : "+v"(value.raw));
#endif
}

/// Fetches the upcoming counterparts of some rows, a part at each step.
class Fetcher {
 public:
  HWY_INLINE Fetcher(const Upcoming& upcoming, Index rows, Index steps)
      : upcoming_(upcoming), step_(ceil_div(rows * upcoming.row_bytes, steps)) {}

  HWY_INLINE void start(Index row, Index step = 0) {
    at_ = static_cast<Index>(upcoming_.address) + row * upcoming_.row_bytes + step * step_;
  }
  template <Cache Level, Index Bytes = line_bytes>
  HWY_INLINE void next() {
    for (Index offset = 0; offset < Bytes; offset += line_bytes)
      fetch<Level, char>(nullptr, at_ + offset);
    at_ += step_;
  }

 private:
  Upcoming upcoming_;
  Index step_;
  Index at_ = 0;
};

/// Reads `Rows` rows side by side, a chunk at a time.
template <int Bits, ZeroPoints Zeros, int Rows>
class Reader {
 public:
  static constexpr int fields = 32 / Bits;
  static constexpr Index chunk_length = Index{fields} * chunk_words;

  /// With fewer rows than `Rows`, it reads one at a time, in every place.
  explicit HWY_INLINE Reader(const QuantizedRows& rows)
      : rows_(rows),
        gap_(rows.count < Rows ? 0 : 1),
        whole_chunks_(rows.depth / chunk_length),
        last_bytes_(ceil_div(rows.depth % chunk_length * Bits, 8)),
        fetchers_{{rows.upcoming, Rows, chunks()},
                  {rows.scales.upcoming, Rows, chunks()},
                  {rows.zero_points.upcoming, Rows, chunks()}},
        whole_groups_(groups_of_words(chunk_words)),
        last_groups_(groups_of_words(words_in(whole_chunks_))) {}

  Index chunks() const { return whole_chunks_ + (last_bytes_ > 0 ? 1 : 0); }
  Index words_in(Index chunk) const {
    return chunk < whole_chunks_ ? chunk_words : ceil_div(last_bytes_, 4);
  }
  Index row(int place) const { return row_ + place * gap_; }

  /// Calls `body()` for each set of rows. The last may overlap the one before.
  template <class Body>
  HWY_INLINE void for_each_set(Index first_chunk, const Body& body) {
    const Index step = gap_ == 0 ? 1 : Rows;
    for (Index row = 0; row < rows_.count; row += step) {
      row_ = std::min(row, rows_.count - step);
      unrolled<3>([&](int i) HWY_ATTR { fetchers_[i].start(row_, first_chunk); });
      body();
    }
  }

  /// The chunks of a set are loaded in order.
  template <Cache Level>
  HWY_INLINE void load_chunk(Index chunk) {
    fetchers_[0].template next<Level, Rows * chunk_bytes>();
    fetchers_[1].template next<Cache::second>();
    if constexpr (has_zero_points) fetchers_[2].template next<Cache::second>();
    const auto load_words = [&](auto size) HWY_ATTR {
      const std::uint8_t* from = rows_.data + row_ * rows_.stride + chunk * chunk_bytes;
      unrolled<Rows>([&](int i) HWY_ATTR {
        if (i > 0) advance(from, gap_ * rows_.stride);
        words_[i] = hn::BitCast(Words(), load_lanes(Bytes(), from, size));
        // This adds 128 to an int8, which makes it unsigned.
        if constexpr (Bits == 8) {
          words_[i] = hn::Xor(words_[i], hn::Set(Words(), rows_.is_signed ? 0x8080'8080U : 0));
        }
      });
    };
    if (HWY_LIKELY(chunk < whole_chunks_)) {
      load_words(Whole{});
      groups_ = whole_groups_;
    } else {
      load_words(last_bytes_);
      groups_ = last_groups_;
    }
    first_group_ = chunk * chunk_length >> rows_.group_shift;
    if constexpr (has_zero_points) spread(rows_.zero_points, zero_points_);
  }

  HWY_INLINE void load_scales(Vector (&scales)[Rows]) const { spread(rows_.scales, scales); }

  /// One field of each word of a row, less its zero point. That is exact for an integer, and
  /// otherwise rounds once.
  template <int Field>
  HWY_INLINE Vector field(int row) const {
    const bool centred = !has_zero_points || (Bits == 8 && rows_.is_signed);
    const float zero = centred ? 1 << (Bits - 1) : 0;
    const auto less_zero_point = [&](Vector value) HWY_ATTR {
      return has_zero_points ? hn::Sub(value, zero_points_[row]) : value;
    };
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
    // A permutation of 16 lanes looks only at the low 4 bits of its indices. With integer zero
    // points the other way is as short, and taking turns spreads the work over more ports.
    if constexpr (Bits == 4 && (Zeros != ZeroPoints::integers || Field % 2 == 0)) {
      const auto indices = hn::ShiftRight<4 * Field>(words_[row]);
      return less_zero_point({_mm512_permutexvar_ps(indices.raw, hn::Iota(Floats(), -zero).raw)});
    }
#endif
    // The field joins the mantissa of a float whose exponent makes it count in ones.
    constexpr int place = Field * Bits % 8;
    constexpr auto base = static_cast<float>(1 << (23 - place));
    const Vector shifted = hn::BitCast(Floats(), hn::ShiftRight<Field * Bits - place>(words_[row]));
    const Vector mask = hn::BitCast(Floats(), hn::Set(Words(), ((1U << Bits) - 1) << place));
    const Vector value = hn::OrAnd(hn::Set(Floats(), base), shifted, mask);
    const Vector offset = hn::Set(Floats(), base + zero);
    return Zeros == ZeroPoints::integers ? hn::Sub(value, hn::Add(offset, zero_points_[row]))
                                         : less_zero_point(hn::Sub(value, offset));
  }

 private:
  static constexpr bool has_zero_points = Zeros != ZeroPoints::none;

  /// Each word's group, counted from the chunk's first. Words past `count` get the last one's.
  HWY_INLINE hn::Vec<Words> groups_of_words(Index count) const {
    const auto last = hn::Set(Words(), static_cast<std::uint32_t>(count - 1));
    const auto first = hn::ShiftLeft<Bits == 4 ? 3 : 2>(hn::Min(hn::Iota(Words(), 0), last));
    return hn::ShiftRightSame(first, std::min(rows_.group_shift, 31));
  }

  HWY_INLINE void spread(const GroupValues& values, Vector (&by_word)[Rows]) const {
    const float* from = values.data + row_ * values.stride + first_group_;
    // These are in L2 at best, and all that follows waits for a zero point.
    fetch<Cache::first>(values.data, (row_ + Rows) * values.stride + first_group_ * Rows);
    unrolled<Rows>([&](int i) HWY_ATTR {
      if (i > 0) advance(from, gap_ * values.stride);
      by_word[i] = hn::TableLookupLanes(load(from), hn::IndicesFromVec(Floats(), groups_));
    });
  }

  QuantizedRows rows_;
  Index gap_;
  Index whole_chunks_;
  Index last_bytes_;
  Fetcher fetchers_[3];
  hn::Vec<Words> whole_groups_;
  hn::Vec<Words> last_groups_;
  Index row_ = 0;
  Index first_group_ = 0;
  hn::Vec<Words> groups_{};
  hn::Vec<Words> words_[Rows]{};
  Vector zero_points_[Rows]{};
};

/// Up to `Rows` rows of a; spare ones repeat the last. There are enough columns at a time to hide
/// the latency of their sums.
template <int Bits, ZeroPoints Zeros, int Rows>
HWY_NOINLINE HWY_FLATTEN void dot_rows(FloatRows<const float> a, Index rows, const QuantizedRows& b,
                                       FloatRows<float> c) {
  constexpr int columns = vector_registers == 32 || Rows == 1 ? 4 : 2;
  constexpr int count = Rows * columns;
  Reader<Bits, Zeros, columns> reader(b);
  const float* a_rows[Rows];
  unrolled<Rows>([&](int r) { a_rows[r] = a.data + std::min<Index>(r, rows - 1) * a.stride; });

  Vector sums[count];
  const auto add_chunk = [&](Index chunk) HWY_ATTR {
    reader.template load_chunk<Cache::first>(chunk);
    Vector parts[count];
    unrolled<reader.fields>([&](auto field) HWY_ATTR {
      const Index at = chunk * reader.chunk_length + field * chunk_words;
      unrolled<count>([&](int i) HWY_ATTR {
        const Vector weights = reader.template field<field>(i / Rows);
        const Vector inputs = load(a_rows[i % Rows] + at);
        parts[i] = field == 0 ? hn::Mul(inputs, weights) : hn::MulAdd(inputs, weights, parts[i]);
        compute_now(parts[i]);
      });
    });
    // There are no registers for so many sums, and the compiler would spill the parts instead.
    if constexpr (count > vector_registers / 4) asm("" : "+m"(sums));
    Vector scales[columns];
    reader.load_scales(scales);
    unrolled<count>([&](int i)
                        HWY_ATTR { sums[i] = hn::MulAdd(parts[i], scales[i / Rows], sums[i]); });
  };

  reader.for_each_set(0, [&]() HWY_ATTR {
    double totals[count];
    unrolled<count>([&](int i) { totals[i] = 0; });
    for (Index chunk = 0; chunk < reader.chunks();) {
      unrolled<count>([&](int i) HWY_ATTR { sums[i] = hn::Zero(Floats()); });
      for (const Index end = std::min(chunk + chain_chunks, reader.chunks()); chunk < end; ++chunk)
        add_chunk(chunk);
      unrolled<count>([&](int i) HWY_ATTR { totals[i] += hn::ReduceSum(Floats(), sums[i]); });
    }
    unrolled<count>([&](int i) {
      if (i % Rows < rows)
        c.data[i % Rows * c.stride + reader.row(i / Rows)] = static_cast<float>(totals[i]);
    });
  });
}

template <int Bits, ZeroPoints Zeros>
void dots(FloatRows<const float> a, Index rows, const QuantizedRows& b, FloatRows<float> c) {
  for (Index row = 0; row < rows; row += max_rows) {
    const Index left = rows - row;
    const auto run = left == 1   ? dot_rows<Bits, Zeros, 1>
                     : left == 2 ? dot_rows<Bits, Zeros, 2>
                                 : dot_rows<Bits, Zeros, max_rows>;
    run({a.data + row * a.stride, a.stride}, left, b, {c.data + row * c.stride, c.stride});
  }
}

template <int Bits, ZeroPoints Zeros>
HWY_FLATTEN void dequantize(const QuantizedRows& from, Index first_chunk, Index chunks,
                            FloatRows<float> to) {
  constexpr int rows = 2;
  Reader<Bits, Zeros, rows> reader(from);
  reader.for_each_set(first_chunk, [&]() HWY_ATTR {
    for (Index at = 0; at < chunks; ++at) {
      reader.template load_chunk<Cache::second>(first_chunk + at);
      Vector scales[rows];
      reader.load_scales(scales);
      const Index words = reader.words_in(first_chunk + at);
      unrolled<rows>([&](int i) HWY_ATTR {
        float* next = to.data + reader.row(i) * to.stride + at * reader.chunk_length;
        unrolled<reader.fields>([&](auto field) HWY_ATTR {
          store_and_advance(hn::Mul(reader.template field<field>(i), scales[i]), next, words);
        });
      });
    }
  });
}

void widen_nibbles(const std::uint8_t* from, Index bytes, float* to) {
  const hn::RebindToSigned<Floats> integers;
  const hn::Rebind<std::uint8_t, Floats> narrow;
  Index at = 0;
  for (; at + chunk_words <= bytes; at += chunk_words) {
    const auto pairs = hn::PromoteTo(integers, hn::LoadU(narrow, from + at));
    hn::StoreInterleaved2(hn::ConvertTo(Floats(), hn::And(pairs, hn::Set(integers, 15))),
                          hn::ConvertTo(Floats(), hn::ShiftRight<4>(pairs)), Floats(), to + 2 * at);
  }
  for (; at < bytes; ++at) {
    to[2 * at] = static_cast<float>(from[at] & 15);
    to[2 * at + 1] = static_cast<float>(from[at] >> 4);
  }
}

template <int Bits, ZeroPoints Zeros>
WeightOnly kernels_for() {
  return {dots<Bits, Zeros>, dequantize<Bits, Zeros>, widen_nibbles, chunk_words, max_rows};
}

template <int Bits>
WeightOnly kernels_for(ZeroPoints zero_points) {
  if (zero_points == ZeroPoints::none) return kernels_for<Bits, ZeroPoints::none>();
  if (zero_points == ZeroPoints::integers) return kernels_for<Bits, ZeroPoints::integers>();
  return kernels_for<Bits, ZeroPoints::any>();
}

WeightOnly find_weight_only(int bits, ZeroPoints zero_points) {
  return bits == 4 ? kernels_for<4>(zero_points) : kernels_for<8>(zero_points);
}

}  // namespace
}  // namespace ranvier::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::kernels {

WeightOnly weight_only_kernel(Isa isa, int bits, ZeroPoints zero_points) {
  return RANVIER_CHOOSE(isa, find_weight_only)(bits, zero_points);
}

}  // namespace ranvier::kernels
#endif
