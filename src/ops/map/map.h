#pragma once

// The operators that take each output element from their inputs' elements at that index.

#include <vector>

#include "kernels/map.h"
#include "ops/operator.h"

namespace ranvier::ops::map {

/// What a checked problem computes.
struct Meaning {
  kernels::MapFunction function{};
  bool swaps = false;                  ///< The function takes the inputs in the other order.
  DataType operands = DataType::none;  ///< What they are converted to: float32, int64 or bool.
  DataType result = DataType::none;
  /// An input that is first rounded to 16 bits, as the other's type makes PyTorch do, or -1.
  int narrowed = -1;
  DataType narrowed_to = DataType::none;  ///< The type that it is rounded to.
};

/// Checks the types and the options.
Meaning meaning_of(const Problem& problem);

/// How many inputs are the operator's own, and not its epilogue's.
int own_inputs(const Problem& problem);

/// The problem's inputs, with PReLU's weight shaped to broadcast along the channels.
std::vector<TensorDesc> aligned_inputs(const Problem& problem);

/// Throws if the problem divides integers by zero.
void check_divisor(const Problem& problem, const Call& call);
bool divides_integers(const Meaning& meaning);

Planner plan_reference;

}  // namespace ranvier::ops::map
