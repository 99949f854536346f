#include "kernels/dot.h"

#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/dot.cc"
#include <hwy/foreach_target.h>

#include <algorithm>
#include <utility>

#include "kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ranvier::kernels::HWY_NAMESPACE {
namespace {

constexpr int max_rows = vector_registers == 32 ? 4 : 2;
constexpr int max_columns = 4;
/// The additions in one lane before its sum moves to float64.
constexpr Index chain_length = 128;

template <int Columns, class T, int... I, class... Sums>
HWY_INLINE void add_chain(const T* const* a, const T* const* b, Index at, Index end, double* totals,
                          std::integer_sequence<int, I...> /*indices*/, Sums... sums) {
  for (; at + float_lanes() <= end; at += float_lanes()) {
    ((sums = hn::MulAdd(load(a[I / Columns] + at), load(b[I % Columns] + at), sums)), ...);
  }
  if (const Index count = end - at; count > 0) {
    ((sums = hn::MulAdd(load(a[I / Columns] + at, count), load(b[I % Columns] + at, count), sums)),
     ...);
  }
  ((totals[I] += hn::ReduceSum(Floats(), sums)), ...);
}

template <class T, int Columns, int... I>
HWY_FLATTEN void run_block(const DotArguments& arguments, Index row, Index column, Index gap,
                           std::integer_sequence<int, I...> indices) {
  const T* a[sizeof...(I) / Columns];
  const T* b[Columns];
  ((a[I / Columns] = static_cast<const T*>(arguments.a) + arguments.a_rows[row + I / Columns]),
   ...);
  ((b[I % Columns] =
        static_cast<const T*>(arguments.b) + (column + I % Columns * gap) * arguments.b_stride),
   ...);
  double totals[sizeof...(I)] = {};
  const Index chain = chain_length * float_lanes();
  for (Index at = 0; at < arguments.depth; at += chain) {
    add_chain<Columns>(a, b, at, std::min(at + chain, arguments.depth), totals, indices,
                       (static_cast<void>(I), hn::Zero(Floats()))...);
  }
  ((arguments.c[arguments.c_rows[row + I / Columns] + column + I % Columns * gap] =
        static_cast<float>(totals[I])),
   ...);
}

/// The rows from `row` on, as many at a time as fit, times columns that are `gap` apart.
template <class T, int Columns, int Rows = max_rows>
HWY_INLINE void run_rows(const DotArguments& arguments, Index row, Index column, Index gap) {
  for (; row + Rows <= arguments.rows; row += Rows) {
    run_block<T, Columns>(arguments, row, column, gap,
                          std::make_integer_sequence<int, Rows * Columns>());
  }
  if constexpr (Rows > 1) run_rows<T, Columns, Rows / 2>(arguments, row, column, gap);
}

template <class T>
void run(const DotArguments& arguments) {
  // One row waits on memory, which serves a few long streams faster than many short ones.
  const Index blocks = arguments.columns / max_columns;
  const bool apart = arguments.rows == 1;
  for (Index block = 0; block < blocks; ++block)
    run_rows<T, max_columns>(arguments, 0, apart ? block : block * max_columns, apart ? blocks : 1);
  for (Index column = blocks * max_columns; column < arguments.columns; ++column)
    run_rows<T, 1>(arguments, 0, column, 1);
}

/// The rows of b whose sums are added before they join the result, and the parts of those that
/// stream side by side.
constexpr Index chain_rows = 256;
constexpr int streams = 4;
/// The columns of one pass, whose sums stay in L1.
constexpr Index pass_columns = 4096;

/// Adds the rows that are `gap` apart.
template <class T, int... I>
HWY_INLINE void add_scaled(const T* a, const T* b, Index stride, Index gap, Index columns,
                           float* sums, std::integer_sequence<int, I...> /*indices*/) {
  const float scales[] = {to_float(a[I * gap])...};
  const T* const rows[] = {b + I * gap * stride...};
  for_each_vector(columns, [&](Index at, auto count) {
    Vector sum = hn::Zero(Floats());
    ((sum = hn::MulAdd(hn::Set(Floats(), scales[I]), load(rows[I] + at, count), sum)), ...);
    store(hn::Add(load(sums + at, count), sum), sums + at, count);
  });
}

template <class T>
HWY_FLATTEN void add_scaled_rows(const T* a, const T* b, Index stride, Index depth, Index columns,
                                 float* c) {
  HWY_ALIGN float sums[pass_columns];
  for (Index first = 0; first < depth; first += chain_rows) {
    std::fill_n(sums, columns, 0);
    const Index end = std::min(first + chain_rows, depth);
    const Index gap = (end - first) / streams;
    const auto add = [&](Index row, auto indices) {
      add_scaled(a + row, b + row * stride, stride, gap, columns, sums, indices);
    };
    for (Index row = first; row < first + gap; ++row)
      add(row, std::make_integer_sequence<int, streams>());
    for (Index row = first + gap * streams; row < end; ++row)
      add(row, std::integer_sequence<int, 0>());
    for_each_vector(columns, [&](Index column, auto count) {
      const Vector sum = load(sums + column, count);
      store(first == 0 ? sum : hn::Add(load(c + column, count), sum), c + column, count);
    });
  }
}

template <class T>
void run_scaled_rows(const DotArguments& arguments) {
  for (Index row = 0; row < arguments.rows; ++row) {
    for (Index column = 0; column < arguments.columns; column += pass_columns) {
      add_scaled_rows(static_cast<const T*>(arguments.a) + arguments.a_rows[row],
                      static_cast<const T*>(arguments.b) + column, arguments.b_stride,
                      arguments.depth, std::min(pass_columns, arguments.columns - column),
                      arguments.c + arguments.c_rows[row] + column);
    }
  }
}

Dot find_scaled_rows(DataType type) {
  return {with_float_type(type, []<class T>(T) { return &run_scaled_rows<T>; }),
          static_cast<int>(float_lanes()), 1, 1};
}

Dot find_dot(DataType type) {
  return {with_float_type(type, []<class T>(T) { return &run<T>; }),
          static_cast<int>(float_lanes()), max_rows, max_columns};
}

}  // namespace
}  // namespace ranvier::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::kernels {

Dot dot_kernel(Isa isa, DataType type) { return RANVIER_CHOOSE(isa, find_dot)(type); }

Dot scaled_rows_kernel(Isa isa, DataType type) {
  return RANVIER_CHOOSE(isa, find_scaled_rows)(type);
}

}  // namespace ranvier::kernels
#endif
