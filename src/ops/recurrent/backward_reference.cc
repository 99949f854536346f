// The gradients in float64, one row of the batch at a time.

#include <algorithm>
#include <cmath>

#include "ops/activation_reference.h"
#include "ops/recurrent/backward.h"
#include "ops/reference.h"
#include "runtime/scratch.h"

namespace ranvier::ops::recurrent {
namespace {

using kernels::Cell;

/// A value and its gradient.
struct Dual {
  double value = 0;
  double gradient = 0;
};

class BackwardReference final : public Computation {
 public:
  explicit BackwardReference(const Problem& problem)
      : problem_(problem),
        backward_(problem),
        g_(backward_.g),
        sums_size_(g_.gates * g_.hidden_size),
        record_size_(2 * sums_size_ + 2 * g_.hidden_size + g_.state_size),
        sequence_size_(checked_product(g_.steps, std::max(g_.input_size, g_.output_size()))) {
    runtime::ScratchLayout shared;
    for (const TensorDesc& param : std::span(backward_.forward.inputs).subspan(first_param))
      params_.push_back(shared.reserve<Dual>(param.element_count()));
    needs_.cycles = static_cast<double>(shared.bytes()) * static_cast<double>(g_.steps * g_.batch);
    needs_.shared_bytes = shared.bytes();
    needs_.heap_bytes = std::ssize(params_) * Index{sizeof(TensorDesc) + sizeof(Index)};
    if (g_.batch == 0) return;  // It may claim any number of steps.
    sequences_ = shared.reserve<Dual>(checked_product(g_.layers + 1, sequence_size_));
    records_ = shared.reserve<Dual>(checked_product(g_.cells() * (g_.steps + 1), record_size_));
    needs_.shared_bytes = shared.bytes();
  }

  void run(const Call& call) const override {
    for_each_param(call, [&](int place, const Dims& index, Dual& dual) {
      const TensorDesc& desc = backward_.forward.inputs[place];
      dual = {
          load_element(call.input(first_forward_input + place), desc.type(), desc.offset(index))};
    });
    for (Index row = 0; row < g_.batch; ++row) run_row(call, row);
    for_each_param(call, [&](int place, const Dims& index, const Dual& dual) {
      const int output = backward_.output_place(place);
      const TensorDesc& desc = problem_.outputs[output];
      store_element(call.output(output), desc.type(), desc.offset(index), dual.gradient);
    });
  }

 private:
  /// What a cell has after a number of turns.
  struct Record {
    Dual* input_sums;
    Dual* hidden_sums;
    Dual* memory;
    Dual* units;
    Dual* hidden;
  };

  Record record(const Call& call, Index cell, Index turns) const {
    Dual* const sums = records_.in(call.shared) + (cell * (g_.steps + 1) + turns) * record_size_;
    Dual* const memory = sums + 2 * sums_size_;
    Dual* const units = memory + g_.hidden_size;
    return {sums, sums + sums_size_, memory, units, g_.projects ? units + g_.hidden_size : units};
  }

  /// The input of a layer, or the output of the one before it.
  Dual* sequence(const Call& call, Index layer, Index step) const {
    return sequences_.in(call.shared) + layer * sequence_size_ + step * (sequence_size_ / g_.steps);
  }

  Dual* param(const Call& call, Index cell, Param which) const {
    return g_.has(which) ? params_[g_.position(cell, which)].in(call.shared) : nullptr;
  }

  void for_each_param(const Call& call, FunctionRef<void(int, const Dims&, Dual&)> visit) const {
    for (int place = first_param; const runtime::Slot<Dual>& slot : params_) {
      Dual* dual = slot.in(call.shared);
      for_each_index(backward_.forward.inputs[place].shape(),
                     [&](const Dims& index) { visit(place, index, *dual++); });
      ++place;
    }
  }

  /// Visits one row of the first sequence and states, or of the last, with each element's index.
  void for_each_end(const Call& call, bool last, Index row,
                    FunctionRef<void(int, const Dims&, Dual&)> visit) const {
    for (Index step = 0; step < g_.steps; ++step) {
      for (Index i = 0; i < (last ? g_.output_size() : g_.input_size); ++i)
        visit(sequence_place, {step, row, i}, sequence(call, last ? g_.layers : 0, step)[i]);
    }
    for (Index cell = 0; cell < g_.cells(); ++cell) {
      const Record states = record(call, cell, last ? g_.steps : 0);
      for (Index i = 0; i < g_.state_size; ++i)
        visit(hidden_place, {cell, row, i}, states.hidden[i]);
      for (Index i = 0; g_.kind == Cell::lstm && i < g_.hidden_size; ++i)
        visit(memory_place, {cell, row, i}, states.memory[i]);
    }
  }

  Index offset(const TensorDesc& desc, int place, const Dims& index) const {
    return (place == sequence_place ? g_.sequence_layout(desc) : g_.state_layout(desc))
        .offset(index);
  }

  void run_row(const Call& call, Index row) const {
    const auto load = [&](int first, int place, const Dims& index) -> double {
      const TensorDesc& desc = problem_.inputs[first + place];
      if (!desc.present()) return 0;
      return load_element(call.input(first + place), desc.type(), offset(desc, place, index));
    };
    std::fill_n(call.shared + sequences_.offset, needs_.shared_bytes - sequences_.offset,
                std::byte{0});
    for_each_end(call, false, row, [&](int place, const Dims& index, Dual& dual) {
      dual.value = load(first_forward_input, place, index);
    });
    for (Index i = 0; i < g_.cells() * g_.steps; ++i) step(call, i / g_.steps, i % g_.steps, false);
    for_each_end(call, true, row, [&](int place, const Dims& index, Dual& dual) {
      dual.gradient = load(0, place, index);
    });
    for (Index i = g_.cells() * g_.steps - 1; i >= 0; --i)
      step(call, i / g_.steps, i % g_.steps, true);
    for_each_end(call, false, row, [&](int place, const Dims& index, const Dual& dual) {
      const TensorDesc& desc = problem_.outputs[place];
      store_element(call.output(place), desc.type(), offset(desc, place, index), dual.gradient);
    });
  }

  /// Computes one turn's values, or takes its gradients back.
  void step(const Call& call, Index cell, Index turn, bool back) const {
    const Index layer = cell / g_.directions;
    const Index direction = cell % g_.directions;
    const Index time = direction == 0 ? turn : g_.steps - 1 - turn;
    const Record old = record(call, cell, turn);
    const Record now = record(call, cell, turn + 1);
    Dual* const output = sequence(call, layer + 1, time) + direction * g_.state_size;
    const auto multiply = [&](Param weight, Dual* bias, Dual* from, Dual* to) {
      if (g_.has(weight))
        affine(g_.matrix_shape(cell, weight), param(call, cell, weight), bias, from, to, back);
    };
    const auto sum_gates = [&] {
      multiply(Param::weight_ih, param(call, cell, Param::bias_ih), sequence(call, layer, time),
               now.input_sums);
      multiply(Param::weight_hh, param(call, cell, Param::bias_hh), old.hidden, now.hidden_sums);
    };
    if (back) {
      for (Index i = 0; i < g_.state_size; ++i) now.hidden[i].gradient += output[i].gradient;
      multiply(Param::weight_hr, nullptr, now.units, now.hidden);
      for (Index unit = 0; unit < g_.hidden_size; ++unit) apply_gates(old, now, unit, true);
      sum_gates();
    } else {
      sum_gates();
      for (Index unit = 0; unit < g_.hidden_size; ++unit) apply_gates(old, now, unit, false);
      multiply(Param::weight_hr, nullptr, now.units, now.hidden);
      std::copy_n(now.hidden, g_.state_size, output);
    }
  }

  static void affine(const Dims& shape, Dual* weight, Dual* bias, Dual* from, Dual* to, bool back) {
    for (Index i = 0; i < shape[0] * shape[1]; ++i) {
      if (bias != nullptr && back) bias[i].gradient += to[i].gradient;
      if (bias != nullptr && !back) to[i].value = bias[i].value;
      for (Index k = 0; k < shape[2]; ++k, ++weight) {
        if (back) {
          weight->gradient += to[i].gradient * from[k].value;
          from[k].gradient += to[i].gradient * weight->value;
        } else {
          to[i].value += weight->value * from[k].value;
        }
      }
    }
  }

  void apply_gates(const Record& old, const Record& now, Index unit, bool back) const {
    const auto x = [&](int gate) -> Dual& { return now.input_sums[gate * g_.hidden_size + unit]; };
    const auto h = [&](int gate) -> Dual& { return now.hidden_sums[gate * g_.hidden_size + unit]; };
    const auto sum = [&](int gate) { return x(gate).value + h(gate).value; };
    const auto opening = [&](int gate) {
      return reference_activation(Activation::sigmoid, sum(gate));
    };
    const auto give = [&](int gate, double gradient) {
      x(gate).gradient = h(gate).gradient = gradient;
    };
    Dual& result = now.units[unit];
    if (g_.kind == Cell::lstm) {
      const double input = opening(0);
      const double forget = opening(1);
      const double fresh = std::tanh(sum(2));
      const double output = opening(3);
      Dual& memory = now.memory[unit];
      memory.value = forget * old.memory[unit].value + input * fresh;
      const double shown = std::tanh(memory.value);
      result.value = output * shown;
      if (!back) return;
      memory.gradient += result.gradient * output * (1 - shown * shown);
      old.memory[unit].gradient = memory.gradient * forget;
      give(0, memory.gradient * fresh * input * (1 - input));
      give(1, memory.gradient * old.memory[unit].value * forget * (1 - forget));
      give(2, memory.gradient * input * (1 - fresh * fresh));
      give(3, result.gradient * shown * output * (1 - output));
    } else if (g_.kind == Cell::gru) {
      const double reset = opening(0);
      const double update = opening(1);
      const double fresh = std::tanh(x(2).value + reset * h(2).value);
      result.value = fresh + update * (old.hidden[unit].value - fresh);
      if (!back) return;
      old.hidden[unit].gradient = result.gradient * update;
      x(2).gradient = result.gradient * (1 - update) * (1 - fresh * fresh);
      h(2).gradient = x(2).gradient * reset;
      give(0, x(2).gradient * h(2).value * reset * (1 - reset));
      give(1, result.gradient * (old.hidden[unit].value - fresh) * update * (1 - update));
    } else if (g_.kind == Cell::relu) {
      result.value = reference_activation(Activation::relu, sum(0));
      give(0, result.value == 0 ? 0 : result.gradient);
    } else {
      result.value = std::tanh(sum(0));
      give(0, result.gradient * (1 - result.value * result.value));
    }
  }

  const Problem& problem_;
  Backward backward_;
  const Geometry& g_;
  Index sums_size_;
  Index record_size_;
  Index sequence_size_;
  std::vector<runtime::Slot<Dual>> params_;
  runtime::Slot<Dual> sequences_;
  runtime::Slot<Dual> records_;
};

}  // namespace

Offer plan_backward_reference(const Problem& problem, const runtime::Cpu& /*cpu*/) {
  return offer<BackwardReference>(problem);
}

}  // namespace ranvier::ops::recurrent
