#pragma once

#include "kernels/cell.h"

namespace ranvier::kernels {

/// Rows of floats. In one with gates, those lie `TapedStep::gate_stride` apart.
struct CellRows {
  float* first = nullptr;
  Index stride = 0;
};

/// One step of a recurrent cell for some units of some rows, and what it keeps for its gradients.
struct TapedStep {
  Index rows;
  Index units;
  Index gate_stride;
  /// The input's sums. The step leaves the gates' values here, and its derivative the gradients of
  /// those sums.
  CellRows gates;
  /// Only for a GRU, where the gradients of the hidden state's sums differ from those.
  CellRows hidden_gates;
  CellRows old_hidden;
  CellRows hidden;  ///< Before any projection.
  CellRows old_memory;
  CellRows memory;
};

/// What a step adds to the input's sums.
struct StepSums {
  CellRows hidden;
  Index hidden_gate_stride;
  const float* input_bias;  ///< Its gates lie as the step's do, as those of `hidden_bias`.
  const float* hidden_bias;
};

struct StepGradients {
  CellRows hidden;
  CellRows old_hidden;  ///< A GRU adds what bypasses its gates.
  CellRows memory;      ///< An LSTM replaces it with that of the old cell state.
};

struct TapedCell {
  void (*advance)(const TapedStep& step, const StepSums& sums);
  void (*differentiate)(const TapedStep& step, const StepGradients& gradients);
};

TapedCell taped_cell_kernel(Isa isa, Cell cell);

}  // namespace ranvier::kernels
