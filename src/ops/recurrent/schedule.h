#pragma once

#include <array>
#include <optional>
#include <vector>

#include "ops/operator.h"
#include "ops/recurrent/geometry.h"
#include "ops/recurrent/matrix.h"
#include "runtime/scratch.h"

namespace ranvier::ops::recurrent {

/// A cell's matrix, and where a run finds it.
struct Weights {
  Matrix matrix;
  int place;                        ///< Among the inputs.
  runtime::Slot<std::byte> packed;  ///< In the shared scratch memory.
};

struct CellWeights {
  Weights input;
  Weights hidden;
  std::optional<Weights> projection;

  /// Expected of the products of one step.
  double step_cycles() const {
    return hidden.matrix.product_cycles() + (projection ? projection->matrix.product_cycles() : 0);
  }
};

/// All that is fixed while planning. A sweep takes a slice of the batch through all the steps of
/// one cell. It goes a chunk of steps at a time, so that the input's product has many rows.
struct Schedule {
  /// With `dots`, the hidden states' weights are read as they lie, and the others if that pays.
  Schedule(const Problem& given, const runtime::Cpu& cpu, bool dots);

  Needs needs() const;

  const Problem& problem;
  Geometry g;
  Isa isa;
  kernels::CellKernel kernel;
  Index chunk_rows;  ///< The most that a chunk has, over all of its steps.
  Index slices;      ///< The fewest that the batch is cut into.
  // From row to row, in floats.
  Index input_stride;
  Index state_stride;
  Index sums_stride;
  std::vector<CellWeights> cells;

  std::array<Layout, 3> input_layouts;  ///< Of the sequence and the states.
  std::array<Layout, 3> output_layouts;

  // In the shared scratch memory.
  /// Whole sequences. The layers take turns with one for each direction, and a float32 output
  /// counts as one.
  std::vector<runtime::Slot<float>> between_layers;
  runtime::Slot<std::byte> shared_sweep;

  // In a worker's.
  runtime::Slot<float> hidden_sums;
  runtime::Slot<std::byte> panel;
  runtime::Slot<std::byte> own_sweep;

  // In a sweep's.
  runtime::Slot<float> inputs;
  runtime::Slot<float> input_sums;  ///< By block, then by step and row.
  runtime::Slot<float> biases;
  std::array<runtime::Slot<float>, 2> hidden;  ///< Chunks take turns.
  runtime::Slot<float> memory;
  runtime::Slot<float> unprojected;

 private:
  Index slice_rows() const { return ceil_div(g.batch, slices); }
  Index chunks() const { return ceil_div(g.steps, chunk_rows / slice_rows()); }
  CellWeights plan_cell(Index cell, const runtime::Cpu& cpu, bool dots,
                        runtime::ScratchLayout& packed) const;
  Index lay_out_sweep();

  Index shared_bytes_ = 0;
  Index worker_bytes_ = 0;
};

}  // namespace ranvier::ops::recurrent
