#pragma once

#include <cstdint>

#include "core/integer.h"
#include "ranvier/data_type.h"
#include "ranvier/isa.h"

namespace ranvier::kernels {

/// Evenly spaced rows of float32 sums, and where each goes in an output of a 16-bit type.
struct RoundedRows {
  const float* sums;
  Index stride;
  Index rows;
  Index columns;
  std::uint16_t* output;
  const Index* output_rows;  ///< Each row's offset from `output`.
};

using RoundRows = void (*)(const RoundedRows& rows);

/// `type` is bfloat16 or float16.
RoundRows round_rows_kernel(Isa isa, DataType type);

}  // namespace ranvier::kernels
