// Each row of the batch by itself, in float64 from the first layer to the last.

#include <algorithm>
#include <cmath>
#include <utility>

#include "ops/activation_reference.h"
#include "ops/recurrent/geometry.h"
#include "ops/recurrent/recurrent.h"
#include "ops/reference.h"
#include "runtime/scratch.h"

namespace ranvier::ops::recurrent {
namespace {

using kernels::Cell;

double sigmoid(double x) { return reference_activation(Activation::sigmoid, x); }

class Reference final : public Computation {
 public:
  explicit Reference(const Problem& problem) : problem_(problem), g_(problem) {
    runtime::ScratchLayout scratch;
    for (auto& sequence : sequences_) {
      sequence = scratch.reserve<double>(
          checked_product(g_.steps, std::max(g_.input_size, g_.output_size())));
    }
    hidden_ = scratch.reserve<double>(g_.state_size);
    memory_ = scratch.reserve<double>(g_.hidden_size);
    units_ = scratch.reserve<double>(g_.hidden_size);
    double weights = 0;
    for (const TensorDesc& param : std::span(problem.inputs).subspan(first_param))
      weights += static_cast<double>(param.element_count());
    needs_ = {.cycles = 4 * weights * static_cast<double>(g_.steps * g_.batch),
              .worker_bytes = scratch.bytes()};
  }

  void run(const Call& call) const override {
    const Layout input = g_.sequence_layout(problem_.inputs[sequence_place]);
    const Layout output = g_.sequence_layout(problem_.outputs[sequence_place]);
    call.team.for_each(g_.batch, [&](Index row, runtime::Worker& worker) {
      double* from = sequences_[0].in(worker.scratch);
      double* to = sequences_[1].in(worker.scratch);
      for_each_index({g_.steps, g_.input_size}, [&](const Dims& at) {
        from[at[0] * g_.input_size + at[1]] =
            load(call, sequence_place, input.offset({at[0], row, at[1]}));
      });
      for (Index cell = 0; cell < g_.cells(); ++cell) {
        sweep(call, cell, row, from, to, worker.scratch);
        if (cell % g_.directions == g_.directions - 1) std::swap(from, to);
      }
      for_each_index({g_.steps, g_.output_size()}, [&](const Dims& at) {
        store_element(call.output(sequence_place), output.type, output.offset({at[0], row, at[1]}),
                      from[at[0] * g_.output_size() + at[1]]);
      });
    });
  }

 private:
  double load(const Call& call, int place, Index offset) const {
    return load_element(call.input(place), problem_.inputs[place].type(), offset);
  }

  void sweep(const Call& call, Index cell, Index row, const double* from, double* to,
             std::byte* scratch) const {
    double* const hidden = hidden_.in(scratch);
    double* const memory = memory_.in(scratch);
    double* const units = units_.in(scratch);
    load_state(call, hidden_place, cell, row, {hidden, hidden + g_.state_size});
    load_state(call, memory_place, cell, row, {memory, memory + g_.hidden_size});
    const Index direction = cell % g_.directions;
    const Index depth = g_.matrix_shape(cell, Param::weight_ih).back();
    for (Index turn = 0; turn < g_.steps; ++turn) {
      const Index step = direction == 0 ? turn : g_.steps - 1 - turn;
      for (Index unit = 0; unit < g_.hidden_size; ++unit)
        units[unit] = advance(call, cell, unit, from + step * depth, hidden, memory[unit]);
      for (Index i = 0; i < g_.state_size; ++i)
        hidden[i] = g_.projects ? times(call, cell, Param::weight_hr, 0, i, units) : units[i];
      std::copy_n(hidden, g_.state_size, to + step * g_.output_size() + direction * g_.state_size);
    }
    store_state(call, hidden_place, cell, row, hidden);
    if (g_.kind == Cell::lstm) store_state(call, memory_place, cell, row, memory);
  }

  double advance(const Call& call, Index cell, Index unit, const double* input,
                 const double* hidden, double& memory) const {
    const auto part = [&](Param weight, Param bias, Index gate, const double* vector) {
      const double sum = times(call, cell, weight, gate, unit, vector);
      if (!g_.has_biases) return sum;
      const int place = first_param + g_.position(cell, bias);
      const Index offset = problem_.inputs[place].offset(0, gate * g_.hidden_size + unit);
      return sum + load(call, place, offset);
    };
    const auto x = [&](Index gate) { return part(Param::weight_ih, Param::bias_ih, gate, input); };
    const auto h = [&](Index gate) { return part(Param::weight_hh, Param::bias_hh, gate, hidden); };
    if (g_.kind == Cell::lstm) {
      memory = sigmoid(x(1) + h(1)) * memory + sigmoid(x(0) + h(0)) * std::tanh(x(2) + h(2));
      return sigmoid(x(3) + h(3)) * std::tanh(memory);
    }
    if (g_.kind == Cell::gru) {
      const double proposed = std::tanh(x(2) + sigmoid(x(0) + h(0)) * h(2));
      return proposed + sigmoid(x(1) + h(1)) * (hidden[unit] - proposed);
    }
    return reference_activation(g_.kind == Cell::relu ? Activation::relu : Activation::tanh,
                                x(0) + h(0));
  }

  /// One row of a matrix times `vector`.
  double times(const Call& call, Index cell, Param param, Index gate, Index unit,
               const double* vector) const {
    const int place = first_param + g_.position(cell, param);
    const TensorDesc& matrix = problem_.inputs[place];
    const Index row = matrix.rank() == 3 ? matrix.offset(0, gate) + matrix.offset(1, unit)
                                         : matrix.offset(0, gate * g_.hidden_size + unit);
    double sum = 0;
    for (Index k = 0; k < matrix.size(-1); ++k)
      sum += load(call, place, row + matrix.offset(matrix.rank() - 1, k)) * vector[k];
    return sum;
  }

  void load_state(const Call& call, int place, Index cell, Index row,
                  std::span<double> state) const {
    std::ranges::fill(state, 0);
    if (!problem_.inputs[place].present()) return;
    const Layout layout = g_.state_layout(problem_.inputs[place]);
    for (Index i = 0; i < std::ssize(state); ++i)
      state[i] = load(call, place, layout.offset({cell, row, i}));
  }

  void store_state(const Call& call, int place, Index cell, Index row, const double* state) const {
    const Layout layout = g_.state_layout(problem_.outputs[place]);
    for (Index i = 0; i < problem_.outputs[place].size(-1); ++i)
      store_element(call.output(place), layout.type, layout.offset({cell, row, i}), state[i]);
  }

  const Problem& problem_;
  Geometry g_;
  std::array<runtime::Slot<double>, 2> sequences_;
  runtime::Slot<double> hidden_;
  runtime::Slot<double> memory_;
  runtime::Slot<double> units_;
};

}  // namespace

Offer plan_reference(const Problem& problem, const runtime::Cpu& /*cpu*/) {
  return offer<Reference>(problem);
}

}  // namespace ranvier::ops::recurrent
