#include "kernels/spread.h"

#define RANVIER_SKIPPED_TARGETS HWY_SVE  // It keeps arrays of vectors.
#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/spread.cc"
#include <hwy/foreach_target.h>

#include "kernels/byte_products-inl.h"
#include "kernels/fetch.h"

HWY_BEFORE_NAMESPACE();
namespace ranvier::kernels::HWY_NAMESPACE {
namespace {

constexpr Index quad_lanes = hn::MaxLanes(Sums());
constexpr int cell_vectors = SpreadKernels::max_vectors;

/// Reads a line's pixels, and writes its cells one after another.
template <class Products, class Count>
class Spreader {
 public:
  HWY_INLINE Spreader(const SpreadLine& line, Count channels)
      : line_(line), channels_(channels), to_(reinterpret_cast<std::int32_t*>(line.cells)) {}

  HWY_INLINE void spread_taps() {
    const Index span = (line_.taps - 1) * line_.dilation;
    const auto spread_cell = [&](bool checks) HWY_ATTR {
      const auto quads =
          interleaved_quads([&](Index tap) HWY_ATTR { return pixel(tap, checks); }, line_.taps);
      unrolled<cell_vectors>([&](int v) HWY_ATTR {
        if (is_within(v * quad_lanes, channels_)) put(quads[v]);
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
    const auto steps = static_cast<std::int32_t>(line_.group_width / 4);
    const auto group_starts = hn::And(dealt_words(), hn::Set(Sums(), -steps));
    for (; line_.count > 0; next_cell()) {
      const Quads words = pixel(0, true);
      for (std::int32_t step = 0; step < steps; ++step) {
        const auto sources = hn::Add(group_starts, hn::Set(Sums(), step));
        put(hn::TableLookupLanes(words, hn::IndicesFromVec(Sums(), sources)));
      }
    }
  }

 private:
  HWY_INLINE Quads pixel(Index tap, bool checks) const {
    const Index at = line_.first + tap * line_.dilation;
    if (checks && (at < 0 || at >= line_.inside))
      return hn::BitCast(Sums(), hn::Set(Bytes(), line_.zero));
    const auto bytes =
        load_bytes(Bytes(), line_.input + (line_.offset + tap * line_.tap_step), channels_);
    return hn::BitCast(Sums(), hn::Xor(bytes, hn::Set(Bytes(), line_.flip)));
  }

  HWY_INLINE void put(Quads bytes) {
    unrolled<Products::parts>([&](int part) HWY_ATTR {
      hn::Store(Products::unsigned_part(bytes, part), Sums(), to_);
      to_ += quad_lanes;
    });
  }

  HWY_INLINE void next_cell() {
    fetch<Cache::first>(line_.input, line_.offset + line_.ahead);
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

/// Or else the compiler would load it again for each product.
HWY_INLINE void keep_in_register([[maybe_unused]] Quads& value) {
#if HWY_ARCH_X86
  asm("" : "+v"(value.raw));
#endif
}

/// Transposes each block of 128 bits across the four vectors.
HWY_INLINE std::array<Quads, 4> transposed_blocks(const std::array<Quads, 4>& rows) {
  const hn::Repartition<std::int64_t, Sums> d;
  const std::array near{hn::BitCast(d, hn::InterleaveLower(Sums(), rows[0], rows[1])),
                        hn::BitCast(d, hn::InterleaveUpper(Sums(), rows[0], rows[1]))};
  const std::array far{hn::BitCast(d, hn::InterleaveLower(Sums(), rows[2], rows[3])),
                       hn::BitCast(d, hn::InterleaveUpper(Sums(), rows[2], rows[3]))};
  return zipped(d, near, far);
}

void regroup(const std::int32_t* weights, Index steps, std::int32_t* to) {
  for (Index at = 0; at < steps * cell_vectors * quad_lanes; at += cell_vectors * quad_lanes) {
    std::array<Quads, cell_vectors> step;  // NOLINT(*-member-init)
    unrolled<cell_vectors>(
        [&](int v) HWY_ATTR { step[v] = hn::LoadU(Sums(), weights + at + v * quad_lanes); });
    step = transposed_blocks(step);
    unrolled<cell_vectors>([&](int v)
                               HWY_ATTR { hn::Store(step[v], Sums(), to + at + v * quad_lanes); });
  }
}

/// If it is `Grouped`, a lane's four vectors are four neighbouring channels, which share inputs.
template <class Products, int Vectors, bool Grouped>
class SpreadTile {
 public:
  static constexpr int outputs = vector_registers == 16 && Vectors == 4 ? 2 : max_spread_outputs;

  HWY_INLINE SpreadTile(const SpreadRow& row, const std::byte* cells) {
    unrolled<outputs * Vectors>([&](int i) HWY_ATTR {
      sums_[i / Vectors][i % Vectors] = Grouped ? hn::Zero(Sums()) : offsets(row, i % Vectors);
    });
    const std::int32_t* weights = row.weights;
    const Index* step = row.steps;
    do {
      add_step(cells + *step, row.output_step, weights);
      weights += cell_vectors * quad_lanes;
    } while (++step != row.steps + row.step_count);
  }

  /// Calls `visit` with the sums of each of the first `count` outputs.
  template <class Visit>
  HWY_INLINE void for_each_output(const SpreadRow& row, Index count, const Visit& visit) {
    unrolled<outputs>([&](int output) HWY_ATTR {
      if (output > 0 && output >= count) return;
      auto& sums = sums_[output];
      if constexpr (Grouped) {
        sums = transposed_blocks(sums);
        unrolled<Vectors>([&](int v) HWY_ATTR { sums[v] = hn::Add(sums[v], offsets(row, v)); });
      }
      visit(sums);
    });
  }

 private:
  static HWY_INLINE Quads offsets(const SpreadRow& row, int v) {
    return hn::Load(Sums(), row.offsets + v * quad_lanes);
  }

  HWY_INLINE void add_step(const std::byte* cells, Index output_step, const std::int32_t* weights) {
    unrolled<Vectors * Products::parts>([&](int i) HWY_ATTR {
      const int v = i / Products::parts;
      const int part = i % Products::parts;
      Quads factor = Products::signed_part(hn::LoadU(Sums(), weights + v * quad_lanes), part);
      keep_in_register(factor);
      unrolled<outputs>([&](int output) HWY_ATTR {
        const auto* const cell =
            reinterpret_cast<const std::int32_t*>(cells + output * output_step);
        Quads& sum = sums_[output][v];
        sum =
            Products::add(sum, hn::Load(Sums(), cell + (Grouped ? part : i) * quad_lanes), factor);
      });
    });
  }

  std::array<std::array<Quads, Vectors>, outputs> sums_;
};

template <class Outputs, class Visit>
HWY_INLINE void for_each_output(const SpreadRow& row, const Visit& visit) {
  const std::byte* cells = row.cells;
  for (Index left = row.outputs; left > 0; left -= Outputs::outputs) {
    Outputs(row, cells).for_each_output(row, left, visit);
    cells += Outputs::outputs * row.output_step;
  }
}

// These copy their arguments, since a store could change anything else.

template <class Outputs>
HWY_NOINLINE HWY_FLATTEN void multiply_to_bytes(const SpreadRow& given) {
  const SpreadRow row = given;
  const ByteSteps steps = row.ending->steps;
  const float* const multipliers = row.ending->multipliers;
  const float* const biases = row.ending->biases;
  std::uint8_t* to = row.ending->bytes;
  for_each_output<Outputs>(row, [&](const auto& sums) HWY_ATTR {
    std::array<Quads, cell_vectors> levels;  // NOLINT(*-member-init)
    unrolled<cell_vectors>([&](int v) HWY_ATTR {
      levels[v] =
          first_level(hn::MulAdd(hn::ConvertTo(Floats(), sums[v]),
                                 load(multipliers + v * quad_lanes), load(biases + v * quad_lanes)),
                      steps);
    });
    store_levels(levels, steps.zero_point, to, Whole{});
    to += row.bytes_stride;
  });
}

template <class Outputs>
HWY_NOINLINE HWY_FLATTEN void multiply_to_sums(const SpreadRow& given) {
  const SpreadRow row = given;
  std::int32_t* to = row.sums;
  for_each_output<Outputs>(
      row, [&]<std::size_t Vectors>(const std::array<Quads, Vectors>& sums) HWY_ATTR {
        unrolled<Vectors>([&](int v) HWY_ATTR { hn::Store(sums[v], Sums(), to + v * quad_lanes); });
        to += cell_vectors * quad_lanes;
      });
}

template <class Products, bool Grouped>
void multiply_cells(const SpreadRow& row) {
  using Outputs = SpreadTile<Products, cell_vectors, Grouped>;
  if (row.ending != nullptr) return multiply_to_bytes<Outputs>(row);
  if constexpr (!Grouped) {
    if (row.channels <= 2 * quad_lanes)
      return multiply_to_sums<SpreadTile<Products, 2, false>>(row);
  }
  multiply_to_sums<Outputs>(row);
}

void subtract_scaled(const SpreadRow& row, const std::int32_t* terms, const std::int32_t* factors) {
  for (Index output = 0; output < row.outputs; ++output) {
    for (Index channel = 0; channel < row.channels; channel += quad_lanes) {
      const Index at = output * cell_vectors * quad_lanes + channel;
      hn::Store(hn::NegMulAdd(hn::Load(Sums(), terms + at), hn::LoadU(Sums(), factors + channel),
                              hn::Load(Sums(), row.sums + at)),
                Sums(), row.sums + at);
    }
  }
}

SpreadKernels find_spread_kernels(Isa isa, bool grouped) {
  return with_byte_products(isa, [&]<class P>(P /*products*/) {
    return SpreadKernels{
        spread<P>,       grouped ? multiply_cells<P, true> : multiply_cells<P, false>,
        subtract_scaled, grouped ? regroup : nullptr,
        quad_lanes,      P::parts};
  });
}

}  // namespace
}  // namespace ranvier::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::kernels {

SpreadKernels spread_kernels(Isa isa, bool grouped) {
  return RANVIER_CHOOSE(isa, find_spread_kernels)(isa, grouped);
}

}  // namespace ranvier::kernels
#endif
