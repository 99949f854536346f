#pragma once

// The kernel behind every elementwise operator, epilogue and copy. Each thread runs a short program
// on some packs in its registers, so tensors of any types and strides meet in one pass over memory.

#include <cuda_runtime_api.h>

#include <array>

#include "backends/cuda/kernels/addressing.h"
#include "ranvier/epilogue.h"

namespace ranvier::backends::cuda {

/// What happens to the running value x, given an operand y.
enum class Action : std::uint8_t {
  load,   ///< y scale
  store,  ///< y becomes x.
  add,    ///< x keep + y scale
  mul,
  div,
  div_trunc,
  div_floor,
  remainder,
  fmod,
  pow,
  minimum,
  maximum,
  eq,
  ne,
  lt,
  le,
  prelu,
  mark,    ///< Notes where y is not zero.
  select,  ///< x where that was noted, and y elsewhere.
  // These have no operand.
  isnan,
  isinf,
  activate,
};

struct Instruction {
  Action action = Action::load;
  DataType rounding = DataType::float32;  ///< The operand is first converted to this.
  std::int8_t operand = -1;
  float scale = 1;
  float keep = 1;
  ActivationFn activation{};
};

inline constexpr int map_threads = 128;
inline constexpr int map_tile = 16 * map_threads;

struct MapArguments {
  static constexpr int max_instructions = 16;
  static constexpr int max_operands = 8;

  Index count = 0;  ///< Of positions.
  /// Whether all that it stores has 16 bits or fewer. Packs then have 8 positions and not 4, and
  /// activations use the quick arithmetic.
  bool narrow = false;
  int turns = 1;  ///< The tiles that each block takes.
  int instruction_count = 0;
  std::array<Instruction, max_instructions> instructions{};
  std::array<Strided, max_operands> operands{};

  constexpr Index per_block() const { return Index{turns} * map_tile; }
  constexpr int pack() const { return narrow ? 8 : 4; }
};

cudaError_t launch(const MapArguments& arguments, cudaStream_t stream);

}  // namespace ranvier::backends::cuda
