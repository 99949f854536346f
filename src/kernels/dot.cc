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
HWY_FLATTEN void run_block(const DotArguments& arguments, Index row, Index column,
                           std::integer_sequence<int, I...> indices) {
  const T* a[sizeof...(I) / Columns];
  const T* b[Columns];
  ((a[I / Columns] = static_cast<const T*>(arguments.a) + arguments.a_rows[row + I / Columns]),
   ...);
  ((b[I % Columns] =
        static_cast<const T*>(arguments.b) + (column + I % Columns) * arguments.b_stride),
   ...);
  double totals[sizeof...(I)] = {};
  const Index chain = chain_length * float_lanes();
  for (Index at = 0; at < arguments.depth; at += chain) {
    add_chain<Columns>(a, b, at, std::min(at + chain, arguments.depth), totals, indices,
                       (static_cast<void>(I), hn::Zero(Floats()))...);
  }
  ((arguments.c[arguments.c_rows[row + I / Columns] + column + I % Columns] =
        static_cast<float>(totals[I])),
   ...);
}

/// The rows from `row` on, as many at a time as fit.
template <class T, int Columns, int Rows = max_rows>
HWY_INLINE void run_rows(const DotArguments& arguments, Index row, Index column) {
  for (; row + Rows <= arguments.rows; row += Rows) {
    run_block<T, Columns>(arguments, row, column,
                          std::make_integer_sequence<int, Rows * Columns>());
  }
  if constexpr (Rows > 1) run_rows<T, Columns, Rows / 2>(arguments, row, column);
}

template <class T>
void run(const DotArguments& arguments) {
  Index column = 0;
  for (; column + max_columns <= arguments.columns; column += max_columns)
    run_rows<T, max_columns>(arguments, 0, column);
  for (; column < arguments.columns; ++column) run_rows<T, 1>(arguments, 0, column);
}

Dot find_dot(DataType type) {
  return {type == DataType::bfloat16 ? run<BFloat16> : run<float>, static_cast<int>(float_lanes()),
          max_rows, max_columns};
}

}  // namespace
}  // namespace ranvier::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::kernels {

Dot dot_kernel(Isa isa, DataType type) { return RANVIER_CHOOSE(isa, find_dot)(type); }

}  // namespace ranvier::kernels
#endif
