#include "kernels/cell_backward.h"

#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cell_backward.cc"
#include <hwy/foreach_target.h>

#include "kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ranvier::kernels::HWY_NAMESPACE {
namespace {

enum GruGate : std::uint8_t { gru_reset, gru_update, gru_fresh };
enum LstmGate : std::uint8_t { lstm_input, lstm_forget, lstm_fresh, lstm_output };

// Without masks, a short load or store is much code, and a cell has dozens.
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
#define RANVIER_SHORT_ACCESS HWY_INLINE
#else
#define RANVIER_SHORT_ACCESS HWY_NOINLINE
#endif

HWY_INLINE Vector load_units(const float* from, Whole /*count*/) { return load(from); }
HWY_INLINE void store_units(Vector value, float* to, Whole /*count*/) { store(value, to); }
RANVIER_SHORT_ACCESS Vector load_units(const float* from, Index count) { return load(from, count); }
RANVIER_SHORT_ACCESS void store_units(Vector value, float* to, Index count) {
  store(value, to, count);
}

#undef RANVIER_SHORT_ACCESS

/// One vector of units in one row.
template <class Count>
struct TapedUnits {
  const TapedStep& step;
  Index row;
  Index first;
  Count count;

  HWY_INLINE Vector get(const CellRows& rows, int gate = 0) const {
    return load_units(rows.first + row * rows.stride + gate * step.gate_stride + first, count);
  }
  HWY_INLINE void set(const CellRows& rows, int gate, Vector value) const {
    store_units(value, rows.first + row * rows.stride + gate * step.gate_stride + first, count);
  }
  HWY_INLINE void set(const CellRows& rows, Vector value) const { set(rows, 0, value); }

  HWY_INLINE Vector from_input(const StepSums& sums, int gate) const {
    return hn::Add(get(step.gates, gate),
                   load_units(sums.input_bias + gate * step.gate_stride + first, count));
  }
  HWY_INLINE Vector from_hidden(const StepSums& sums, int gate) const {
    return hn::Add(get({sums.hidden.first + gate * sums.hidden_gate_stride, sums.hidden.stride}),
                   load_units(sums.hidden_bias + gate * step.gate_stride + first, count));
  }
  HWY_INLINE Vector sum(const StepSums& sums, int gate) const {
    return hn::Add(from_input(sums, gate), from_hidden(sums, gate));
  }
};

/// Vector stores may alias anything but a local copy, so the callers' other arguments are copies
/// too.
template <class Body>
HWY_INLINE void for_each_taped(const TapedStep& given, const Body& body) {
  const TapedStep step = given;
  for (Index row = 0; row < step.rows; ++row) {
    for_each_vector(step.units, [&](Index first, auto count) HWY_ATTR {
      body(step, TapedUnits<decltype(count)>{step, row, first, count});
    });
  }
}

// Each takes the gradient back through a function, given the function's value.

HWY_INLINE Vector through_sigmoid(Vector gradient, Vector value) {
  return hn::Mul(gradient, hn::NegMulAdd(value, value, value));
}
HWY_INLINE Vector through_tanh(Vector gradient, Vector value) {
  return hn::Mul(gradient, hn::NegMulAdd(value, value, math::real(1)));
}
HWY_INLINE Vector through_relu(Vector gradient, Vector value) {
  return math::select(math::equal(value, 0), 0, gradient);
}

template <auto Formula>
HWY_FLATTEN void advance_plain(const TapedStep& given, const StepSums& sums) {
  for_each_taped(given, [sums](const TapedStep& step, const auto& at)
                            HWY_ATTR { at.set(step.hidden, Formula(at.sum(sums, 0))); });
}

template <auto Through>
HWY_FLATTEN void differentiate_plain(const TapedStep& given, const StepGradients& gradients) {
  for_each_taped(given, [gradients](const TapedStep& step, const auto& at) HWY_ATTR {
    at.set(step.gates, Through(at.get(gradients.hidden), at.get(step.hidden)));
  });
}

// As in cell.cc, a gated cell takes two passes so that no formula waits for another.

HWY_FLATTEN void advance_gru(const TapedStep& given, const StepSums& sums) {
  for_each_taped(given, [sums](const TapedStep& step, const auto& at) HWY_ATTR {
    const Vector reset = math::sigmoid(at.sum(sums, gru_reset));
    const Vector remembered = at.from_hidden(sums, gru_fresh);
    at.set(step.gates, gru_reset, reset);
    at.set(step.hidden_gates, gru_fresh, remembered);
    at.set(step.gates, gru_fresh, hn::MulAdd(reset, remembered, at.from_input(sums, gru_fresh)));
  });
  for_each_taped(given, [sums](const TapedStep& step, const auto& at) HWY_ATTR {
    const Vector fresh = math::tanh(at.get(step.gates, gru_fresh));
    const Vector update = math::sigmoid(at.sum(sums, gru_update));
    at.set(step.gates, gru_fresh, fresh);
    at.set(step.gates, gru_update, update);
    at.set(step.hidden, hn::MulAdd(update, hn::Sub(at.get(step.old_hidden), fresh), fresh));
  });
}

HWY_FLATTEN void differentiate_gru(const TapedStep& given, const StepGradients& gradients) {
  for_each_taped(given, [gradients](const TapedStep& step, const auto& at) HWY_ATTR {
    const Vector reset = at.get(step.gates, gru_reset);
    const Vector update = at.get(step.gates, gru_update);
    const Vector fresh = at.get(step.gates, gru_fresh);
    const Vector gradient = at.get(gradients.hidden);
    const Vector of_fresh = through_tanh(hn::NegMulAdd(gradient, update, gradient), fresh);
    const Vector of_update =
        through_sigmoid(hn::Mul(gradient, hn::Sub(at.get(step.old_hidden), fresh)), update);
    const Vector of_reset =
        through_sigmoid(hn::Mul(of_fresh, at.get(step.hidden_gates, gru_fresh)), reset);
    at.set(gradients.old_hidden, hn::MulAdd(gradient, update, at.get(gradients.old_hidden)));
    at.set(step.gates, gru_reset, of_reset);
    at.set(step.gates, gru_update, of_update);
    at.set(step.gates, gru_fresh, of_fresh);
    at.set(step.hidden_gates, gru_reset, of_reset);
    at.set(step.hidden_gates, gru_update, of_update);
    at.set(step.hidden_gates, gru_fresh, hn::Mul(of_fresh, reset));
  });
}

HWY_FLATTEN void advance_lstm(const TapedStep& given, const StepSums& sums) {
  for_each_taped(given, [sums](const TapedStep& step, const auto& at) HWY_ATTR {
    const Vector input = math::sigmoid(at.sum(sums, lstm_input));
    const Vector forget = math::sigmoid(at.sum(sums, lstm_forget));
    const Vector fresh = math::tanh(at.sum(sums, lstm_fresh));
    at.set(step.memory, hn::MulAdd(forget, at.get(step.old_memory), hn::Mul(input, fresh)));
    at.set(step.gates, lstm_input, input);
    at.set(step.gates, lstm_forget, forget);
    at.set(step.gates, lstm_fresh, fresh);
  });
  for_each_taped(given, [sums](const TapedStep& step, const auto& at) HWY_ATTR {
    const Vector output = math::sigmoid(at.sum(sums, lstm_output));
    at.set(step.hidden, hn::Mul(output, math::tanh(at.get(step.memory))));
    at.set(step.gates, lstm_output, output);
  });
}

HWY_FLATTEN void differentiate_lstm(const TapedStep& given, const StepGradients& gradients) {
  for_each_taped(given, [gradients](const TapedStep& step, const auto& at) HWY_ATTR {
    const Vector input = at.get(step.gates, lstm_input);
    const Vector forget = at.get(step.gates, lstm_forget);
    const Vector fresh = at.get(step.gates, lstm_fresh);
    const Vector output = at.get(step.gates, lstm_output);
    const Vector old_memory = at.get(step.old_memory);
    const Vector shown = math::tanh(at.get(step.memory));
    const Vector gradient = at.get(gradients.hidden);
    const Vector of_memory =
        hn::Add(at.get(gradients.memory), through_tanh(hn::Mul(gradient, output), shown));
    at.set(gradients.memory, hn::Mul(of_memory, forget));
    at.set(step.gates, lstm_input, through_sigmoid(hn::Mul(of_memory, fresh), input));
    at.set(step.gates, lstm_forget, through_sigmoid(hn::Mul(of_memory, old_memory), forget));
    at.set(step.gates, lstm_fresh, through_tanh(hn::Mul(of_memory, input), fresh));
    at.set(step.gates, lstm_output, through_sigmoid(hn::Mul(gradient, shown), output));
  });
}

TapedCell choose_taped_cell(Cell cell) {
  if (cell == Cell::lstm) return {advance_lstm, differentiate_lstm};
  if (cell == Cell::gru) return {advance_gru, differentiate_gru};
  if (cell == Cell::relu) return {advance_plain<math::relu>, differentiate_plain<through_relu>};
  return {advance_plain<math::tanh>, differentiate_plain<through_tanh>};
}

}  // namespace
}  // namespace ranvier::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::kernels {

TapedCell taped_cell_kernel(Isa isa, Cell cell) {
  return RANVIER_CHOOSE(isa, choose_taped_cell)(cell);
}

}  // namespace ranvier::kernels
#endif
