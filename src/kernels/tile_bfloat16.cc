// The tiles that multiply pairs of bfloat16, and can round their sums to it in registers.

#define RANVIER_SKIPPED_TARGETS (HWY_AVX2 | HWY_AVX3 | HWY_SVE)
#define RANVIER_EXTRA_TARGETS HWY_AVX3_ZEN4
#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/tile_bfloat16.cc"
#include <hwy/foreach_target.h>

#include <array>

#include "kernels/round-inl.h"
#include "kernels/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ranvier::kernels::HWY_NAMESPACE {
namespace {

#if HWY_TARGET == HWY_AVX3_ZEN4 && HWY_NATIVE_DOT_BF16

constexpr int lanes = hn::MaxLanes(Floats());
using Pairs = hn::Repartition<hwy::bfloat16_t, Floats>;

HWY_INLINE Vector add_products(Vector a, const StepPlace& place, int vector, Vector sum) {
  const Vector b = load(reinterpret_cast<const float*>(place.b) + Index{vector} * lanes);
#if HWY_COMPILER_CLANG && HWY_COMPILER_CLANG < 2000
  // Clang 17 crashes on a shuffle of bfloat16. Highway, too, avoids that type before Clang 20.
  asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
  return sum;
#else
  Vector unused = hn::Zero(Floats());
  return hn::ReorderWidenMulAccumulate(Floats(), hn::BitCast(Pairs(), a), hn::BitCast(Pairs(), b),
                                       sum, unused);
#endif
}

/// For sums that the CPU's own rounding would flush to zero.
HWY_NOINLINE void round_exactly(const Vector* sums, Index rows, const TileArguments& arguments,
                                Index first_row) {
  const RoundedOutput& output = arguments.rounded;
  for (Index row = first_row; row < first_row + rows; ++row) {
    BFloat16* const to = reinterpret_cast<BFloat16*>(output.values) + output.rows[row];
    for_each_vector(arguments.columns,
                    [&](Index at, auto count) HWY_ATTR { store(*sums++, to + at, count); });
  }
}

/// One instruction rounds two vectors.
template <int Vectors>
HWY_INLINE void round_row(const Vector* sums, std::uint16_t* to, Index last) {
  if constexpr (Vectors == 1) {
    const auto rounded = hn::DemoteTo(hn::Rebind<hwy::bfloat16_t, Floats>(), sums[0]);
    store_lanes(hn::BitCast(Halves<Floats>(), rounded), Halves<Floats>(), to, last);
  } else {
    const hn::RebindToUnsigned<Pairs> halves;
    const auto rounded = hn::BitCast(halves, hn::OrderedDemote2To(Pairs(), sums[0], sums[1]));
    if constexpr (Vectors == 2) {
      store_lanes(rounded, halves, to, lanes + last);
    } else {
      store_lanes(rounded, halves, to, Whole{});
      round_row<Vectors - 2>(sums + 2, to + Index{2} * lanes, last);
    }
  }
}

struct RoundingStep : BroadcastShape {
  static constexpr bool rounds = true;
  static constexpr bool needs_padding = true;
  /// A sum waits six cycles, in which a core starts twelve products.
  static constexpr int shallow_sums = 18;

  template <int Vectors, std::size_t Count>
  static HWY_INLINE void finish_rounded(const TileArguments& arguments, Index first_row, Index last,
                                        std::array<Vector, Count> sums) {
    constexpr int rows = Count / Vectors;
    const RoundedOutput output = arguments.rounded;
    const Index* const offsets = output.rows + first_row;
    if (const auto* const addend = reinterpret_cast<const BFloat16*>(output.addend)) {
      HWY_UNROLL(32)
      for (int i = 0; i < rows * Vectors; ++i) {
        const BFloat16* const from = addend + offsets[i / Vectors] + Index{i % Vectors} * lanes;
        sums[i] = hn::Add(sums[i], i % Vectors + 1 < Vectors ? load(from) : load(from, last));
      }
    }
    if (arguments.finish.clamps) {
      HWY_UNROLL(32)
      for (Vector& sum : sums) sum = clamp(sum, arguments.finish);
    }
    if (output.may_be_subnormal) {
      __mmask16 subnormals = 0;
      HWY_UNROLL(32)
      for (const Vector sum : sums) subnormals = _kor_mask16(subnormals, subnormal_lanes(sum));
      if (HWY_UNLIKELY(subnormals != 0)) {
        Vector spilled[Count];
        HWY_UNROLL(32)
        for (int i = 0; i < rows * Vectors; ++i) spilled[i] = sums[i];
        round_exactly(spilled, rows, arguments, first_row);
        return;
      }
    }
    HWY_UNROLL(16)
    for (int row = 0; row < rows; ++row)
      round_row<Vectors>(&sums[row * Vectors], output.values + offsets[row], last);
  }
};

struct BroadcastStep : RoundingStep {
  static constexpr int max_rows(int vectors) {
    return vectors == 1 ? 12 : BroadcastShape::max_rows(vectors);
  }

  static HWY_INLINE Vector apply(const StepPlace& place, LaneGroups /*groups*/, int vector,
                                 Whole /*count*/, Vector sum) {
    return add_products(broadcast_word(place.a + place.at), place, vector, sum);
  }
};

struct GroupShape : RoundingStep {
  static constexpr bool lanewise = true;
  static constexpr bool prefetches = false;
  static constexpr int max_rows(int /*vectors*/) { return 5; }
};

/// Each vector is one group, so its input is a broadcast.
struct VectorGroupStep : GroupShape {
  static HWY_INLINE Vector apply(const StepPlace& place, LaneGroups /*groups*/, int vector,
                                 Whole /*count*/, Vector sum) {
    const std::byte* const group = place.a + Index{vector} * lanes * sizeof(BFloat16);
    return add_products(broadcast_word(group + place.at), place, vector, sum);
  }
};

/// A vector has several groups, and a shuffle gives each its own pair of inputs.
struct NarrowGroupStep : GroupShape {
  static HWY_INLINE Vector apply(const StepPlace& place, LaneGroups groups, int vector,
                                 Whole /*count*/, Vector sum) {
    const hn::RebindToSigned<Floats> ints;
    // The compiler would otherwise load all the rows' inputs before the steps, and spill them.
    Index segment = place.segment;
    asm("" : "+r"(segment) : "r"(place.at));
    const auto* const inputs = reinterpret_cast<const std::uint16_t*>(place.a + segment);
    const Vector pairs =
        hn::ResizeBitCast(Floats(), hn::LoadU(Halves<Floats>(), inputs + Index{vector} * lanes));
    const auto first_pairs =
        hn::ShiftRight<1>(hn::And(hn::Iota(ints, 0), hn::Set(ints, -groups.inputs)));
    const auto pair = static_cast<std::int32_t>((place.at - place.segment) >> 2);
    const auto sources = hn::IndicesFromVec(Floats(), hn::Add(first_pairs, hn::Set(ints, pair)));
    return add_products(hn::TableLookupLanes(pairs, sources), place, vector, sum);
  }
};

/// The product instruction gives no subnormal. Adding a number of 2^-100 or more to its result
/// gives none either, as whatever cancels that is a multiple of 2^-124.
bool may_be_subnormal(const TileArguments& arguments) {
  const Finish& finish = arguments.finish;
  const auto is_tiny = [](Vector x) HWY_ATTR {
    const Vector size = hn::Abs(x);
    return !hn::AllFalse(Floats(), hn::And(hn::Gt(size, hn::Zero(Floats())),
                                           hn::Lt(size, hn::Set(Floats(), 0x1p-100F))));
  };
  if (finish.addend != nullptr || arguments.rounded.addend != nullptr) return true;
  bool tiny = is_tiny(hn::Set(Floats(), finish.lower)) || is_tiny(hn::Set(Floats(), finish.upper));
  if (finish.bias == nullptr) return tiny;
  for_each_vector(arguments.columns, [&](Index at, auto count) HWY_ATTR {
    tiny |= is_tiny(load(finish.bias + at, count));
  });
  return tiny;
}

template <class Step>
void run_rounding(const TileArguments& given) {
  if (given.rounded.values == nullptr || may_be_subnormal(given)) {
    run<Step>(given);
    return;
  }
  TileArguments arguments = given;
  arguments.rounded.may_be_subnormal = false;
  run<Step>(arguments);
}

template <class Step>
Tile rounding_tile() {
  Tile tile = tile_of<Step>(DataType::bfloat16);
  tile.run = run_rounding<Step>;
  tile.rounds_to = DataType::bfloat16;
  return tile;
}

std::optional<Tile> find_tile(Index group_width) {
  if (group_width == 0) return rounding_tile<BroadcastStep>();
  if (group_width == lanes) return rounding_tile<VectorGroupStep>();
  if (group_width % 2 == 0 && lanes % group_width == 0) return rounding_tile<NarrowGroupStep>();
  return std::nullopt;
}

#else

std::optional<Tile> find_tile(Index /*group_width*/) { return std::nullopt; }

#endif

}  // namespace
}  // namespace ranvier::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::kernels {

std::optional<Tile> bfloat16_tile(Isa isa, Index group_width) {
  return RANVIER_CHOOSE(isa, find_tile)(group_width);
}

}  // namespace ranvier::kernels
#endif
