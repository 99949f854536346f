#include "kernels/spread.h"

#define RANVIER_SKIPPED_TARGETS HWY_SVE  // It keeps arrays of vectors.
#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/spread.cc"
#include <hwy/foreach_target.h>

#include "kernels/byte_products-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ranvier::kernels::HWY_NAMESPACE {
namespace {

constexpr int quad_lanes = hn::MaxLanes(Sums());
constexpr int cell_vectors = SpreadKernels::max_vectors;

/// Reads a line's pixels, and writes its cells one after another.
template <class Products, class Count>
class Spreader {
 public:
  HWY_INLINE Spreader(const SpreadLine& line, Count channels)
      : line_(line), channels_(channels), to_(reinterpret_cast<std::int32_t*>(line.cells)) {}

  /// Interleaving works within blocks of 128 bits, so each pixel's words are first dealt out to
  /// the blocks that will leave the channels in order.
  HWY_INLINE void spread_taps() {
    const auto lane = hn::Iota(Sums(), 0);
    const auto dealt = hn::IndicesFromVec(
        Sums(), hn::MulAdd(hn::And(lane, hn::Set(Sums(), 3)), hn::Set(Sums(), quad_lanes / 4),
                           hn::ShiftRight<2>(lane)));
    const Index span = (line_.taps - 1) * line_.dilation;
    const auto spread_cell = [&](bool checks) HWY_ATTR {
      const auto tap = [&](Index index) HWY_ATTR {
        const Quads words = pixel(index, checks);
        return hn::BitCast(Bytes(), quad_lanes > 4 ? hn::TableLookupLanes(words, dealt) : words);
      };
      const auto first = tap(0);
      const auto second = line_.taps > 1 ? tap(1) : first;
      const auto third = line_.taps > 2 ? tap(2) : first;
      const auto fourth = line_.taps > 3 ? tap(3) : first;
      const hn::Repartition<std::uint16_t, Floats> d;
      const std::array near{hn::BitCast(d, hn::InterleaveLower(Bytes(), first, second)),
                            hn::BitCast(d, hn::InterleaveUpper(Bytes(), first, second))};
      const std::array far{hn::BitCast(d, hn::InterleaveLower(Bytes(), third, fourth)),
                           hn::BitCast(d, hn::InterleaveUpper(Bytes(), third, fourth))};
      put([&](int v) HWY_ATTR {
        return hn::BitCast(Sums(), v % 2 == 0 ? hn::InterleaveLower(d, near[v / 2], far[v / 2])
                                              : hn::InterleaveUpper(d, near[v / 2], far[v / 2]));
      });
    };
    for (; line_.count > 0; next_cell()) {
      if (HWY_LIKELY(line_.first >= 0 && line_.first + span < line_.inside)) {
        spread_cell(false);
      } else {
        spread_cell(true);
      }
    }
  }

  HWY_INLINE void spread_groups() {
    const auto width = static_cast<std::int32_t>(line_.group_width);
    const auto group_starts =
        hn::ShiftRight<2>(hn::And(hn::Iota(Sums(), 0), hn::Set(Sums(), -width)));
    for (; line_.count > 0; next_cell()) {
      const Quads words = pixel(0, true);
      for (std::int32_t step = 0; step < width / 4; ++step) {
        const auto sources = hn::Add(group_starts, hn::Set(Sums(), step));
        put([&](int v) HWY_ATTR {
          const auto moved = hn::Add(sources, hn::Set(Sums(), v * quad_lanes / 4));
          return hn::TableLookupLanes(words, hn::IndicesFromVec(Sums(), moved));
        });
      }
    }
  }

 private:
  HWY_INLINE Quads pixel(Index tap, bool checks) const {
    const Index at = line_.first + tap * line_.dilation;
    if (checks && (at < 0 || at >= line_.inside))
      return hn::BitCast(Sums(), hn::Set(Bytes(), line_.zero));
    const auto bytes =
        load_lanes(Bytes(), line_.input + (line_.offset + tap * line_.tap_step), channels_);
    return hn::BitCast(Sums(), hn::Xor(bytes, hn::Set(Bytes(), line_.flip)));
  }

  template <class Make>
  HWY_INLINE void put(const Make& make) {
    unrolled<cell_vectors>([&](int v) HWY_ATTR {
      if (!is_within(v * quad_lanes, channels_)) return;
      const Quads bytes = make(v);
      unrolled<Products::parts>([&](int part) HWY_ATTR {
        hn::Store(Products::unsigned_part(bytes, part), Sums(), to_);
        to_ += quad_lanes;
      });
    });
  }

  HWY_INLINE void next_cell() {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): it may point past the end, where no pointer can.
    __builtin_prefetch(
        reinterpret_cast<const void*>(reinterpret_cast<std::uintptr_t>(line_.input) +
                                      static_cast<std::uintptr_t>(line_.offset + line_.ahead)));
    --line_.count;
    line_.first += line_.spacing;
    line_.offset += line_.cell_step;
  }

  SpreadLine line_;
  Count channels_;
  std::int32_t* to_;
};

template <class Products>
HWY_FLATTEN void spread(const SpreadLine& line) {
  const auto with = [&](auto channels) HWY_ATTR {
    Spreader<Products, decltype(channels)> spreader(line, channels);
    line.group_width == 1 ? spreader.spread_taps() : spreader.spread_groups();
  };
  line.channels == cell_vectors* quad_lanes ? with(Whole{}) : with(line.channels);
}

template <class Products, int Vectors>
class SpreadTile {
 public:
  static constexpr int outputs =
      std::min<int>(max_spread_outputs, (vector_registers * 5 / 8) / Vectors);

  HWY_INLINE SpreadTile(const SpreadRow& row, const std::byte* cells) {
    unrolled<outputs * Vectors>([&](int i) HWY_ATTR {
      sums_[i / Vectors][i % Vectors] = hn::LoadU(Sums(), row.offsets + i % Vectors * quad_lanes);
    });
    const std::byte* weights = row.weights;
    const Index* step = row.steps;
    do {
      add_step(cells + *step, row.output_step, reinterpret_cast<const std::int32_t*>(weights));
      weights += row.weights_stride;
    } while (++step != row.steps + row.step_count);
  }

  /// Calls `visit` with the sums of each of the first `count` outputs.
  template <class Visit>
  HWY_INLINE void for_each_output(Index count, const Visit& visit) const {
    unrolled<outputs>([&](int output) HWY_ATTR {
      if (output == 0 || output < count) visit(sums_[output]);
    });
  }

 private:
  HWY_INLINE void add_step(const std::byte* cells, Index output_step, const std::int32_t* weights) {
    unrolled<Vectors * Products::parts>([&](int i) HWY_ATTR {
      const int v = i / Products::parts;
      const Quads factor =
          Products::signed_part(hn::LoadU(Sums(), weights + v * quad_lanes), i % Products::parts);
      unrolled<outputs>([&](int output) HWY_ATTR {
        const auto* const cell =
            reinterpret_cast<const std::int32_t*>(cells + output * output_step);
        Quads& sum = sums_[output][v];
        sum = Products::add(sum, hn::Load(Sums(), cell + i * quad_lanes), factor);
      });
    });
  }

  std::array<std::array<Quads, Vectors>, outputs> sums_;
};

template <class Products, int Vectors, class Visit>
HWY_INLINE void for_each_output(const SpreadRow& row, const Visit& visit) {
  using Outputs = SpreadTile<Products, Vectors>;
  const std::byte* cells = row.cells;
  for (Index left = row.outputs; left > 0; left -= Outputs::outputs) {
    Outputs(row, cells).for_each_output(left, visit);
    cells += Outputs::outputs * row.output_step;
  }
}

// These copy their arguments, since a store could change anything else.

template <class Products, int Vectors>
HWY_FLATTEN void multiply_to_bytes(const SpreadRow& given) {
  const SpreadRow row = given;
  const ByteSteps steps = row.ending->steps;
  const float* const multipliers = row.ending->multipliers;
  const float* const biases = row.ending->biases;
  std::uint8_t* to = row.ending->bytes;
  for_each_output<Products, Vectors>(row, [&](const auto& sums) HWY_ATTR {
    std::array<Quads, Vectors> levels;  // NOLINT(*-member-init)
    unrolled<Vectors>([&](int v) HWY_ATTR {
      levels[v] =
          first_level(hn::MulAdd(hn::ConvertTo(Floats(), sums[v]),
                                 load(multipliers + v * quad_lanes), load(biases + v * quad_lanes)),
                      steps);
    });
    store_levels(levels, steps.zero_point, to, Whole{});
    to += row.bytes_stride;
  });
}

template <class Products, int Vectors>
HWY_FLATTEN void multiply_to_sums(const SpreadRow& given) {
  const SpreadRow row = given;
  std::int32_t* to = row.sums;
  for_each_output<Products, Vectors>(row, [&](const auto& sums) HWY_ATTR {
    unrolled<Vectors>([&](int v) HWY_ATTR {
      const Index at = v * quad_lanes;
      hn::Store(row.factors == nullptr ? sums[v]
                                       : hn::NegMulAdd(sums[v], hn::LoadU(Sums(), row.factors + at),
                                                       hn::Load(Sums(), to + at)),
                Sums(), to + at);
    });
    to += cell_vectors * quad_lanes;
  });
}

template <class P>
void multiply_cells(const SpreadRow& row) {
  using Multiply = void (*)(const SpreadRow&);
  static constexpr Multiply to_bytes[] = {multiply_to_bytes<P, 1>, multiply_to_bytes<P, 2>,
                                          multiply_to_bytes<P, 3>, multiply_to_bytes<P, 4>};
  static constexpr Multiply to_sums[] = {multiply_to_sums<P, 1>, multiply_to_sums<P, 2>,
                                         multiply_to_sums<P, 3>, multiply_to_sums<P, 4>};
  (row.ending != nullptr ? to_bytes : to_sums)[(row.channels - 1) / quad_lanes](row);
}

SpreadKernels find_spread_kernels(Isa isa) {
  return with_byte_products(isa, []<class Products>(Products /*products*/) {
    return SpreadKernels{spread<Products>, multiply_cells<Products>, quad_lanes, Products::parts};
  });
}

}  // namespace
}  // namespace ranvier::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::kernels {

SpreadKernels spread_kernels(Isa isa) { return RANVIER_CHOOSE(isa, find_spread_kernels)(isa); }

}  // namespace ranvier::kernels
#endif
