#pragma once

#include <array>
#include <optional>
#include <vector>

#include "kernels/cell_backward.h"
#include "kernels/copy.h"
#include "ops/recurrent/backward.h"
#include "ops/recurrent/matrix.h"
#include "runtime/scratch.h"

namespace ranvier::ops::recurrent {

/// Float32 by step, row and feature, in the shared scratch memory.
struct Track {
  runtime::Slot<float> origin;  ///< Step 0, which a first state may precede.
  Index stride = 0;             ///< From row to row.
  Index batch = 0;

  float* at(const Call& call, Index step, Index row = 0) const {
    return origin.in(call.shared) + (step * batch + row) * stride;
  }
  /// The same from a later feature on.
  Track from(Index feature) const {
    return {{origin.offset + feature * Index{sizeof(float)}}, stride, batch};
  }
  Layout layout() const { return {DataType::float32, {batch * stride, stride, 1}}; }
};

/// A parameter as a float32 matrix: where it lies, or else a copy.
struct PlainParam {
  int input = 0;
  TensorDesc desc;
  std::optional<runtime::Slot<float>> copy;

  const std::byte* data(const Call& call) const {
    return copy ? reinterpret_cast<std::byte*>(copy->in(call.shared)) : call.input(input);
  }
};

/// A matrix that is multiplied at every step.
struct StepMatrix {
  Matrix matrix;
  Param param;
  runtime::Slot<std::byte> packed;
};

/// The products of a step in one of the two passes.
struct StepProducts {
  StepMatrix hidden;
  std::optional<StepMatrix> projection;
};

enum class Pass : std::uint8_t { forward, backward };

/// What the forward pass through a cell leaves for the backward one. Tracks of states have room for
/// the first state, which is at step -1, or at `steps` in the reverse direction.
struct CellTape {
  int direction = 0;
  Track input;
  Track gates;         ///< See `kernels::TapedStep`.
  Track hidden_gates;  ///< The same track but for a GRU.
  Track units;         ///< The same track as `hidden` unless it projects.
  Track hidden;
  Track memory;
  Track grad_input;
  Track grad_hidden;
  Track grad_memory;  ///< Of one step.
  Track biases;       ///< The input's and the hidden state's, as two steps of one row.
  std::array<PlainParam, 5> params;
  std::vector<StepProducts> products;  ///< For each `Pass`.

  const PlainParam& operator[](Param param) const { return params[static_cast<int>(param)]; }
  const StepProducts& operator[](Pass pass) const { return products[static_cast<int>(pass)]; }
  /// The step of a turn, which may be -1.
  Index step(Index turn, Index steps) const { return direction == 0 ? turn : steps - 1 - turn; }
};

/// Where a run keeps the values of every cell at every step, and how it walks over them.
class Tape {
 public:
  /// It reserves its memory in `shared`.
  Tape(const Backward& backward, const runtime::Cpu& cpu, runtime::ScratchLayout& shared);

  const CellTape& operator[](Index cell) const { return cells_[cell]; }
  /// All but `shared_bytes`.
  const Needs& needs() const { return needs_; }

  /// Takes a layer through all its steps. Forward, its gates must hold the input's sums. Backward,
  /// `grad_hidden` must hold what comes from outside the layer, and gains the rest.
  void walk(const Call& call, Index layer, Pass pass) const;

 private:
  class Walk;

  void plan_products(CellTape& cell, const runtime::Cpu& cpu, runtime::ScratchLayout& packed) const;

  const Geometry& g_;
  kernels::TapedCell kernel_;
  kernels::CombineKernel add_;
  Index slices_;       // The fewest that the batch is cut into.
  Index sums_stride_;  // In a worker's memory, as are the next two.
  runtime::Slot<float> sums_;
  runtime::Slot<std::byte> panel_;
  runtime::Slot<std::byte> packed_;
  std::vector<CellTape> cells_;
  Needs needs_;
};

}  // namespace ranvier::ops::recurrent
