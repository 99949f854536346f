#pragma once

#include <cstdint>

#include "core/integer.h"
#include "kernels/finish.h"
#include "ranvier/data_type.h"
#include "ranvier/isa.h"

namespace ranvier::kernels {

/// Where rows of float32 sums go in an output of a 16-bit type.
struct RoundedOutput {
  std::uint16_t* values = nullptr;
  /// Of the same type, to add before any clamp. It is laid out as the output is, and may be the
  /// output.
  const std::uint16_t* addend = nullptr;
  const Index* rows = nullptr;   ///< Each row's offset from both.
  bool may_be_subnormal = true;  ///< A tile clears this if it need not look for such results.
};

/// Evenly spaced rows of sums, of which the output gets round(clamp(sum + addend)).
struct RoundedRows {
  const float* sums;
  Index stride;
  Index rows;
  Index columns;
  RoundedOutput output;
  Finish clamp;  ///< Only with an addend.
};

using RoundRows = void (*)(const RoundedRows& rows);

/// `type` is bfloat16 or float16.
RoundRows round_rows_kernel(Isa isa, DataType type);

}  // namespace ranvier::kernels
