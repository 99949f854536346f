#include "kernels/cell.h"

#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cell.cc"
#include <hwy/foreach_target.h>

#include "kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ranvier::kernels::HWY_NAMESPACE {
namespace {

/// One vector of units in one row.
template <class Count>
struct Units {
  const CellArguments& cell;
  Index row;
  Index first;
  Count count;

  HWY_INLINE Vector biased(const float* sums, const float* bias, int gate) const {
    return hn::Add(
        load(sums + row * cell.sums_row_stride + gate * cell.sums_gate_stride + first, count),
        load(bias + gate * cell.bias_gate_stride + first, count));
  }
  HWY_INLINE Vector from_input(int gate) const {
    return biased(cell.input_sums, cell.input_bias, gate);
  }
  HWY_INLINE Vector from_hidden(int gate) const {
    return biased(cell.hidden_sums, cell.hidden_bias, gate);
  }
  HWY_INLINE Vector sum(int gate) const { return hn::Add(from_input(gate), from_hidden(gate)); }

  HWY_INLINE Vector get(const float* state) const {
    return load(state + row * cell.state_row_stride + first, count);
  }
  HWY_INLINE void set(float* state, Vector value) const {
    store(value, state + row * cell.state_row_stride + first, count);
  }
};

template <class Body>
HWY_INLINE void for_each_units(const CellArguments& given, const Body& body) {
  const CellArguments cell = given;  // Vector stores may alias anything but a local copy.
  for (Index row = 0; row < cell.rows; ++row) {
    for_each_vector(cell.units, [&](Index first, auto count) HWY_ATTR {
      body(Units<decltype(count)>{cell, row, first, count});
    });
  }
}

template <auto Formula>
HWY_FLATTEN void run_plain(const CellArguments& cell) {
  for_each_units(cell, [](const auto& units)
                           HWY_ATTR { units.set(units.cell.hidden, Formula(units.sum(0))); });
}

// A gated cell takes two passes. In one, a formula would wait for another, and the CPU's queues
// would fill before it reached the next vector.

HWY_FLATTEN void run_gru(const CellArguments& cell) {
  enum Gate : std::uint8_t { reset, update, fresh };
  for_each_units(cell, [](const auto& units) HWY_ATTR {
    units.set(units.cell.hidden, hn::MulAdd(math::sigmoid(units.sum(reset)),
                                            units.from_hidden(fresh), units.from_input(fresh)));
  });
  for_each_units(cell, [](const auto& units) HWY_ATTR {
    const Vector proposed = math::tanh(units.get(units.cell.hidden));
    const Vector way_back = hn::Sub(units.get(units.cell.old_hidden), proposed);
    units.set(units.cell.hidden, hn::MulAdd(math::sigmoid(units.sum(update)), way_back, proposed));
  });
}

HWY_FLATTEN void run_lstm(const CellArguments& cell) {
  enum Gate : std::uint8_t { input, forget, fresh, output };
  for_each_units(cell, [](const auto& units) HWY_ATTR {
    const Vector added = hn::Mul(math::sigmoid(units.sum(input)), math::tanh(units.sum(fresh)));
    units.set(units.cell.memory,
              hn::MulAdd(math::sigmoid(units.sum(forget)), units.get(units.cell.memory), added));
  });
  for_each_units(cell, [](const auto& units) HWY_ATTR {
    units.set(units.cell.hidden,
              hn::Mul(math::sigmoid(units.sum(output)), math::tanh(units.get(units.cell.memory))));
  });
}

CellKernel choose_cell(Cell cell) {
  if (cell == Cell::lstm) return run_lstm;
  if (cell == Cell::gru) return run_gru;
  return cell == Cell::relu ? run_plain<math::relu> : run_plain<math::tanh>;
}

}  // namespace
}  // namespace ranvier::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::kernels {

CellKernel cell_kernel(Isa isa, Cell cell) { return RANVIER_CHOOSE(isa, choose_cell)(cell); }

}  // namespace ranvier::kernels
#endif
