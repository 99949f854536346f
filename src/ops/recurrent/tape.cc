#include "ops/recurrent/tape.h"

#include <algorithm>

#include "ops/recurrent/sweep.h"

namespace ranvier::ops::recurrent {
namespace {

/// More rows would push each other out of L2 as the blocks of a step pass.
constexpr Index max_slice_rows = 128;

PlainParam plain_param(const Backward& backward, Index cell, Param param,
                       runtime::ScratchLayout& shared) {
  const int place = backward.param_place(cell, param);
  const TensorDesc& desc = backward.forward.inputs[place];
  PlainParam plain{first_forward_input + place, desc, {}};
  if (desc.type() == DataType::float32 && desc.rank() == 2 && !desc.blocked()) return plain;
  const Dims shape = backward.g.matrix_shape(cell, param);
  plain.desc = {DataType::float32, {shape[0] * shape[1], shape[2]}};
  plain.copy = shared.reserve<float>(product(shape));
  return plain;
}

}  // namespace

/// A slice of the batch, through all the steps of one cell.
class Tape::Walk {
 public:
  /// `team` shares out the blocks of units within each step.
  Walk(const Tape& tape, const Call& call, const CellTape& cell, loops::Range rows,
       const runtime::Team& team)
      : tape_(tape), g_(tape.g_), call_(call), cell_(cell), rows_(rows), team_(team) {}

  void forward() {
    const StepProducts& products = cell_[Pass::forward];
    for (Index turn = 0; turn < g_.steps; ++turn, order_ = -order_) {
      for_each_block(products.hidden, [&](Index block, loops::Range units, std::byte* worker) {
        const kernels::CellRows sums = sums_in(worker);
        multiply(products.hidden, block, at(cell_.hidden, turn - 1).first, sums.first, worker);
        tape_.kernel_.advance(step_at(turn, units), {sums, products.hidden.matrix.width(),
                                                     cell_.biases.at(call_, 0) + units.first,
                                                     cell_.biases.at(call_, 1) + units.first});
      });
      if (!products.projection) continue;
      const StepMatrix& projection = *products.projection;
      for_each_block(projection, [&](Index block, loops::Range units, std::byte* worker) {
        multiply(projection, block, at(cell_.units, turn).first,
                 at(cell_.hidden, turn, units.first).first, worker);
      });
    }
  }

  void backward() {
    const StepProducts& products = cell_[Pass::backward];
    for (Index turn = g_.steps - 1; turn >= -1; --turn, order_ = -order_) {
      for_each_block(products.hidden, [&](Index block, loops::Range units, std::byte* worker) {
        const kernels::CellRows gradient = at(cell_.grad_hidden, turn, units.first);
        if (turn + 1 < g_.steps) {
          const kernels::CellRows sums = sums_in(worker);
          multiply(products.hidden, block, at(cell_.hidden_gates, turn + 1).first, sums.first,
                   worker);
          tape_.add_({rows_.count, units.count, sums.first, sums.stride, 1, gradient.first,
                      gradient.stride, 1},
                     1);
        }
        if (turn >= 0 && !products.projection) differentiate(turn, units, gradient);
      });
      if (turn < 0 || !products.projection) continue;
      const StepMatrix& projection = *products.projection;
      for_each_block(projection, [&](Index block, loops::Range units, std::byte* worker) {
        const kernels::CellRows sums = sums_in(worker);
        multiply(projection, block, at(cell_.grad_hidden, turn).first, sums.first, worker);
        differentiate(turn, units, sums);
      });
    }
  }

 private:
  kernels::CellRows at(const Track& track, Index turn, Index unit = 0) const {
    return {track.at(call_, cell_.step(turn, g_.steps), rows_.first) + unit, track.stride};
  }

  kernels::CellRows sums_in(std::byte* worker) const {
    return {tape_.sums_.in(worker), tape_.sums_stride_};
  }

  kernels::TapedStep step_at(Index turn, loops::Range units) const {
    return {.rows = rows_.count,
            .units = units.count,
            .gate_stride = g_.hidden_size,
            .gates = at(cell_.gates, turn, units.first),
            .hidden_gates = at(cell_.hidden_gates, turn, units.first),
            .old_hidden = at(cell_.hidden, turn - 1, units.first),
            .hidden = at(cell_.units, turn, units.first),
            .old_memory = at(cell_.memory, turn - 1, units.first),
            .memory = at(cell_.memory, turn, units.first)};
  }

  void differentiate(Index turn, loops::Range units, kernels::CellRows gradient) const {
    const Track& memory = cell_.grad_memory;
    tape_.kernel_.differentiate(step_at(turn, units),
                                {gradient,
                                 at(cell_.grad_hidden, turn - 1, units.first),
                                 {memory.at(call_, 0, rows_.first) + units.first, memory.stride}});
  }

  void for_each_block(const StepMatrix& step,
                      FunctionRef<void(Index, loops::Range, std::byte*)> body) const {
    const Matrix& matrix = step.matrix;
    walk_blocks(matrix, matrix.product_cycles(), team_, order_,
                [&](Index block, std::byte* worker) { body(block, matrix.units(block), worker); });
  }

  void multiply(const StepMatrix& step, Index block, const float* a, float* c,
                std::byte* worker) const {
    const loops::Panels::Memory memory{cell_[step.param].data(call_),
                                       step.packed.in(tape_.packed_.in(call_.shared)),
                                       tape_.panel_.in(worker)};
    step.matrix.multiply({memory, a, rows_.count, c}, block, order_);
  }

  const Tape& tape_;
  const Geometry& g_;
  const Call& call_;
  const CellTape& cell_;
  loops::Range rows_;
  const runtime::Team& team_;
  int order_ = 1;
};

Tape::Tape(const Backward& backward, const runtime::Cpu& cpu, runtime::ScratchLayout& shared)
    : g_(backward.g),
      kernel_(kernels::taped_cell_kernel(cpu.isa, g_.kind)),
      add_(kernels::combine_kernel(cpu.isa, StepKind::add)),
      slices_(ceil_div(g_.batch, max_slice_rows)),
      sums_stride_(odd_lines(std::max(g_.gates * block_width(cpu.isa, g_.hidden_size),
                                      block_width(cpu.isa, g_.state_size)))),
      cells_(g_.cells()) {
  const auto track = [&](Index steps, Index batch, Index features) {
    const Index stride = odd_lines(features);
    return Track{shared.reserve<float>(checked_product(steps * batch, stride)), stride, batch};
  };
  const auto states = [&](Index features) {
    const Track whole = track(g_.steps + 2, g_.batch, features);
    return whole.from(g_.batch * whole.stride);
  };
  const Index sums = g_.gates * g_.hidden_size;
  const bool lstm = g_.kind == kernels::Cell::lstm;
  // A layer's gradients are done with once the layer below has its own, so two tracks take turns.
  const Track gradients[] = {states(g_.output_size()),
                             g_.layers > 1 ? states(g_.output_size()) : Track()};
  Track input = track(g_.steps, g_.batch, g_.input_size);
  Track grad_input = input;  // It is written after the last use of the input.
  Index packed_bytes = 0;
  for (Index layer = 0; layer < g_.layers; ++layer) {
    const Track output = states(g_.output_size());
    runtime::ScratchLayout packed;
    for (int direction = 0; direction < g_.directions; ++direction) {
      const Index index = layer * g_.directions + direction;
      CellTape& cell = cells_[index];
      cell.direction = direction;
      cell.input = input;
      cell.gates = track(g_.steps, g_.batch, sums);
      cell.hidden_gates =
          g_.kind == kernels::Cell::gru ? track(g_.steps, g_.batch, sums) : cell.gates;
      cell.hidden = output.from(direction * g_.state_size);
      cell.units = g_.projects ? track(g_.steps, g_.batch, g_.hidden_size) : cell.hidden;
      if (lstm) cell.memory = states(g_.hidden_size);
      cell.grad_input = grad_input;
      cell.grad_hidden = gradients[layer % 2].from(direction * g_.state_size);
      if (lstm) cell.grad_memory = track(1, g_.batch, g_.hidden_size);
      cell.biases = track(2, 1, sums);
      for (const Param param : {Param::weight_ih, Param::weight_hh, Param::weight_hr}) {
        if (g_.has(param))
          cell.params[static_cast<int>(param)] = plain_param(backward, index, param, shared);
      }
      plan_products(cell, cpu, packed);
    }
    packed_bytes = std::max(packed_bytes, packed.bytes());
    input = output;
    grad_input = gradients[layer % 2];
  }
  packed_ = shared.reserve<std::byte>(packed_bytes);

  Index panel_bytes = 0;
  const auto add_needs = [&](const Matrix& matrix) {
    panel_bytes = std::max(panel_bytes, matrix.buffer_bytes());
    needs_.cycles += static_cast<double>(slices_ * g_.steps) * matrix.product_cycles();
    needs_.heap_bytes += matrix.heap_bytes();
  };
  for (const CellTape& cell : cells_) {
    needs_.heap_bytes += sizeof(CellTape) + 2 * sizeof(StepProducts);
    for (const StepProducts& products : cell.products) {
      add_needs(products.hidden.matrix);
      if (products.projection) add_needs(products.projection->matrix);
    }
  }
  runtime::ScratchLayout worker;
  sums_ = worker.reserve<float>(ceil_div(g_.batch, slices_) * sums_stride_);
  panel_ = worker.reserve<std::byte>(panel_bytes);
  needs_.worker_bytes = worker.bytes();
}

/// Layers and passes run in turn, so their packed weights take the same place.
void Tape::plan_products(CellTape& cell, const runtime::Cpu& cpu,
                         runtime::ScratchLayout& packed) const {
  const Index bytes =
      (g_.gates + (g_.projects ? 1 : 0)) * g_.hidden_size * g_.state_size * kernels::step_bytes;
  const runtime::ScratchLayout start = packed;
  for (const Pass pass : {Pass::forward, Pass::backward}) {
    runtime::ScratchLayout own = start;
    const auto plan = [&](Param param, Index gates, const Track& a, Index c_stride) {
      TensorDesc desc = cell[param].desc;
      if (pass == Pass::backward)
        desc = {desc.type(), {desc.size(1), desc.size(0)}, {desc.stride(1), desc.stride(0)}};
      Matrix matrix(desc, {gates, desc.size(0) / gates, desc.size(1)},
                    {.rows = ceil_div(g_.batch, slices_),
                     .products = slices_ * g_.steps,
                     .a_stride = a.stride,
                     .c_stride = c_stride,
                     .resident = bytes <= cpu.l2_bytes * 3 / 4,
                     .dots = false},
                    cpu);
      const auto slot = own.reserve<std::byte>(matrix.packed_bytes());
      return StepMatrix{std::move(matrix), param, slot};
    };
    const bool back = pass == Pass::backward;
    StepProducts& products = cell.products.emplace_back(
        StepProducts{plan(Param::weight_hh, back ? 1 : g_.gates,
                          back ? cell.hidden_gates : cell.hidden, sums_stride_),
                     std::nullopt});
    if (g_.projects) {
      products.projection = plan(Param::weight_hr, 1, back ? cell.grad_hidden : cell.units,
                                 back ? sums_stride_ : cell.hidden.stride);
    }
    if (own.bytes() > packed.bytes()) packed = own;
  }
}

void Tape::walk(const Call& call, Index layer, Pass pass) const {
  const std::span cells = std::span(cells_).subspan(layer * g_.directions, g_.directions);
  for (const CellTape& cell : cells) {
    const auto pack = [&](const StepMatrix& step) {
      step.matrix.pack(cell[step.param].data(call), step.packed.in(packed_.in(call.shared)),
                       call.team);
    };
    const StepProducts& products = cell[pass];
    pack(products.hidden);
    if (products.projection) pack(*products.projection);
  }
  const Matrix& matrix = cells[0][pass].hidden.matrix;
  const Sharing sharing =
      share_sweeps(g_, matrix, matrix.product_cycles(), slices_, call.team.size());
  const auto run = [&](Index task, const runtime::Team& team) {
    Walk one(*this, call, cells[task / sharing.slices],
             loops::even_part(g_.batch, sharing.slices, task % sharing.slices), team);
    pass == Pass::forward ? one.forward() : one.backward();
  };
  const Index tasks = g_.directions * sharing.slices;
  if (sharing.apart) {
    call.team.for_each(tasks, [&](Index task, runtime::Worker& worker) {
      run(task, runtime::Team(nullptr, 1, worker.scratch, 0));
    });
  } else {
    for (Index task = 0; task < tasks; ++task) run(task, call.team);
  }
}

}  // namespace ranvier::ops::recurrent
