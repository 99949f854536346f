// The register tile, for any kind of step. Highway includes this once for each target.
//
// A `Step` policy has `max_vectors`, `max_rows(vectors)`, `words`, `prefetches`, and `apply`, which
// adds one step to one sum. The sums are a parameter pack because SVE's vectors cannot be array
// elements; the compiler merges the loads that several sums share.

#if defined(RANVIER_KERNELS_TILE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef RANVIER_KERNELS_TILE_INL_H
#undef RANVIER_KERNELS_TILE_INL_H
#else
#define RANVIER_KERNELS_TILE_INL_H
#endif

#include <algorithm>
#include <array>
#include <type_traits>
#include <utility>

#include "kernels/tile.h"
#include "kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ranvier::kernels::HWY_NAMESPACE {

/// A policy may also have `apply_lane`, which takes one of `block_steps` from a single load of A.
template <class Step>
concept TakesBlocks = Step::block_steps > 1;

/// A policy may ask that B always be readable to the end of its last vector, which halves its code.
template <class Step>
concept NeedsPadding = Step::needs_padding;

/// A policy may have `finish_rounded`, which ends a tile in `TileArguments::rounded`.
template <class Step>
concept Rounds = Step::rounds;

/// A policy may have its own `fetch_outputs` and `end`, for sums that only look like floats.
template <class Step>
concept EndsItself = Step::ends_itself;

/// A policy may step through A by `TileArguments::a_stride`.
template <class Step>
concept Strided = Step::strided;

/// Whether the sums are so short that their stores take a good part of the time.
inline bool is_shallow(const TileArguments& arguments) { return arguments.steps < 64; }

/// One step of one row.
struct StepPlace {
  const std::byte* a;  ///< The row's start.
  Index segment;       ///< The segment's offset within the row.
  Index at;            ///< This step's.
  const std::byte* b;
};

/// 32 bits, of any type and alignment, in every lane. With `memcpy`, GCC would take them to SVE
/// through a general register.
HWY_INLINE Vector broadcast_word(const std::byte* word) {
  using AnyBits [[gnu::may_alias, gnu::aligned(1)]] = float;
  return hn::Set(Floats(), *reinterpret_cast<const AnyBits*>(word));
}

/// Fetches the next B into L2 while this one is multiplied, a few lines at each step.
struct Prefetcher {
  std::uintptr_t next;
  std::uintptr_t step;
  std::uintptr_t tile_step;  ///< From one tile's first address to the next tile's.

  /// A contiguous B is fetched in order, evenly over all the tiles. In any other, each tile takes
  /// its own two lines of every row.
  static Prefetcher over(const TileArguments& arguments, Index tiles) {
    if (arguments.next_b == 0) return {reinterpret_cast<std::uintptr_t>(arguments.b), 0, 0};
    const auto stride = static_cast<std::uintptr_t>(arguments.b_stride);
    if (arguments.b_stride > 8 * float_lanes() * step_bytes)
      return {arguments.next_b, stride, 2 * Lookahead::line_bytes};
    const auto step = static_cast<std::uintptr_t>(ceil_div(arguments.b_stride, tiles));
    return {arguments.next_b, step, step * static_cast<std::uintptr_t>(arguments.steps)};
  }

  template <int Lines>
  HWY_INLINE void fetch() {
    unrolled<Lines>([&](int line) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr): it may point past the end, where no pointer can.
      __builtin_prefetch(reinterpret_cast<const void*>(next + line * Lookahead::line_bytes), 0, 2);
    });
    next += step;
  }
};

/// The lanes of vector `V`: only the last can be short.
template <int V, int Vectors, class Count>
HWY_INLINE auto lanes_of(Count last) {
  if constexpr (V == Vectors - 1) {
    return last;
  } else {
    return Whole{};
  }
}

template <class Step, int Vectors, class Count, int... I, class... Sums>
HWY_INLINE void finish_tile(const TileArguments& arguments, Index row, Count last,
                            std::integer_sequence<int, I...> /*indices*/, Sums... sums) {
  const Finish& finish = arguments.finish;
  const Index lanes = float_lanes();
  Index rows[sizeof...(I) / Vectors];
  const Index* const c_rows = arguments.c_rows + row;
  ((rows[I / Vectors] = c_rows[I / Vectors]), ...);
  if (const float* const bias = finish.bias) {
    ((sums = hn::Add(sums, load(bias + I % Vectors * lanes, lanes_of<I % Vectors, Vectors>(last)))),
     ...);
  }
  if (const float* const addend = finish.addend) {
    ((sums = hn::Add(sums, load(addend + rows[I / Vectors] + I % Vectors * lanes,
                                lanes_of<I % Vectors, Vectors>(last)))),
     ...);
  }
  if constexpr (Rounds<Step>) {
    if (arguments.rounded.values != nullptr)
      return Step::template finish_rounded<Vectors>(arguments, row, last, std::array{sums...});
  }
  if (finish.clamps) ((sums = clamp(sums, finish)), ...);
  float* const c = arguments.c;
  (store(sums, c + rows[I / Vectors] + I % Vectors * lanes, lanes_of<I % Vectors, Vectors>(last)),
   ...);
}

/// Adds a block of steps. It goes through B one vector at a time, so that a vector of A for each
/// row fits in the registers beside the sums.
template <class Step, int Vectors, int... I, class... Sums>
HWY_INLINE void add_block(const std::byte* const* rows, Index at, const std::byte*& b,
                          Index b_stride, std::integer_sequence<int, I...> /*indices*/,
                          Sums&... sums) {
  unrolled<Step::block_steps>([&](auto step) HWY_ATTR {
    unrolled<Vectors>([&](int vector) HWY_ATTR {
      const Vector factor = load(reinterpret_cast<const float*>(b) + vector * float_lanes());
      ((sums = I % Vectors == vector
                   ? Step::template apply_lane<step>(rows[I / Vectors] + at, factor, sums)
                   : sums),
       ...);
    });
    advance(b, b_stride);
  });
}

/// The lines of the next B to fetch at each step. A short tile has loads to spare and few tiles
/// after it. One of a single vector has none.
constexpr int lines_per_step(int rows, int vectors) {
  if (vectors == 1) return 0;
  const int row_lines = (vectors * std::min(HWY_MAX_BYTES, 64) + 63) / 64;
  return rows <= 4 ? row_lines : std::min(row_lines, 2);
}

template <class Step, int Vectors, int... I>
HWY_INLINE void fetch_outputs(const TileArguments& arguments, Index row,
                              std::integer_sequence<int, I...> /*indices*/) {
  const auto fetch = [&](const auto* output, const Index* offsets) HWY_ATTR {
    constexpr int vectors_per_line = std::is_same_v<decltype(output), const float*> ? 1 : 2;
    ((I % Vectors % vectors_per_line == 0
          ? __builtin_prefetch(output + offsets[I / Vectors] + I % Vectors * float_lanes(), 1, 3)
          : void()),
     ...);
  };
  if (Rounds<Step> && arguments.rounded.values != nullptr) {
    fetch(arguments.rounded.values, arguments.rounded.rows + row);
  } else {
    fetch(arguments.c, arguments.c_rows + row);
  }
}

template <class Step, int Vectors, class Count, int... I, class... Sums>
HWY_INLINE void end_tile(const TileArguments& arguments, Index row, Index last,
                         [[maybe_unused]] std::integer_sequence<int, I...> indices, Sums... sums) {
  if constexpr (EndsItself<Step>) {
    Step::template end<Vectors>(arguments, row, sums...);
  } else if constexpr (Step::words > 1) {
    const std::array all{sums...};
    [&]<int... R>(std::integer_sequence<int, R...> row_indices) HWY_ATTR {
      finish_tile<Step, 1>(arguments, row, arguments.columns, row_indices,
                           Step::template columns_of<Vectors>(&all[R * Vectors])...);
    }(std::make_integer_sequence<int, sizeof...(I) / Vectors>());
  } else if constexpr (Rounds<Step>) {
    // Its CPUs' masks cost nothing, and it has two endings to compile already.
    if (last < 1 || last > float_lanes()) __builtin_unreachable();
    finish_tile<Step, Vectors>(arguments, row, last, indices, sums...);
  } else if (std::is_same_v<Count, Whole> && last == float_lanes()) {
    finish_tile<Step, Vectors>(arguments, row, Whole{}, indices, sums...);
  } else {
    finish_tile<Step, Vectors>(arguments, row, last, indices, sums...);
  }
}

/// `Count` is `Index` if the last vector of the operands is short, and `Whole` if it is not.
template <class Step, int Vectors, class Count, int... I, class... Sums>
HWY_INLINE void run_tile(const TileArguments& arguments, Index row, Prefetcher prefetcher,
                         std::integer_sequence<int, I...> indices, Sums... sums) {
  constexpr int lines = Step::prefetches ? lines_per_step(sizeof...(I) / Vectors, Vectors) : 0;
  const Index last = arguments.columns - (Vectors - 1) * float_lanes();
  Count operand_lanes{};
  if constexpr (std::is_same_v<Count, Index>) operand_lanes = last;
  const std::byte* rows[sizeof...(I) / Vectors];
  const Index* const a_rows = arguments.a_rows + row;
  ((rows[I / Vectors] = arguments.a + a_rows[I / Vectors]), ...);
  if constexpr (HWY_ARCH_ARM) {
    // Arm's addresses have only two parts, so each row must be one register.
    unrolled<sizeof...(I) / Vectors>([&](int each) { advance(rows[each], 0); });
  }
  constexpr bool hides_its_stores = HWY_ARCH_X86 && vector_registers == 32 && Vectors < 4;
  if constexpr (EndsItself<Step>) {
    Step::template fetch_outputs<sizeof...(I) / Vectors>(arguments, row);
  } else if (Step::prefetches && !hides_its_stores && is_shallow(arguments)) {
    // A shallow tile would otherwise end by waiting for the lines that it writes.
    fetch_outputs<Step, Vectors>(arguments, row, indices);
  }
  const Index b_stride = arguments.b_stride;
  const Index a_stride = Strided<Step> ? arguments.a_stride : Step::words * step_bytes;
  const LaneGroups groups = arguments.groups;

  const Segment* const end = arguments.segments + arguments.segment_count;
  for (const Segment* segment = arguments.segments; segment != end; ++segment) {
    const std::byte* b = arguments.b + segment->b_offset;
    const Index first = segment->a_offset;
    const Index stop = first + Step::steps(*segment) * a_stride;
    Index at = first;
    if constexpr (TakesBlocks<Step> && std::is_same_v<Count, Whole>) {
      constexpr Index block_bytes = Step::block_steps * step_bytes;
      for (const Index last_block = stop - block_bytes; at <= last_block;
           advance(at, block_bytes)) {
        unrolled<Step::block_steps>([&](int /*step*/) { prefetcher.fetch<lines>(); });
        add_block<Step, Vectors>(rows, at, b, b_stride, indices, sums...);
      }
      if (at == stop) continue;
    }
    do {
      if constexpr (lines > 0) prefetcher.fetch<lines>();
      ((sums = Step::apply({rows[I / Vectors], first, at, b}, groups, I % Vectors,
                           lanes_of<I % Vectors, Vectors>(operand_lanes), sums)),
       ...);
      b += b_stride;
      if constexpr (Step::lanewise) {
        at += step_bytes;
      } else {
        advance(at, a_stride);
      }
    } while (at != stop);
  }

  end_tile<Step, Vectors, Count>(arguments, row, last, indices, sums...);
}

using TileRun = void (*)(const TileArguments&, Index first_row, Index tiles, Prefetcher&);

template <class Step, int Vectors, class Count, int... I>
HWY_INLINE void start_tile(const TileArguments& arguments, Index row, const Prefetcher& prefetcher,
                           std::integer_sequence<int, I...> indices) {
  run_tile<Step, Vectors, Count>(arguments, row, prefetcher, indices,
                                 (static_cast<void>(I), hn::Zero(Floats()))...);
}

template <class Step, int Rows, int Vectors, class Count>
HWY_FLATTEN void run_tiles(const TileArguments& arguments, Index row, Index tiles,
                           Prefetcher& prefetcher) {
  for (; tiles > 0; --tiles, row += Rows, prefetcher.next += prefetcher.tile_step) {
    if (arguments.lookahead != nullptr) arguments.lookahead->fetch_some();
    start_tile<Step, Vectors, Count>(arguments, row, prefetcher,
                                     std::make_integer_sequence<int, Rows * Vectors>());
  }
}

/// Cuts the rows into tiles of nearly equal height: a last tile of one or two rows would have too
/// few sums to keep the multipliers busy.
template <class Step, int Vectors, class Count, int... R>
HWY_INLINE void run_rows(const TileArguments& arguments,
                         std::integer_sequence<int, R...> /*heights*/) {
  static constexpr TileRun by_height[] = {run_tiles<Step, R + 1, Vectors, Count>...};
  constexpr Index tallest = sizeof...(R);
  constexpr Index tallest_shallow = [] {
    if constexpr (HWY_ARCH_X86 && Step::prefetches)
      return std::clamp<Index>(Step::shallow_sums / Vectors, 4, Index{tallest});
    return Index{tallest};
  }();
  const auto cut = [&](Index height) {
    return std::pair(height, ceil_div(arguments.rows, height));
  };
  const auto [most, tiles] = is_shallow(arguments) ? cut(tallest_shallow) : cut(tallest);
  const Index missing = tiles * most - arguments.rows;
  const Index height = missing < tiles ? most : most - missing / tiles;
  const Index tall = arguments.rows - tiles * (height - 1);
  // NOLINTNEXTLINE(misc-const-correctness): the tiles advance it.
  Prefetcher prefetcher = Prefetcher::over(arguments, tiles);
  by_height[height - 1](arguments, 0, tall, prefetcher);
  if (tall < tiles) by_height[height - 2](arguments, tall * height, tiles - tall, prefetcher);
}

template <class Step, int Vectors = Step::max_vectors>
void run(const TileArguments& arguments) {
  if constexpr (Vectors > 1) {
    if (arguments.columns * Step::words <= (Vectors - 1) * float_lanes())
      return run<Step, Vectors - 1>(arguments);
  }
  constexpr auto heights = std::make_integer_sequence<int, Step::max_rows(Vectors)>();
  if constexpr (Step::words == 1 && !NeedsPadding<Step>) {
    // A lanewise tile also loads A by the vector, and A is never padded.
    if (arguments.columns != Vectors * float_lanes() && (!arguments.b_padded || Step::lanewise)) {
      run_rows<Step, Vectors, Index>(arguments, heights);
      return;
    }
  }
  run_rows<Step, Vectors, Whole>(arguments, heights);
}

template <class Step>
Tile tile_of(DataType type) {
  return {.run = run<Step>,
          .type = type,
          .lanes = static_cast<int>(float_lanes()) / Step::words,
          .max_vectors = Step::max_vectors,
          .max_rows = Step::max_rows(Step::max_vectors),
          .lanewise = Step::lanewise,
          .words = Step::words,
          .vectors_per_load = Step::lanewise ? 1 : Step::max_vectors,
          .needs_padding = NeedsPadding<Step>};
}

/// 32 registers hold 24 sums, 4 vectors of B and a broadcast; 16 hold 12, 2 and one. More than 8
/// rows would not leave x86 a general register for each. Arm holds a vector of A for each row
/// instead.
struct BroadcastShape {
  static constexpr bool lanewise = false;
  static constexpr bool prefetches = true;
  static constexpr int words = 1;
  static constexpr int max_vectors = vector_registers / 8;
  /// The next tile's multiplications hide the stores of about 12 sums, but not of 24.
  static constexpr int shallow_sums = 12;
  static constexpr int max_rows(int vectors) {
    return vectors >= (HWY_ARCH_ARM ? 3 : max_vectors) ? 6 : 8;
  }
  static Index steps(const Segment& segment) { return segment.steps; }
};

}  // namespace ranvier::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
