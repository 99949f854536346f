#include "kernels/depthwise_square.h"

// The sums are an array of vectors, which SVE does not allow.
#define RANVIER_SKIPPED_TARGETS HWY_SVE
#define RANVIER_EXTRA_TARGETS HWY_AVX3_ZEN4
#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/depthwise_square.cc"
#include <hwy/foreach_target.h>

#include <algorithm>
#include <array>
#include <utility>

#include "kernels/fetch.h"
#include "kernels/round-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ranvier::kernels::HWY_NAMESPACE {
namespace {

/// A row of outputs has a sum for each window that is open at a column.
constexpr int open_windows(int side, int stride) { return (side + stride - 1) / stride; }

/// Each row also takes a register for its input, and all share a few for weights and bounds.
/// More than four rows gain little, and each height is a function to compile.
constexpr int band_rows(int side, int stride) {
  return std::min((vector_registers - 3) / (open_windows(side, stride) + 1), 4);
}

/// One vector of channels of the weights, and what finishes their sums.
template <int Side>
struct Filter {
  Vector taps[Side][Side];
  Vector bias;
  Vector lower;
  Vector upper;
};

/// A column of the inputs of a band. Only half a kernel of rows at either end can be padding.
template <class Element>
struct Column {
  const Element* input;
  Index first_row;
  Index row_stride;
  Index first_inside;
  Index end_inside;
};

template <class Element, class Count>
HWY_INLINE Vector load_input(const Element* from, Count count) {
#if HWY_TARGET == HWY_AVX3_ZEN4
  // One shuffle widens bfloat16, where `load` takes a shuffle and a shift.
  const hn::Repartition<std::uint16_t, Floats> halves;
  const auto values = hn::ResizeBitCast(halves, load_lanes(Halves<Floats>(), &from->bits, count));
  constexpr __mmask32 upper_halves = 0xAAAA'AAAA;
  const auto sources = hn::ShiftRight<1>(hn::Iota(halves, 0));
  return Vector{
      _mm512_castsi512_ps(_mm512_maskz_permutexvar_epi16(upper_halves, sources.raw, values.raw))};
#else
  return load(from, count);
#endif
}

/// Adds a column to the sums of a band. It meets tap `phase` of the newest window, and `Stride`
/// taps further in each older one. Plain loops compile several times faster than `unrolled`.
template <int Stride, int Side, int Rows, int Open>
HWY_INLINE void add_column(Vector (&sums)[Rows][Open], const Filter<Side>& filter, int phase,
                           const auto& column, auto count) {
  constexpr int span = (Rows - 1) * Stride + Side;
  Vector values[span];
  // Rows of taps that are a stride apart share their inputs, so they go one after another.
  HWY_UNROLL(2)
  for (int first_line = 0; first_line < Stride; ++first_line) {
    Index at = column.first_row + first_line * column.row_stride;
    HWY_UNROLL(8)
    for (int line = first_line; line < Side; line += Stride) {
      HWY_UNROLL(8)
      for (int row = line == first_line ? 0 : Rows - 1; row < Rows; ++row) {
        const int i = row * Stride + line;
        const bool inside = (i >= Side / 2 || i >= column.first_inside) &&
                            (i < span - Side / 2 || i < column.end_inside);
        values[i] = HWY_LIKELY(inside) ? load_input(column.input + at, count) : hn::Zero(Floats());
        advance(at, Stride * column.row_stride);
      }
      HWY_UNROLL(8)
      for (int tap = phase; tap < Side; tap += Stride) {
        HWY_UNROLL(8)
        for (int row = 0; row < Rows; ++row) {
          Vector& sum = sums[row][tap / Stride];
          sum = hn::MulAdd(values[row * Stride + line], filter.taps[line][tap], sum);
        }
      }
    }
  }
}

/// Stores each row's oldest sum. In a lambda this would make the compiler keep the sums in memory.
template <int Side, int Rows, int Open, class Value>
HWY_INLINE void close_windows(const Vector (&sums)[Rows][Open], const Filter<Side>& filter,
                              Value* values, Index at, Index row_stride, auto count) {
  HWY_UNROLL(8)
  for (int row = 0; row < Rows; ++row, advance(at, row_stride))
    store_rounded(math::clamp(sums[row][Open - 1], filter.lower, filter.upper), values + at, count);
}

template <int Vectors, class Element>
HWY_INLINE void fetch_next(const Element* data, Index& offset) {
  constexpr Index line = 64 / sizeof(Element);
  constexpr Index elements = Vectors * Index{hn::MaxLanes(Floats())};
  HWY_UNROLL(16)
  for (Index at = 0; at < elements; at += line) fetch<Cache::second>(data, offset + at);
  offset += elements;
}

template <class Element, int Side, int Stride, int Rows, class Count>
HWY_NOINLINE HWY_FLATTEN void sweep_band(DepthwiseRectangle& rectangle, const Filter<Side>* filter,
                                         Index first_row, Index channel, Count count) {
  constexpr int open = open_windows(Side, Stride);
  const DepthwiseRectangle::Axis down = rectangle.down;
  const DepthwiseRectangle::Axis across = rectangle.across;
  const Index top = first_row * Stride;
  Column<Element> inputs{static_cast<const Element*>(rectangle.input) + channel,
                         rectangle.first_tap + top * down.input_stride, down.input_stride,
                         down.first_inside - top, down.end_inside - top};
  const float* const addend = rectangle.finish.addend;
  void* const output = rectangle.output;
  const bool rounds = NarrowFloat<Element> && rectangle.rounds;

  // The compiler keeps a local copy in registers, where it would load the original at each column.
  constexpr bool filter_fits = Side * Side + 4 + Rows * (open + 1) < vector_registers;
  [[maybe_unused]] Filter<Side> held;  // NOLINT(*-member-init)
  if constexpr (filter_fits) {
    HWY_UNROLL(16)
    for (int i = 0; i < Side * Side; ++i)
      held.taps[i / Side][i % Side] = filter->taps[i / Side][i % Side];
    held.bias = filter->bias;
    held.lower = filter->lower;
    held.upper = filter->upper;
    filter = &held;
  }
  Vector sums[Rows][open];
  HWY_UNROLL(32)
  for (int i = 0; i < Rows * open; ++i) sums[i / open][i % open] = filter->bias;
  Index to = first_row * down.output_stride + channel;
  constexpr Index first_closing = Index{open - 1} * Stride;
  const auto step = [&](Index column) HWY_ATTR {
    // The compiler would otherwise load the whole filter before the loop, and spill it.
    if constexpr (!filter_fits) advance(filter, 0);
    HWY_UNROLL(2)
    for (int phase = 0; phase < Stride; ++phase, inputs.first_row += across.input_stride) {
      if (HWY_LIKELY(column + phase >= across.first_inside && column + phase < across.end_inside))
        add_column<Stride>(sums, *filter, phase, inputs, count);
    }
    if (HWY_LIKELY(column >= first_closing)) {
      if (HWY_UNLIKELY(addend != nullptr)) {
        Index at = to;
        HWY_UNROLL(8)
        for (int row = 0; row < Rows; ++row, advance(at, down.output_stride))
          sums[row][open - 1] = hn::Add(sums[row][open - 1], load(addend + at, count));
      }
      if (rounds) {
        close_windows(sums, *filter, static_cast<Element*>(output), to, down.output_stride, count);
      } else {
        close_windows(sums, *filter, static_cast<float*>(output), to, down.output_stride, count);
      }
      to += across.output_stride;
      if (Stride == 1 && HWY_UNLIKELY(rectangle.next_outputs != 0)) {
        fetch_next<Rows>(static_cast<const Element*>(rectangle.input), rectangle.next_inputs);
        fetch_next<Rows>(static_cast<const Element*>(output), rectangle.next_outputs);
      }
    }
    HWY_UNROLL(8)
    for (int row = 0; row < Rows; ++row) {
      HWY_UNROLL(8)
      for (int age = open - 1; age > 0; --age) sums[row][age] = sums[row][age - 1];
      sums[row][0] = filter->bias;
    }
  };
  // A whole cycle of windows leaves each sum in its register, which saves a small kernel many
  // moves.
  constexpr int cycle = Side == 3 && Rows > 2 ? open : 1;
  for (Index column = 0, end = first_closing + across.outputs * Stride;;) {
    HWY_UNROLL(4)
    for (int turn = 0; turn < cycle; ++turn, column += Stride) {
      if (HWY_UNLIKELY(column == end)) return;
      step(column);
    }
  }
}

/// Cuts the rows into bands of nearly equal height.
template <class Element, int Side, int Stride, class Count, int... R>
HWY_INLINE void sweep_bands(DepthwiseRectangle& rectangle, const Filter<Side>& filter,
                            Index channel, Count count,
                            std::integer_sequence<int, R...> /*heights*/) {
  static constexpr std::array by_height{sweep_band<Element, Side, Stride, R + 1, Count>...};
  constexpr Index most = sizeof...(R);
  for (Index row = 0; row < rectangle.down.outputs;) {
    const Index left = rectangle.down.outputs - row;
    const Index height = left <= most ? left : std::min(most, (left + 1) / 2);
    by_height[height - 1](rectangle, &filter, row, channel, count);
    row += height;
  }
}

template <class Element, int Side, int Stride>
void run(const DepthwiseRectangle& given) {
  DepthwiseRectangle rectangle = given;
  rectangle.across.end_inside =
      std::min(given.across.end_inside, (given.across.outputs - 1) * Stride + Side);
  Filter<Side> filter;  // NOLINT(*-member-init)
  filter.lower = hn::Set(Floats(), given.finish.lower);
  filter.upper = hn::Set(Floats(), given.finish.upper);
  const float* panel = given.weights;
  Index column = 0;
  for_each_vector(given.channels, [&](Index channel, auto count) HWY_ATTR {
    for (int line = 0; line < Side; ++line) {
      const float* weights = panel + column + line * given.tap_row_stride;
      unrolled<Side>([&](int tap) HWY_ATTR {
        // In a model the weights come from memory, and a small image would wait for each line.
        fetch<Cache::first>(weights, given.panel_stride);
        filter.taps[line][tap] = load_and_advance(weights, given.tap_stride, count);
      });
    }
    const float* const bias = given.finish.bias;
    filter.bias = bias == nullptr ? hn::Zero(Floats()) : load(bias + channel, count);
    // A short vector is rare enough to do with fewer heights.
    constexpr int rows = std::is_same_v<decltype(count), Whole> ? band_rows(Side, Stride)
                         : HWY_MAX_BYTES >= 64                  ? 2
                                                                : 1;
    sweep_bands<Element, Side, Stride>(rectangle, filter, channel, count,
                                       std::make_integer_sequence<int, rows>());
    column += float_lanes();
    if (column == given.panel_width) {
      column = 0;
      panel += given.panel_stride;
    }
  });
}

template <int Side, int Stride>
std::optional<SquareDepthwiseKernel> kernel([[maybe_unused]] DataType type) {
  // A lone row would load a weight for each multiplication. On Arm, llvm-mca's models prefer the
  // other depthwise kernel, and SSE2 is too rare to be worth compiling this one for.
  constexpr int rows = band_rows(Side, Stride);
  if constexpr (!HWY_ARCH_X86 || HWY_TARGET > HWY_AVX2 || rows < 2) {
    return std::nullopt;
  } else if constexpr (HWY_TARGET == HWY_AVX3_ZEN4) {
    return SquareDepthwiseKernel{run<BFloat16, Side, Stride>, DataType::bfloat16, rows};
  } else {
    return with_float_type(type, [&]<class Element>(Element) {
      return SquareDepthwiseKernel{run<Element, Side, Stride>, type, rows};
    });
  }
}

std::optional<SquareDepthwiseKernel> find_kernel(DataType type, Index side, Index stride) {
  if (side == 3 && stride <= 2) return stride == 1 ? kernel<3, 1>(type) : kernel<3, 2>(type);
  if (side == 5 && stride <= 2) return stride == 1 ? kernel<5, 1>(type) : kernel<5, 2>(type);
  if (side == 7 && stride == 1) return kernel<7, 1>(type);
  return std::nullopt;
}

}  // namespace
}  // namespace ranvier::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::kernels {

std::optional<SquareDepthwiseKernel> square_depthwise_kernel(Isa isa, DataType type, Index side,
                                                             Index stride) {
  if (base_of(isa) == Isa::avx512_bf16 && type != DataType::bfloat16) isa = Isa::avx512;
  return RANVIER_CHOOSE(isa, find_kernel)(type, side, stride);
}

}  // namespace ranvier::kernels
#endif
