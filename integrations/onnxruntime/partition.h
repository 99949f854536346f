#pragma once

// Which nodes Ranvier takes, and in which groups.

#include <string>
#include <vector>

#include "model.h"

namespace ranvier::onnx {

struct Partitioning {
  /// Groups of nodes. No path leaves one and comes back to it.
  std::vector<std::vector<int>> groups;
  /// For each node, why it is left to the runtime. Empty if it is taken.
  std::vector<std::string> reasons;
};

enum class Appetite : std::uint8_t {
  worthwhile,           ///< Only groups that gain more than their borders cost.
  worthwhile_or_whole,  ///< Also any graph of which nothing is left.
  all,
};

Partitioning partition(const Model& model, Appetite appetite);

}  // namespace ranvier::onnx
