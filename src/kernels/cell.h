#pragma once

#include <cstdint>

#include "core/integer.h"
#include "ranvier/isa.h"

namespace ranvier::kernels {

enum class Cell : std::uint8_t { tanh, relu, gru, lstm };

/// One step of a recurrent cell, for some units of some rows, after its products. The gates are in
/// PyTorch's order. Strides count floats.
struct CellArguments {
  Index rows;
  Index units;
  const float* input_sums;  ///< By row, gate and unit, as `hidden_sums` is.
  const float* hidden_sums;
  Index sums_gate_stride;
  Index sums_row_stride;
  const float* input_bias;  ///< By gate and unit, as `hidden_bias` is.
  const float* hidden_bias;
  Index bias_gate_stride;
  const float* old_hidden;  ///< Only a GRU reads it.
  float* hidden;
  float* memory;  ///< An LSTM's cell state, which is updated.
  Index state_row_stride;
};

using CellKernel = void (*)(const CellArguments& arguments);

CellKernel cell_kernel(Isa isa, Cell cell);

}  // namespace ranvier::kernels
