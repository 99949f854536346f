#pragma once

// The gradient of a map that blends along each axis in turn is that map with its taps transposed.

#include <vector>

#include "ops/operator.h"

namespace ranvier::ops {

/// The weight of an input in one output of the forward pass.
struct Share {
  Index output;
  double weight;
};

/// For each input along an axis, its shares by rising output.
using Shares = std::vector<std::vector<Share>>;

/// Adds to `shares` of one input. Outputs come in order.
inline void add_share(std::vector<Share>& shares, Index output, double weight) {
  if (!shares.empty() && shares.back().output == output) {
    shares.back().weight += weight;
  } else {
    shares.push_back({output, weight});
  }
}

/// The problem maps `grad_output` to `grad_input`, whose last dimensions are `axes`. Each input's
/// outputs are neighbours, and neither its first nor its last comes before the previous input's.
Offer plan_transposed(const Problem& problem, const std::vector<Shares>& axes,
                      const runtime::Cpu& cpu);

/// Plain float64 loops, for any shares.
Offer plan_transposed_reference(const Problem& problem, std::vector<Shares> axes);

}  // namespace ranvier::ops
