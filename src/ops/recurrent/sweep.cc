#include "ops/recurrent/sweep.h"

#include <algorithm>
#include <utility>

#include "loops/copy.h"

namespace ranvier::ops::recurrent {
namespace {

/// The order in which this thread's next sweep first walks the blocks. A stream of single steps so
/// goes to and fro as one long sweep does. No sum depends on it.
constinit thread_local int next_order = 1;

class Sweeper {
 public:
  Sweeper(const Schedule& schedule, const Call& call, const Sweep& sweep, const runtime::Team& team,
          std::byte* scratch)
      : s_(schedule),
        g_(schedule.g),
        weights_(schedule.cells[sweep.cell]),
        call_(call),
        sweep_(sweep),
        team_(team),
        scratch_(scratch),
        rows_(sweep.rows.count),
        states_(DataType::float32, {rows_ * s_.state_stride, s_.state_stride, 1}) {}

  void run() {
    const bool lstm = g_.kind == kernels::Cell::lstm;
    load_biases();
    float* const first_hidden = s_.hidden[1].in(scratch_);
    load_state(hidden_place, g_.state_size, first_hidden);
    if (lstm) load_state(memory_place, g_.hidden_size, s_.memory.in(scratch_));
    hidden_ = first_hidden;

    const Index chunks = ceil_div(g_.steps, s_.chunk_rows / rows_);
    for (Index turn = 0; turn < chunks; ++turn) {
      run_chunk(loops::even_part(g_.steps, chunks, in_time(turn, chunks)),
                s_.hidden[turn % 2].in(scratch_));
    }
    next_order = order_;
    store_state(hidden_place, g_.state_size, hidden_);
    if (lstm) store_state(memory_place, g_.hidden_size, s_.memory.in(scratch_));
  }

 private:
  Index direction() const { return sweep_.cell & (g_.directions - 1); }
  Index in_time(Index turn, Index count) const {
    return direction() == 0 ? turn : count - 1 - turn;
  }

  void run_chunk(loops::Range steps, float* outputs) {
    const Layout inputs(DataType::float32, {rows_ * s_.input_stride, s_.input_stride, 1});
    const Index depth = sweep_.cell < g_.directions ? g_.input_size : g_.output_size();
    Dims origin{steps.first, sweep_.rows.first, 0};
    loops::copy(s_.isa, {steps.count, rows_, depth}, {sweep_.from, sweep_.from_layout, origin},
                {s_.inputs.in(scratch_), inputs});
    for (Index turn = 0; turn < steps.count; ++turn) {
      const Index first_row = in_time(turn, steps.count) * rows_;
      run_step(first_row, turn == 0 ? steps.count * rows_ : 0,
               outputs + first_row * s_.state_stride);
    }
    origin.back() = direction() * g_.state_size;
    loops::copy(s_.isa, {steps.count, rows_, g_.state_size}, {outputs, states_},
                {sweep_.to, sweep_.to_layout, origin});
  }

  /// A chunk's first step also multiplies all of its `input_rows`. That way each block's sums stay
  /// with the thread that needs them.
  void run_step(Index first_row, Index input_rows, float* next_hidden) {
    float* const units = g_.projects ? s_.unprojected.in(scratch_) : next_hidden;
    const Matrix& matrix = weights_.hidden.matrix;
    const Matrix& input = weights_.input.matrix;
    const auto input_sums = [&](Index block, Index row) {
      return s_.input_sums.in(scratch_) + (block * s_.chunk_rows + row) * s_.sums_stride;
    };
    const auto multiply_inputs = [&](Index block, loops::Range rows, std::byte* worker) {
      multiply(weights_.input, block, s_.inputs.in(scratch_) + rows.first * s_.input_stride,
               rows.count, input_sums(block, rows.first), worker);
    };
    if (input_rows > 0 && std::max(row_parts(input, input_rows, team_.size()),
                                   row_parts(matrix, rows_, team_.size())) > 1) {
      walk(input, std::exchange(input_rows, 0), 0, multiply_inputs);
    }
    const double input_cycles = input_rows > 0 ? input.product_cycles() : 0;
    walk(matrix, rows_, input_cycles, [&](Index block, loops::Range rows, std::byte* worker) {
      if (input_rows > 0) multiply_inputs(block, {0, input_rows}, worker);
      const Index row = rows.first * s_.state_stride;
      multiply(weights_.hidden, block, hidden_ + row, rows.count, s_.hidden_sums.in(worker),
               worker);

      const auto [first, count] = matrix.units(block);
      const float* const biases = s_.biases.in(scratch_) + first;
      s_.kernel({.rows = rows.count,
                 .units = count,
                 .input_sums = input_sums(block, first_row + rows.first),
                 .hidden_sums = s_.hidden_sums.in(worker),
                 .sums_gate_stride = matrix.width(),
                 .sums_row_stride = s_.sums_stride,
                 .input_bias = biases,
                 .hidden_bias = biases + g_.gates * g_.hidden_size,
                 .bias_gate_stride = g_.hidden_size,
                 .old_hidden = hidden_ + row + first,
                 .hidden = units + row + first,
                 .memory = s_.memory.in(scratch_) + row + first,
                 .state_row_stride = s_.state_stride});
    });
    if (weights_.projection) project(*weights_.projection, units, next_hidden);
    hidden_ = next_hidden;
    order_ = -order_;
  }

  void project(const Weights& projection, const float* units, float* to) const {
    const Matrix& matrix = projection.matrix;
    walk(matrix, rows_, 0, [&](Index block, loops::Range rows, std::byte* worker) {
      const Index row = rows.first * s_.state_stride;
      multiply(projection, block, units + row, rows.count, to + row + matrix.units(block).first,
               worker);
    });
  }

  /// Calls `body(block, rows, the worker's memory)` over a product, which `more_cycles` go with.
  template <class Body>
  void walk(const Matrix& matrix, Index rows, double more_cycles, const Body& body) const {
    const Index parts = row_parts(matrix, rows, team_.size());
    if (parts == 1) {
      walk_blocks(matrix, matrix.product_cycles() + more_cycles, team_, order_,
                  [&](Index block, std::byte* worker) { body(block, {0, rows}, worker); });
      return;
    }
    team_.for_each(matrix.blocks() * parts, [&](Index task, runtime::Worker& worker) {
      body(task / parts, loops::even_part(rows, parts, task % parts), worker.scratch);
    });
  }

  void multiply(const Weights& weights, Index block, const float* a, Index rows, float* c,
                std::byte* worker) const {
    const loops::Panels::Memory memory{call_.input(weights.place), weights.packed.in(call_.shared),
                                       s_.panel.in(worker)};
    weights.matrix.multiply({memory, a, rows, c}, block, order_);
  }

  void load_biases() const {
    const Index count = g_.gates * g_.hidden_size;
    float* to = s_.biases.in(scratch_);
    if (!g_.has_biases) {
      std::fill_n(to, 2 * count, 0.0F);
      return;
    }
    for (const Param param : {Param::bias_ih, Param::bias_hh}) {
      const int place = first_param + g_.position(sweep_.cell, param);
      loops::copy(s_.isa, {count}, {call_.input(place), Layout(s_.problem.inputs[place])},
                  {to, Layout(DataType::float32, {1})});
      to += count;
    }
  }

  void load_state(int place, Index features, float* to) const {
    if (!s_.problem.inputs[place].present()) {
      std::fill_n(to, rows_ * s_.state_stride, 0.0F);
      return;
    }
    loops::copy(s_.isa, {1, rows_, features},
                {call_.input(place), s_.input_layouts[place], {sweep_.cell, sweep_.rows.first, 0}},
                {to, states_});
  }

  void store_state(int place, Index features, const float* from) const {
    loops::copy(
        s_.isa, {1, rows_, features}, {from, states_},
        {call_.output(place), s_.output_layouts[place], {sweep_.cell, sweep_.rows.first, 0}});
  }

  const Schedule& s_;
  const Geometry& g_;
  const CellWeights& weights_;
  const Call& call_;
  const Sweep& sweep_;
  const runtime::Team& team_;
  std::byte* scratch_;
  Index rows_;
  Layout states_;                  // By step, row and feature.
  const float* hidden_ = nullptr;  // After the last step.
  int order_ = next_order;
};

}  // namespace

void run_sweep(const Schedule& schedule, const Call& call, const Sweep& sweep,
               const runtime::Team& team, std::byte* scratch) {
  Sweeper(schedule, call, sweep, team, scratch).run();
}

Index row_parts(const Matrix& matrix, Index rows, int threads) {
  constexpr Index least_rows = 4;
  const Index spare = threads / matrix.blocks();
  if (spare < 2) return 1;
  Index parts = std::max<Index>(std::min(spare, rows / least_rows), 1);
  const double block_cycles = matrix.product_cycles() / static_cast<double>(matrix.blocks());
  while (parts > 1 && !worth_sharing(block_cycles / static_cast<double>(parts))) --parts;
  return parts;
}

// Threads that are apart never wait for each other, but each reads all the weights, which takes
// enough rows to repay.
Sharing share_sweeps(const Geometry& g, const Matrix& hidden, double step_cycles,
                     Index least_slices, int threads) {
  Index least_rows = hidden.resident() && hidden.buffer_bytes() == 0 ? 2 : 32;
  if (hidden.blocks() == 1 || !worth_sharing(step_cycles)) least_rows = 1;
  const Index even = round_up(least_slices, ceil_div(threads, g.directions));
  const Index slices = std::max(least_slices, std::min(even, g.batch / least_rows));
  const bool apart = g.directions * slices >= std::min<Index>(threads, hidden.blocks());
  return {apart ? slices : least_slices, apart};
}

}  // namespace ranvier::ops::recurrent
