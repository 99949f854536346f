#pragma once

// The loop nest of the elementwise operators. A computation is a list of passes, which run in turn
// over one box while it is in L1. Only the last writes the output, so any input may be the output.

#include <vector>

#include "kernels/map.h"
#include "ops/operator.h"

namespace ranvier::ops::map {

/// In the place of an input's index: the result of the pass before, and what the output held.
inline constexpr int previous = -1;
inline constexpr int own_output = -2;

struct Pass {
  kernels::MapFunction function{};
  DataType type = DataType::float32;  ///< What its operands are converted to.
  InlineVector<int, kernels::max_map_operands> operands{};
  kernels::MapConstants constants{};
  ActivationFn activation{};  ///< If there is one, it stands for the function.
};

/// Appends a floating-point problem's fused steps.
void add_steps(const Problem& problem, std::vector<Pass>& passes);

using ValueCheck = void(const Problem& problem, const Call& call);

/// `inputs` are the problem's, shaped so that they broadcast to its output.
Offer offer_passes(const Problem& problem, const runtime::Cpu& cpu,
                   const std::vector<TensorDesc>& inputs, const std::vector<Pass>& passes,
                   ValueCheck* check = nullptr);

}  // namespace ranvier::ops::map
