#define RANVIER_SKIPPED_TARGETS HWY_SVE
#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/small.cc"
#include <hwy/foreach_target.h>

#include <array>

#include "kernels/small.h"
#include "kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ranvier::kernels::HWY_NAMESPACE {
namespace {

constexpr bool masks = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3;
constexpr int widest = HWY_MAX_BYTES / 4;

/// Where the vectors of a row of B or C lie.
template <int Lanes, int Vectors>
class Row {
 public:
  using D = hn::FixedTag<float, Lanes>;

  HWY_INLINE explicit Row(Index columns)
      : last_(masks ? Index{Vectors - 1} * Lanes : columns - Lanes),
        mask_(hn::FirstN(D(), static_cast<std::uint8_t>(columns - last_))) {}

  HWY_INLINE hn::Vec<D> load(const void* row, int vector) const {
    const auto* const from = static_cast<const float*>(row);
    if (vector < Vectors - 1) return hn::LoadU(D(), from + Index{vector} * Lanes);
    return masks ? hn::MaskedLoad(mask_, D(), from + last_) : hn::LoadU(D(), from + last_);
  }

  HWY_INLINE void store(hn::Vec<D> value, void* row, int vector) const {
    auto* const to = static_cast<float*>(row);
    if (masks && vector == Vectors - 1) return hn::BlendedStore(value, mask_, D(), to + last_);
    hn::StoreU(value, D(), to + (vector < Vectors - 1 ? Index{vector} * Lanes : last_));
  }

 private:
  Index last_;
  hn::Mask<D> mask_;
};

template <int Lanes, int Rows, int Vectors>
HWY_FLATTEN void run_tile(const SmallShape& shape, const std::byte* a, const std::byte* b,
                          std::byte* c, const Finish* finish) {
  using D = hn::FixedTag<float, Lanes>;
  const Row<Lanes, Vectors> row(shape.columns);
  hn::Vec<D> sums[Rows][Vectors];
  const auto for_each_sum = [&](const auto& body) HWY_ATTR {
    unrolled<Rows * Vectors>(
        [&](int i) HWY_ATTR { body(sums[i / Vectors][i % Vectors], i / Vectors, i % Vectors); });
  };
  for_each_sum([](auto& sum, int, int) HWY_ATTR { sum = hn::Zero(D()); });

  // Four rows share a pointer, which leaves enough general registers for sixteen.
  constexpr int quads = (Rows + 3) / 4;
  const Index a_row = shape.a_row;
  const std::byte* quad[quads];
  unrolled<quads>([&](int q) { quad[q] = a + a_row * 4 * q; });
  Index left = shape.depth;
  do {
    hn::Vec<D> step[Vectors];
    unrolled<Vectors>([&](int v) HWY_ATTR { step[v] = row.load(b, v); });
    for_each_sum([&](auto& sum, int r, int v) HWY_ATTR {
      const float value = *reinterpret_cast<const float*>(quad[r / 4] + r % 4 * a_row);
      sum = hn::MulAdd(hn::Set(D(), value), step[v], sum);
    });
    unrolled<quads>([&](int q) { advance(quad[q], shape.a_step); });
    b += shape.b_step;
  } while (--left != 0);

  const Index c_row = shape.c_row;
  if (finish != nullptr) [[unlikely]] {
    if (const float* const bias = finish->bias) {
      for_each_sum([&](auto& sum, int, int v) HWY_ATTR { sum = hn::Add(sum, row.load(bias, v)); });
    }
    if (const auto* addend = reinterpret_cast<const std::byte*>(finish->addend)) {
      for_each_sum([&](auto& sum, int, int v) HWY_ATTR {
        sum = hn::Add(sum, row.load(addend, v));
        if (v == Vectors - 1) advance(addend, c_row);
      });
    }
    if (finish->clamps)
      for_each_sum([&](auto& sum, int, int) HWY_ATTR {
        sum =
            hn::ResizeBitCast(D(), clamp(hn::ZeroExtendResizeBitCast(Floats(), D(), sum), *finish));
      });
  }
  for_each_sum([&](auto& sum, int, int v) HWY_ATTR {
    row.store(sum, c, v);
    if (v == Vectors - 1) advance(c, c_row);
  });
}

template <int Lanes>
struct Tiles {
  /// Narrow vectors serve only rows that are shorter than the next width.
  static constexpr int max_vectors = Lanes < widest ? (masks ? 1 : 2) : vector_registers / 8;

  /// Three quarters of the registers hold sums.
  static constexpr int max_rows(int vectors) {
    return std::min(vector_registers * 3 / 4 / vectors, Lanes == 16 ? 16 : 8);
  }

  template <int Vectors = max_vectors>
  static SmallTile select(int rows, int vectors) {
    if constexpr (Vectors > 1) {
      if (vectors < Vectors) return select<Vectors - 1>(rows, vectors);
    }
    return []<int... R>(std::integer_sequence<int, R...>) {
      return std::array<SmallTile, sizeof...(R)>{run_tile<Lanes, R + 1, Vectors>...};
    }(std::make_integer_sequence<int, max_rows(Vectors)>())[rows - 1];
  }
};

template <int Lanes>
SmallTiles narrowest_from(Index columns) {
  if constexpr (Lanes > 4) {
    if (masks ? columns <= Lanes / 2 : columns < Lanes) return narrowest_from<Lanes / 2>(columns);
  }
  using Found = Tiles<Lanes>;
  return {Lanes, Found::max_vectors, masks, Found::max_rows, Found::template select<>};
}

SmallTiles tiles_for(Index columns) { return narrowest_from<widest>(columns); }

}  // namespace
}  // namespace ranvier::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::kernels {

SmallTiles small_tiles(Isa isa, Index columns) { return RANVIER_CHOOSE(isa, tiles_for)(columns); }

}  // namespace ranvier::kernels
#endif
