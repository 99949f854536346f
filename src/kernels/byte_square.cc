// A step takes four rows of one column of the window. The fifth row of a 5x5 kernel takes two more
// steps, along that row.
//
// Interleaving leaves the channels out of order, and narrowing the results puts them back. So only
// the weights and the other terms are reordered, once for the rectangle.

#include "kernels/byte_square.h"

#define RANVIER_SKIPPED_TARGETS HWY_SVE  // It keeps arrays of vectors.
#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/byte_square.cc"
#include <hwy/foreach_target.h>

#include <bit>

#include "kernels/byte_products-inl.h"
#include "kernels/fetch.h"

HWY_BEFORE_NAMESPACE();
namespace ranvier::kernels::HWY_NAMESPACE {
namespace {

constexpr Index square_channels = hn::MaxLanes(Bytes());

/// The lanes for all the channels of a vector of bytes.
using Channels = std::array<Quads, 4>;

/// Where four values start, for a channel that may be past the panel's end.
struct ChannelPlace {
  Index width;  ///< The channels repeat after this power of two.
  Index last;

  Index operator()(Index channel) const { return std::min(channel & (width - 1), last); }
};

/// Each block of 128 bits has four channels' values, from `first` on and 16 apart.
template <class D>
HWY_INLINE hn::Vec<D> load_blocks(D d, const hn::TFromD<D>* values, Index first,
                                  ChannelPlace place) {
  if constexpr (hn::MaxLanes(D()) == 4) {
    return hn::LoadU(d, values + place(first));
  } else {
    const hn::Half<D> half;
    return hn::Combine(d, load_blocks(half, values, first + 4 * hn::MaxLanes(half), place),
                       load_blocks(half, values, first, place));
  }
}

/// The weights and the ending of a panel, in the order of interleaved channels.
template <class Products, int Side, int Stride>
class SquareTerms {
 public:
  static constexpr int steps = Side == 3 ? 3 : 7;

  HWY_INLINE SquareTerms(const ByteRectangle& rectangle, Index width) {
    const IntegerEnding& ending = *rectangle.ending;
    const ChannelPlace place{width, (rectangle.channels - 1) / 4 * 4};
    const auto padding = hn::Set(Bytes(), static_cast<std::uint8_t>(ending.input_zero));
#pragma GCC unroll 1
    for (int v = 0; v < 4; ++v) {
      multipliers_[v] = load_blocks(Floats(), ending.multipliers, Index{4} * v, place);
      biases_[v] = load_blocks(Floats(), ending.biases, Index{4} * v, place);
      const auto weights = arrange(rectangle.weights, v, place);
      Quads sum = hn::Zero(Sums());
      unrolled<steps>([&](int step) HWY_ATTR {
        sum = add_products<Products>(sum, hn::BitCast(Sums(), padding), weights[step]);
        unrolled<Products::parts>([&](int part) HWY_ATTR {
          weights_[step][v][part] = Products::signed_part(weights[step], part);
        });
      });
      offsets_[v] = hn::Neg(sum);
    }
    const ByteSteps& bounds = ending.steps;
    const auto rounded = [](float bound) {
      return std::bit_cast<std::int32_t>(bound + rounding_addend);
    };
    lower_ = bounds.lower;
    lowest_ = rounded(bounds.lower);
    range_ = static_cast<std::uint8_t>(rounded(bounds.upper) - lowest_);
    lowest_byte_ = static_cast<std::uint8_t>(lowest_ + bounds.zero_point);
  }

  HWY_INLINE Channels offsets() const { return offsets_; }

  HWY_INLINE void add(Channels& sums, const Channels& inputs, int step) const {
    unrolled<4 * Products::parts>([&](int i) HWY_ATTR {
      const int v = i / Products::parts;
      const int part = i % Products::parts;
      sums[v] =
          Products::add(sums[v], Products::unsigned_part(inputs[v], part), weights_[step][v][part]);
    });
  }

  /// Levels count from the lower bound while they are narrowed, with saturation.
  HWY_INLINE hn::Vec<Bytes> bytes(const Channels& sums) const {
    const auto level = [&](int v) HWY_ATTR {
      const Vector value =
          hn::MulAdd(hn::ConvertTo(Floats(), sums[v]), multipliers_[v], biases_[v]);
      const Vector rounded =
          hn::Add(hn::Max(value, hn::Set(Floats(), lower_)), hn::Set(Floats(), rounding_addend));
      return hn::Sub(hn::BitCast(Sums(), rounded), hn::Set(Sums(), lowest_));
    };
    const hn::Repartition<std::int16_t, Floats> halves;
    const auto levels =
        hn::ReorderDemote2To(Bytes(), hn::ReorderDemote2To(halves, level(0), level(1)),
                             hn::ReorderDemote2To(halves, level(2), level(3)));
    return hn::Add(hn::Min(levels, hn::Set(Bytes(), range_)), hn::Set(Bytes(), lowest_byte_));
  }

 private:
  /// Vector `v` of each step, from words that hold four taps along a row.
  static HWY_INLINE std::array<Quads, steps> arrange(const std::int32_t* words, int v,
                                                     ChannelPlace place) {
    constexpr int row_words = (Side + 3) / 4;
    std::array<Quads, std::size_t{Side} * row_words> given;  // NOLINT(*-member-init)
    unrolled<Side * row_words>([&](int i) HWY_ATTR {
      given[i] = load_blocks(Sums(), words + i * square_channels, Index{4} * v, place);
    });
    std::array<Quads, steps> weights;  // NOLINT(*-member-init)
    weights.fill(hn::Zero(Sums()));
    unrolled<Side * Side>([&](auto tap) HWY_ATTR {
      constexpr int y = tap / Side;
      constexpr int x = tap % Side;
      constexpr int step = y < 4 ? x : x == 0 ? 5 : 6;
      constexpr int byte = y < 4 ? y : x == 0 ? Stride - 1 : x - 1;
      const Quads weight =
          hn::And(hn::ShiftRight<8 * (x % 4)>(given[y * row_words + x / 4]), hn::Set(Sums(), 0xFF));
      weights[step] = hn::Or(weights[step], hn::ShiftLeft<8 * byte>(weight));
    });
    return weights;
  }

  std::array<std::array<std::array<Quads, Products::parts>, 4>, steps> weights_;
  Channels offsets_;
  std::array<Vector, 4> multipliers_;
  std::array<Vector, 4> biases_;
  float lower_;
  std::int32_t lowest_;
  std::uint8_t range_;
  std::uint8_t lowest_byte_;
};

/// A row of inputs. One of padding is a single pixel, which is read again and again. The address is
/// an integer because the first tap may be padding, and so lie where no pointer can.
struct InputRow {
  Index start;
  Index moves;  ///< All ones, or zero for padding.

  static Index address(const std::uint8_t* byte) { return reinterpret_cast<std::intptr_t>(byte); }
  const std::uint8_t* at(Index offset) const {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return reinterpret_cast<const std::uint8_t*>(start + (offset & moves));
  }
};

/// The inputs for a row of outputs, or for two rows in the halves of each vector.
template <int Side, int Rows, class Count>
class SquareInputs {
 public:
  using Pixel = hn::CappedTag<std::uint8_t, square_channels / Rows>;

  HWY_INLINE SquareInputs(const ByteRectangle& rectangle, std::array<Index, 2> outputs,
                          const std::uint8_t* padding, Count channels)
      : padding_(padding),
        first_(rectangle.across.first),
        inside_(static_cast<std::size_t>(rectangle.across.inside)),
        step_(rectangle.across.input_step),
        ahead_(Rows * rectangle.down.stride * rectangle.down.input_step),
        flip_(hn::Set(Bytes(), rectangle.flip)),
        channels_(channels) {
    const ByteRectangle::Axis& down = rectangle.down;
    unrolled<Side * Rows>([&](int i) {
      const Index row = outputs[i % Rows] * down.stride + i / Rows;
      const Index start =
          InputRow::address(rectangle.input) + rectangle.offset + row * down.input_step;
      rows_[i / Rows][i % Rows] = down.first + row >= 0 && down.first + row < down.inside
                                      ? InputRow{start, -1}
                                      : InputRow{InputRow::address(padding), 0};
    });
  }

  /// The first four rows at column `x`, which counts from the first tap.
  HWY_INLINE Channels column(Index x) const {
    if (HWY_UNLIKELY(!holds(x))) {
      const Quads zero = hn::BitCast(Sums(), zeros());
      return {zero, zero, zero, zero};
    }
    const auto third = pixels(2, x);
    return interleaved_blocks(pixels(0, x), pixels(1, x), third,
                              Side > 3 ? pixels(Side - 2, x) : third);
  }

  /// Four pixels of the last row, from `x` on. One before the first tap is not read.
  HWY_INLINE Channels last_row(Index x) const {
    const auto at = [&](Index each) HWY_ATTR {
      return HWY_LIKELY(each >= 0 && holds(each)) ? pixels(Side - 1, each) : zeros();
    };
    return interleaved_blocks(at(x), at(x + 1), at(x + 2), at(x + 3));
  }

  /// For the next rows of outputs.
  HWY_INLINE void fetch_below(int tap, Index x) const {
    unrolled<Rows>([&](int row) { fetch<Cache::first>(rows_[tap][row].at(x * step_), ahead_); });
  }

 private:
  // NOLINTNEXTLINE(modernize-use-integer-sign-comparison): one comparison checks both ends.
  HWY_INLINE bool holds(Index x) const { return static_cast<std::size_t>(first_ + x) < inside_; }
  HWY_INLINE hn::Vec<Bytes> zeros() const { return hn::Xor(hn::LoadU(Bytes(), padding_), flip_); }

  HWY_INLINE hn::Vec<Bytes> pixels(int tap, Index x) const {
    const auto pixel = [&](int row) HWY_ATTR {
      return load_bytes(Pixel(), rows_[tap][row].at(x * step_), channels_);
    };
    if constexpr (Rows == 1) {
      return hn::Xor(pixel(0), flip_);
    } else {
      return hn::Xor(hn::Combine(Bytes(), pixel(1), pixel(0)), flip_);
    }
  }

  const std::uint8_t* padding_;
  std::array<std::array<InputRow, Rows>, Side> rows_;
  Index first_;
  std::size_t inside_;
  Index step_;
  Index ahead_;
  hn::Vec<Bytes> flip_;
  Count channels_;
};

template <class Products, int Side, int Stride, int Rows, class Count>
HWY_NOINLINE HWY_FLATTEN void sweep_bytes(const ByteRectangle& given, Count channels) {
  using Inputs = SquareInputs<Side, Rows, Count>;
  const ByteRectangle rectangle = given;  // A store could change anything else.
  const SquareTerms<Products, Side, Stride> terms(rectangle, square_channels / Rows);
  HWY_ALIGN std::array<std::uint8_t, square_channels> padding;  // NOLINT(*-member-init)
  padding.fill(static_cast<std::uint8_t>(rectangle.ending->input_zero ^ rectangle.flip));
  std::uint8_t* const output = rectangle.ending->bytes;
  constexpr int kept = Side - Stride;

  for (Index y = 0; y < rectangle.down.outputs; y += Rows) {
    const Index second = std::min(y + 1, rectangle.down.outputs - 1);
    const Inputs inputs(rectangle, {y, second}, padding.data(), channels);
    std::array<Channels, Side> window;  // NOLINT(*-member-init)
    unrolled<kept>([&](int tap) HWY_ATTR { window[tap] = inputs.column(tap); });
    [[maybe_unused]] Channels last_row;  // NOLINT(*-member-init)
    if constexpr (Side == 5) last_row = inputs.last_row(1 - Stride);
    std::uint8_t* to = output + y * rectangle.down.output_step;
    for (Index x = 0; x < rectangle.across.outputs * Stride; x += Stride) {
      Channels sums = terms.offsets();
      unrolled<Side>([&](int tap) HWY_ATTR {
        if (tap >= kept) {
          window[tap] = inputs.column(x + tap);
          unrolled<Stride>([&](int row) { inputs.fetch_below(Side - 1 - row, x + tap); });
        }
        terms.add(sums, window[tap], tap);
        if (tap >= Stride) window[tap - Stride] = window[tap];
      });
      if constexpr (Side == 5) {
        terms.add(sums, last_row, 5);
        last_row = inputs.last_row(x + 1);
        terms.add(sums, last_row, 6);
      }
      const auto bytes = terms.bytes(sums);
      const typename Inputs::Pixel d;
      store_lanes(hn::ResizeBitCast(d, bytes), d, to, channels);
      if constexpr (Rows == 2)
        store_lanes(hn::UpperHalf(d, bytes), d, to + (second - y) * rectangle.down.output_step,
                    channels);
      to += rectangle.across.output_step;
    }
  }
}

template <class Products, int Side, int Stride>
void convolve_bytes(const ByteRectangle& rectangle) {
  const Index channels = rectangle.channels;
  if constexpr (masks_bytes) {
    if (2 * channels <= square_channels)
      return sweep_bytes<Products, Side, Stride, 2>(rectangle, channels);
  } else if (channels == square_channels) {
    return sweep_bytes<Products, Side, Stride, 1>(rectangle, Whole{});
  }
  sweep_bytes<Products, Side, Stride, 1>(rectangle, channels);
}

ByteSquare find_byte_square(Isa isa, Index side, Index stride) {
  return with_byte_products(isa, [&]<class P>(P /*products*/) -> ByteSquare {
    if constexpr (HWY_TARGET != HWY_SSE2) {
      if (stride > 2) return nullptr;
      if (side == 3) return stride == 1 ? convolve_bytes<P, 3, 1> : convolve_bytes<P, 3, 2>;
      if constexpr (vector_registers == 32 && P::parts == 1) {
        if (side == 5) return stride == 1 ? convolve_bytes<P, 5, 1> : convolve_bytes<P, 5, 2>;
      }
    }
    return nullptr;
  });
}

}  // namespace
}  // namespace ranvier::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::kernels {

ByteSquare byte_square_kernel(Isa isa, Index side, Index stride) {
  return RANVIER_CHOOSE(isa, find_byte_square)(isa, side, stride);
}

}  // namespace ranvier::kernels
#endif
