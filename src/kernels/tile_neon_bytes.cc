// AArch64's tiles of bytes: widening products, dot products, and i8mm's products of matrices.

#ifdef __aarch64__

#include "kernels/tile_neon_bytes.h"

#include <span>

#define RANVIER_SKIPPED_TARGETS HWY_SVE
#include "kernels/targets.h"
// The targets come before Highway's headers.
#include "kernels/tile_bytes-inl.h"
#include "ranvier/settings.h"

HWY_BEFORE_NAMESPACE();
namespace ranvier::kernels::HWY_NAMESPACE {
namespace {

// The instructions, without their registers. Those that mix signs need i8mm.
constexpr std::uint32_t sdot_by_element = 0x4F80E000;
constexpr std::uint32_t sudot_by_element = 0x4F00F000;
constexpr std::uint32_t smmla = 0x4E80A400;
constexpr std::uint32_t usmmla = 0x4E80AC00;

/// Emits an instruction as a number. Older assemblers take its name only after an `.arch`, which
/// would also replace the features that the rest of the file is compiled for. It is volatile
/// because GCC would otherwise move the sums about and spill them.
template <std::uint32_t Instruction>
HWY_INLINE Vector accumulate(Vector sum, Vector first, Vector second) {
  asm volatile(
      ".ifndef .Lnumber_of_v0\n"
      ".irp "
      "n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n"
      ".set .Lnumber_of_v\\n, \\n\n"
      ".endr\n"
      ".endif\n"
      ".inst %c3 | .Lnumber_of_%0 | (.Lnumber_of_%1 << 5) | (.Lnumber_of_%2 << 16)"
      : "+w"(sum.raw)
      : "w"(first.raw), "w"(second.raw), "i"(Instruction));
  return sum;
}

/// For CPUs with no dot product. Two products of bytes can overflow 16 bits, so each is widened
/// as it is added.
struct WideningByteStep : ByteShape {
  static constexpr int max_rows(int vectors) { return vectors >= 3 ? 4 : 6; }

  /// Every word's first two bytes, then every word's last two.
  static HWY_INLINE int8x16_t by_halves(Vector words) {
    constexpr uint8x16_t order = {0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15};
    return vqtbl1q_s8(vreinterpretq_s8_f32(words.raw), order);
  }

  static HWY_INLINE Vector apply(const StepPlace& place, LaneGroups /*groups*/, int vector,
                                 Whole /*count*/, Vector sum) {
    const int8x16_t a = by_halves(broadcast_word(place.a + place.at));
    const int8x16_t b = by_halves(load_b(place, vector));
    int16x8_t low;   // NOLINT(*-init-variables)
    int16x8_t high;  // NOLINT(*-init-variables)
    // With intrinsics, GCC starts all the products first, and spills them.
    asm volatile(
        "smull %1.8h, %3.8b, %4.8b\n"
        "smull2 %2.8h, %3.16b, %4.16b\n"
        "sadalp %0.4s, %1.8h\n"
        "sadalp %0.4s, %2.8h"
        : "+w"(sum.raw), "=&w"(low), "=&w"(high)
        : "w"(a), "w"(b));
    return sum;
  }
};

template <bool SignedA>
struct DotStep : ByteShape {
  static constexpr int block_steps = 4;

  template <int Lane>
  static HWY_INLINE Vector add_lane(Vector a, Vector b, Vector sum) {
    constexpr std::uint32_t element = Lane % 2 << 21 | Lane / 2 << 11;
    return accumulate<(SignedA ? sdot_by_element : sudot_by_element) | element>(sum, b, a);
  }

  static HWY_INLINE Vector apply(const StepPlace& place, LaneGroups /*groups*/, int vector,
                                 Whole /*count*/, Vector sum) {
    return add_lane<0>(broadcast_word(place.a + place.at), load_b(place, vector), sum);
  }

  template <int Lane>
  static HWY_INLINE Vector apply_lane(const std::byte* a, Vector b, Vector sum) {
    return add_lane<Lane>(load(reinterpret_cast<const float*>(a)), b, sum);
  }
};

/// One instruction multiplies two steps of two rows by two columns, which is twice the work of a
/// dot product. B keeps the packing that all tiles of bytes share, and is interleaved in registers.
template <bool SignedA, int Vectors>
class MatrixTile {
 public:
  static constexpr int height = Vectors >= 3 ? 6 : 8;

  static HWY_INLINE void run(const TileArguments& arguments, Index row, Prefetcher prefetcher) {
    Rows rows;  // NOLINT(*-member-init)
    unrolled<height>([&](int each) {
      rows[each] = arguments.a + arguments.a_rows[row + each];
      advance(rows[each], 0);  // So that each is one register.
    });
    ByteShape::fetch_outputs<height>(arguments, row);
    Blocks blocks;  // NOLINT(*-member-init)
    unrolled<height * Vectors>([&](int each) { blocks[each] = hn::Zero(Floats()); });

    const Index b_stride = arguments.b_stride;
    for (const Segment& segment : std::span(arguments.segments, arguments.segment_count)) {
      const std::byte* b = arguments.b + segment.b_offset;
      Index at = segment.a_offset;
      for (const Index stop = at + segment.steps / 2 * 2 * step_bytes; at != stop;
           advance(at, 2 * step_bytes), advance(b, 2 * b_stride)) {
        unrolled<2>([&](int /*step*/) { prefetcher.fetch<lines_per_step(height, Vectors)>(); });
        add<2>(rows, at, b, b + b_stride, blocks);
      }
      if (segment.steps % 2 != 0) add<1>(rows, at, b, b, blocks);
    }
    end(arguments, row, blocks, std::make_integer_sequence<int, height * Vectors>());
  }

 private:
  using Rows = std::array<const std::byte*, height>;
  /// Sums of 2 rows by 2 columns, in row-major order.
  using Blocks = std::array<Vector, height * Vectors>;
  using Doubles = hn::Repartition<std::uint64_t, Floats>;

  static constexpr int block_at(int pair, int vector) { return 2 * (pair * Vectors + vector); }

  /// With one step, the second is zero in A.
  template <int Steps>
  static HWY_INLINE void add(const Rows& rows, Index at, const std::byte* b,
                             const std::byte* next_b, Blocks& blocks) {
    constexpr std::uint32_t product = SignedA ? smmla : usmmla;
    const auto steps_of = [&](const std::byte* row) {
      const hn::FixedTag<std::uint8_t, Steps * step_bytes> bytes;
      const auto steps = hn::LoadU(bytes, reinterpret_cast<const std::uint8_t*>(row + at));
      return Steps == 2 ? hn::ResizeBitCast(Doubles(), steps)
                        : hn::ZeroExtendResizeBitCast(Doubles(), bytes, steps);
    };
    std::array<Vector, height / 2> a;  // NOLINT(*-member-init)
    unrolled<height / 2>([&](int pair) {
      a[pair] = hn::BitCast(
          Floats(), hn::InterleaveLower(steps_of(rows[2 * pair]), steps_of(rows[2 * pair + 1])));
    });
    unrolled<Vectors>([&](int vector) {
      const Vector first = load(reinterpret_cast<const float*>(b) + vector * float_lanes());
      const Vector second = load(reinterpret_cast<const float*>(next_b) + vector * float_lanes());
      unrolled<2>([&](int half) {
        const Vector columns = half == 0 ? hn::InterleaveLower(Floats(), first, second)
                                         : hn::InterleaveUpper(Floats(), first, second);
        unrolled<height / 2>([&](int pair) {
          Vector& block = blocks[block_at(pair, vector) + half];
          block = accumulate<product>(block, a[pair], columns);
        });
      });
    });
  }

  template <int... I>
  static HWY_INLINE void end(const TileArguments& arguments, Index first_row, const Blocks& blocks,
                             std::integer_sequence<int, I...> /*indices*/) {
    const auto sums = [&](int row, int vector) {
      const Vector left = blocks[block_at(row / 2, vector)];
      const Vector right = blocks[block_at(row / 2, vector) + 1];
      return row % 2 == 0 ? hn::ConcatLowerLower(Floats(), right, left)
                          : hn::ConcatUpperUpper(Floats(), right, left);
    };
    ByteShape::end<Vectors>(arguments, first_row, sums(I / Vectors, I % Vectors)...);
  }
};

template <bool SignedA, int Vectors>
HWY_NOINLINE HWY_FLATTEN void run_matrix_tiles(const TileArguments& arguments, Index tiles,
                                               Prefetcher& prefetcher) {
  using Matrix = MatrixTile<SignedA, Vectors>;
  for (Index tile = 0; tile < tiles; ++tile, prefetcher.next += prefetcher.tile_step) {
    if (arguments.lookahead != nullptr) arguments.lookahead->fetch_some();
    Matrix::run(arguments, tile * Matrix::height, prefetcher);
  }
}

/// Sums are exact, so dot products can take the rows that fill no tile.
template <bool SignedA, int Vectors, int... R>
void run_matrix_rows(const TileArguments& arguments, std::integer_sequence<int, R...> /*heights*/) {
  static constexpr TileRun by_height[] = {run_tiles<DotStep<SignedA>, R + 1, Vectors, Whole>...};
  constexpr Index height = sizeof...(R);
  Prefetcher prefetcher = Prefetcher::over(arguments, ceil_div(arguments.rows, height));
  run_matrix_tiles<SignedA, Vectors>(arguments, arguments.rows / height, prefetcher);
  if (const Index rest = arguments.rows % height; rest > 0)
    by_height[rest - 1](arguments, arguments.rows - rest, 1, prefetcher);
}

template <bool SignedA, int Vectors = ByteShape::max_vectors>
void run_matrices(const TileArguments& arguments) {
  // One vector, or short segments, would not repay the interleaving.
  if constexpr (Vectors > 1) {
    if (arguments.columns <= (Vectors - 1) * float_lanes())
      return run_matrices<SignedA, Vectors - 1>(arguments);
    constexpr int height = MatrixTile<SignedA, Vectors>::height;
    if (arguments.steps >= Index{6} * arguments.segment_count)
      return run_matrix_rows<SignedA, Vectors>(arguments,
                                               std::make_integer_sequence<int, height>());
  }
  run<DotStep<SignedA>, Vectors>(arguments);
}

template <bool SignedA>
Tile matrix_tile() {
  Tile tile = tile_for<DotStep<SignedA>>(SignedA ? DataType::int8 : DataType::uint8);
  tile.run = run_matrices<SignedA>;
  return tile;
}

Tile find_neon_tile(Isa isa, DataType a_type) {
  if (isa == Isa::neon) return tile_for<WideningByteStep>(DataType::int8);
  if (isa == Isa::neon_dot) return tile_for<DotStep<true>>(DataType::int8);
  return a_type == DataType::int8 ? matrix_tile<true>() : matrix_tile<false>();
}

}  // namespace
}  // namespace ranvier::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

namespace ranvier::kernels {

Tile neon_byte_tile(Isa isa, DataType a_type) {
  // SVE implies neither extension, so it takes the best level below it that the CPU has.
  if (isa == Isa::sve) isa = supported_isas().rbegin()[1];
  return HWY_NAMESPACE::find_neon_tile(isa, a_type);
}

}  // namespace ranvier::kernels

#endif
