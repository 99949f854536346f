#include "kernels/byte_dots.h"

#define RANVIER_SKIPPED_TARGETS HWY_SVE  // It keeps arrays of vectors.
#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/byte_dots.cc"
#include <hwy/foreach_target.h>

#include <bit>

#include "kernels/byte_products-inl.h"
#include "kernels/fetch.h"

HWY_BEFORE_NAMESPACE();
namespace ranvier::kernels::HWY_NAMESPACE {
namespace {

constexpr Index vector_bytes = hn::MaxLanes(Bytes());
/// How far a fetch is ahead of its use, to hide the time that memory takes.
constexpr Index fetch_distance = 4096;

/// From one of `rows` rows of b to the same place in as many later ones.
Index rows_ahead(Index rows, Index stride, Index row_bytes) {
  return rows * stride * ceil_div(fetch_distance, rows * std::max<Index>(row_bytes, 1));
}

template <class D, class V>
HWY_INLINE auto folded_to_block(D /*d*/, V sums) {
  if constexpr (hn::MaxLanes(D()) == 4) {
    return sums;
  } else {
    const hn::Half<D> half;
    return folded_to_block(half, hn::Add(hn::LowerHalf(half, sums), hn::UpperHalf(half, sums)));
  }
}

/// Stores the total of each vector.
HWY_INLINE void store_totals(const std::array<Quads, 4>& sums, std::int32_t* to) {
  const auto folded = [](auto d, Quads first, Quads second) HWY_ATTR {
    const auto x = hn::BitCast(d, first);
    const auto y = hn::BitCast(d, second);
    return hn::Add(hn::BitCast(Sums(), hn::InterleaveLower(d, x, y)),
                   hn::BitCast(Sums(), hn::InterleaveUpper(d, x, y)));
  };
  const Quads blocks = folded(hn::Repartition<std::int64_t, Sums>(),
                              folded(Sums(), sums[0], sums[1]), folded(Sums(), sums[2], sums[3]));
  hn::StoreU(folded_to_block(Sums(), blocks), hn::Full128<std::int32_t>(), to);
}

/// Rows from `row` on, times four columns. The last column stands in for any that are missing.
template <class Products, int Rows>
HWY_NOINLINE HWY_FLATTEN void dot_block(const ByteDotArguments& arguments, Index row, Index column,
                                        Index ahead) {
  std::array<const std::uint8_t*, 4> b;     // NOLINT(*-member-init)
  std::array<const std::uint8_t*, Rows> a;  // NOLINT(*-member-init)
  unrolled<4>([&](int i) {
    b[i] = arguments.b + std::min(column + i, arguments.columns - 1) * arguments.b_stride;
  });
  unrolled<Rows>([&](int i) { a[i] = arguments.a_rows[row + i]; });
  const auto a_flip = hn::Set(Bytes(), arguments.a_flip);
  const auto b_flip = hn::Set(Bytes(), arguments.b_flip);
  std::array<std::array<Quads, 4>, Rows> sums;  // NOLINT(*-member-init)
  unrolled<4 * Rows>([&](int i) HWY_ATTR { sums[i / 4][i % 4] = hn::Zero(Sums()); });

  const auto add = [&](Index at, auto count, auto a_flips) HWY_ATTR {
    std::array<Quads, Rows> inputs;  // NOLINT(*-member-init)
    unrolled<Rows>([&](int i) HWY_ATTR {
      inputs[i] = hn::BitCast(Sums(), hn::Xor(load_bytes(Bytes(), a[i] + at, count), a_flips));
    });
    unrolled<4>([&](int j) HWY_ATTR {
      fetch<Cache::second>(b[j], at + ahead);
      const auto weights =
          hn::BitCast(Sums(), hn::Xor(load_bytes(Bytes(), b[j] + at, count), b_flip));
      unrolled<Rows>([&](int i) HWY_ATTR {
        sums[i][j] = add_products<Products>(sums[i][j], inputs[i], weights);
      });
    });
  };
  Index at = 0;
  for (; at + vector_bytes <= arguments.depth; at += vector_bytes) add(at, Whole{}, a_flip);
  if (const Index count = arguments.depth - at; count > 0)
    add(at, count,
        hn::IfThenElseZero(hn::FirstN(Bytes(), static_cast<std::size_t>(count)), a_flip));
  unrolled<Rows>([&](int i) HWY_ATTR {
    store_totals(sums[i], arguments.sums + (row + i) * arguments.sums_stride + column);
  });
}

template <class Products, int Rows = vector_registers / 8>
HWY_INLINE void dot_rows(const ByteDotArguments& arguments, Index row, Index column, Index ahead) {
  for (; row + Rows <= arguments.rows; row += Rows)
    dot_block<Products, Rows>(arguments, row, column, ahead);
  if constexpr (Rows > 1) dot_rows<Products, Rows / 2>(arguments, row, column, ahead);
}

template <class Products>
void byte_dots(const ByteDotArguments& arguments) {
  const Index ahead = rows_ahead(4, arguments.b_stride, arguments.depth);
  for (Index column = 0; column < arguments.columns; column += 4)
    dot_rows<Products>(arguments, 0, column, ahead);
}

/// The rows of a that meet each vector of b while it is in registers.
constexpr Index scaled_at_once = 16;
/// The rows of b that join each sum while it is in a register.
constexpr Index pass_depth = 8;

/// Adds one pass over b from `depth` on. Its last row stands in for any that are missing.
template <class Products>
HWY_INLINE void add_scaled_pass(const ByteDotArguments& arguments, Index first_row, Index depth,
                                Index ahead) {
  const Index rows = std::min(scaled_at_once, arguments.rows - first_row);
  const Index present = std::min(arguments.depth - depth, pass_depth);
  using Scales = std::array<std::int32_t, 2>;
  std::array<Scales, scaled_at_once> scales;  // NOLINT(*-member-init)
  for (Index row = 0; row < rows; ++row) {
    std::array<std::uint8_t, pass_depth> bytes{};
    for (Index i = 0; i < present; ++i)
      bytes[i] = arguments.a_rows[first_row + row][depth + i] ^ arguments.a_flip;
    scales[row] = std::bit_cast<Scales>(bytes);
  }
  const auto add = [&](Index column, auto count) HWY_ATTR {
    const auto quads = [&](Index first) HWY_ATTR {
      return interleaved_quads([&](Index i) HWY_ATTR {
        const std::uint8_t* const from =
            arguments.b + (depth + std::min(first + i, present - 1)) * arguments.b_stride + column;
        fetch<Cache::second>(from, ahead);
        return hn::Xor(load_bytes(Bytes(), from, count), hn::Set(Bytes(), arguments.b_flip));
      });
    };
    const std::array weights{quads(0), quads(4)};
    for (Index row = 0; row < rows; ++row) {
      std::int32_t* const sums =
          arguments.sums + (first_row + row) * arguments.sums_stride + column;
      const std::array scale{hn::Set(Sums(), scales[row][0]), hn::Set(Sums(), scales[row][1])};
      unrolled<4>([&](int v) HWY_ATTR {
        std::int32_t* const at = sums + v * vector_bytes / 4;
        const Quads sum = add_products<Products>(hn::Load(Sums(), at), scale[0], weights[0][v]);
        hn::Store(add_products<Products>(sum, scale[1], weights[1][v]), Sums(), at);
      });
    }
  };
  Index column = 0;
  for (; column + vector_bytes <= arguments.columns; column += vector_bytes) add(column, Whole{});
  if (column < arguments.columns) add(column, arguments.columns - column);
}

template <class Products>
HWY_FLATTEN void scaled_byte_rows(const ByteDotArguments& given) {
  const ByteDotArguments arguments = given;  // A store could change anything else.
  std::fill_n(arguments.sums, arguments.rows * arguments.sums_stride, 0);
  const Index ahead = rows_ahead(pass_depth, arguments.b_stride, arguments.columns);
  for (Index depth = 0; depth < arguments.depth; depth += pass_depth) {
    for (Index row = 0; row < arguments.rows; row += scaled_at_once)
      add_scaled_pass<Products>(arguments, row, depth, ahead);
  }
}

ByteDots find_byte_dots(Isa isa) {
  return with_byte_products(isa, []<class Products>(Products /*products*/) {
    return ByteDots{byte_dots<Products>, scaled_byte_rows<Products>, vector_bytes / 4,
                    Products::parts};
  });
}

}  // namespace
}  // namespace ranvier::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::kernels {

ByteDots byte_dots_kernels(Isa isa) { return RANVIER_CHOOSE(isa, find_byte_dots)(isa); }

}  // namespace ranvier::kernels
#endif
