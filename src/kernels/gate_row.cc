#include "kernels/gate_row.h"

#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/gate_row.cc"
#include <hwy/foreach_target.h>

#include <algorithm>
#include <utility>

#include "kernels/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ranvier::kernels::HWY_NAMESPACE {
namespace {

template <int Vectors, int... I, class... Sums>
HWY_INLINE void add_chain(const GateRowArguments& row, Index first,
                          std::integer_sequence<int, I...> /*indices*/, Sums... sums) {
  const auto offset = [](int i, Index gate_stride) HWY_ATTR {
    return i / Vectors * gate_stride + i % Vectors * float_lanes();
  };
  const Index end = std::min(first + row.chain_steps, row.depth);
  const float* b = row.b + first * row.b_stride;
  for (Index step = first; step < end; ++step, advance(b, row.b_stride)) {
    const Vector factor = hn::Set(Floats(), row.a[step]);
    ((sums = hn::MulAdd(factor, load(b + offset(I, row.b_gate_stride)), sums)), ...);
  }
  if (first > 0) ((sums = hn::Add(sums, load(row.c + offset(I, row.c_gate_stride)))), ...);
  (store(sums, row.c + offset(I, row.c_gate_stride)), ...);
}

template <int Vectors, int... I>
HWY_INLINE void add_chains(const GateRowArguments& row, std::integer_sequence<int, I...> indices) {
  // One chain even with no depth, which gives zeros.
  for (Index first = 0; first == 0 || first < row.depth; first += row.chain_steps)
    add_chain<Vectors>(row, first, indices, (static_cast<void>(I), hn::Zero(Floats()))...);
}

template <int Gates, int Vectors = BroadcastShape::max_vectors>
HWY_FLATTEN void run_row(const GateRowArguments& given) {
  if constexpr (Vectors > 1) {
    if (given.columns <= (Vectors - 1) * float_lanes()) return run_row<Gates, Vectors - 1>(given);
  }
  const GateRowArguments row = given;  // Vector stores may alias anything but a local copy.
  add_chains<Vectors>(row, std::make_integer_sequence<int, Gates * Vectors>());
}

GateRowKernel choose_gate_row(Index gates) {
  if (gates == 4) return run_row<4>;
  return gates == 3 ? run_row<3> : nullptr;
}

}  // namespace
}  // namespace ranvier::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::kernels {

GateRowKernel gate_row_kernel(Isa isa, Index gates) {
  return RANVIER_CHOOSE(isa, choose_gate_row)(gates);
}

}  // namespace ranvier::kernels
#endif
