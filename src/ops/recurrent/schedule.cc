#include "ops/recurrent/schedule.h"

#include <algorithm>
#include <utility>

#include "kernels/copy.h"

namespace ranvier::ops::recurrent {
namespace {

Index deepest_input(const Geometry& g) {
  return std::max(g.input_size, g.layers > 1 ? g.output_size() : 0);
}

/// Enough to repay reading the input's weights, and few enough for their inputs to stay in L2.
Index rows_in_chunk(const Geometry& g, const runtime::Cpu& cpu) {
  const Index row_bytes = (deepest_input(g) + g.state_size) * kernels::step_bytes;
  return std::min(std::clamp<Index>(cpu.l2_bytes / 2 / row_bytes, 128, 192), g.steps * g.batch);
}

double total_cycles(const Matrix& matrix, Index products) {
  return matrix.pack_cycles() + static_cast<double>(products) * matrix.product_cycles();
}

}  // namespace

Schedule::Schedule(const Problem& given, const runtime::Cpu& cpu, bool dots)
    : problem(given),
      g(given),
      isa(cpu.isa),
      kernel(kernels::cell_kernel(isa, g.kind)),
      chunk_rows(rows_in_chunk(g, cpu)),
      slices(ceil_div(g.batch, chunk_rows)),
      input_stride(odd_lines(deepest_input(g))),
      state_stride(odd_lines(std::max(g.hidden_size, g.state_size))),
      sums_stride(odd_lines(g.gates * block_width(isa, g.hidden_size))) {
  for (int place = 0; place < std::ssize(problem.outputs); ++place) {
    const auto layout_of = [&](const TensorDesc& desc) {
      return place == sequence_place ? g.sequence_layout(desc) : g.state_layout(desc);
    };
    if (problem.inputs[place].present()) input_layouts[place] = layout_of(problem.inputs[place]);
    output_layouts[place] = layout_of(problem.outputs[place]);
  }

  // Layers run in turn, so their packed weights take the same place.
  Index packed_bytes = 0;
  Index panel_bytes = 0;
  cells.reserve(g.cells());
  for (Index layer = 0; layer < g.layers; ++layer) {
    runtime::ScratchLayout packed;
    for (int direction = 0; direction < g.directions; ++direction) {
      const CellWeights& cell = cells.emplace_back(plan_cell(std::ssize(cells), cpu, dots, packed));
      panel_bytes = std::max({panel_bytes, cell.input.matrix.buffer_bytes(),
                              cell.hidden.matrix.buffer_bytes(),
                              cell.projection ? cell.projection->matrix.buffer_bytes() : 0});
    }
    packed_bytes = std::max(packed_bytes, packed.bytes());
  }
  const Index sweep_bytes = lay_out_sweep();

  runtime::ScratchLayout shared;
  shared.reserve<std::byte>(packed_bytes);
  shared_sweep = shared.reserve<std::byte>(sweep_bytes);
  // With one direction a layer overwrites its input. With two, the other still needs it.
  const TensorDesc& output = problem.outputs[sequence_place];
  const Index own_sequences = g.directions - (output.type() == DataType::float32 ? 1 : 0);
  for (Index i = 0; i < std::min(own_sequences, g.layers - 1); ++i)
    between_layers.push_back(shared.reserve<float>(output.element_count()));
  shared_bytes_ = shared.bytes();

  runtime::ScratchLayout worker;
  hidden_sums = worker.reserve<float>(slice_rows() * sums_stride);
  panel = worker.reserve<std::byte>(panel_bytes);
  own_sweep = worker.reserve<std::byte>(sweep_bytes);
  worker_bytes_ = worker.bytes();
}

CellWeights Schedule::plan_cell(Index cell, const runtime::Cpu& cpu, bool dots,
                                runtime::ScratchLayout& packed) const {
  const auto plan = [&](Param param, Matrix::Use use) {
    const int place = first_param + g.position(cell, param);
    const TensorDesc& desc = problem.inputs[place];
    const Dims shape = g.matrix_shape(cell, param);
    use.dots &= Matrix::suits_dots(desc);
    Matrix matrix(desc, shape, use, cpu);
    if (use.dots && param == Param::weight_ih) {
      use.dots = false;
      Matrix tiled(desc, shape, use, cpu);
      if (total_cycles(tiled, use.products) < total_cycles(matrix, use.products))
        matrix = std::move(tiled);
    }
    const auto slot = packed.reserve<std::byte>(matrix.packed_bytes());
    return Weights{std::move(matrix), place, slot};
  };
  const auto bytes = [&](Param param) {
    return g.has(param) ? product(g.matrix_shape(cell, param)) * kernels::step_bytes : 0;
  };
  const Index room = cpu.l2_bytes * 3 / 4;
  const Index step_bytes = bytes(Param::weight_hh) + bytes(Param::weight_hr);
  const bool all_fit = step_bytes + bytes(Param::weight_ih) <= room;
  // Each chunk's input product would push a step's weights out.
  const bool step_fits = all_fit || (step_bytes <= room && g.steps > 4 * chunks());

  const Matrix::Use chunk{chunk_rows, slices * chunks(), input_stride, sums_stride, all_fit, dots};
  Matrix::Use step{slice_rows(), slices * g.steps, state_stride, sums_stride, step_fits, dots};
  CellWeights weights{plan(Param::weight_ih, chunk), plan(Param::weight_hh, step), std::nullopt};
  step.c_stride = state_stride;
  if (g.projects) weights.projection = plan(Param::weight_hr, step);
  return weights;
}

Index Schedule::lay_out_sweep() {
  runtime::ScratchLayout sweep;
  inputs = sweep.reserve<float>(chunk_rows * input_stride);
  input_sums = sweep.reserve<float>(cells[0].input.matrix.blocks() * chunk_rows * sums_stride);
  biases = sweep.reserve<float>(2 * g.hidden_size * g.gates);
  for (auto& chunk : hidden) chunk = sweep.reserve<float>(chunk_rows * state_stride);
  if (g.kind == kernels::Cell::lstm) memory = sweep.reserve<float>(slice_rows() * state_stride);
  if (g.projects) unprojected = sweep.reserve<float>(slice_rows() * state_stride);
  return sweep.bytes();
}

Needs Schedule::needs() const {
  constexpr double cycles_per_gate = 12;  // For a vector.
  Needs needs{.worker_bytes = worker_bytes_, .shared_bytes = shared_bytes_};
  const auto add = [&](const Weights& weights, Index products) {
    needs.cycles += total_cycles(weights.matrix, slices * products);
    needs.heap_bytes += weights.matrix.heap_bytes();
  };
  for (const CellWeights& cell : cells) {
    add(cell.input, chunks());
    add(cell.hidden, g.steps);
    if (cell.projection) add(*cell.projection, g.steps);
    needs.cycles +=
        cycles_per_gate * static_cast<double>(g.steps * g.batch) *
        static_cast<double>(g.gates * ceil_div(g.hidden_size, kernels::copy_lanes(isa)));
    needs.heap_bytes += sizeof(CellWeights);
  }
  return needs;
}

}  // namespace ranvier::ops::recurrent
