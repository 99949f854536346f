#pragma once

// What the `precision` option means for convolutions and products on the CPU.

#include <string_view>

#include "kernels/tile.h"
#include "ranvier/problem.h"

namespace ranvier::ops {

void check_precision(const Problem& problem);

/// Checks that the first two inputs have one type. Where a float32 input may be rounded to
/// bfloat16, the weights may be so already, as a layer's are.
void check_operand_types(const Problem& problem, std::string_view weights_name);

/// The common tile for operands of `type`. For float32 that may be rounded to bfloat16, it is that
/// type's tile if the CPU has one.
kernels::Tile fastest_tile(const Problem& problem, Isa isa, DataType type);

/// The type in which to keep weights of `type` for `tile`.
inline DataType kept_type(const kernels::Tile& tile, DataType type) {
  return type == DataType::float32 ? tile.b_type : type;
}

}  // namespace ranvier::ops
