#pragma once

// One partition, as a graph of Ranvier's.

#include <span>
#include <string>
#include <vector>

#include "model.h"
#include "ranvier/graph.h"

namespace ranvier::onnx {

/// It holds its own copy of the constants, and can run on many threads at once.
class Subgraph {
 public:
  /// The inputs and outputs are edges of `model`, all of whose nodes Ranvier takes.
  Subgraph(const Model& model, std::vector<int> inputs, std::vector<int> outputs,
           Precision precision);

  /// Gives the memory for the output at this position.
  using Allocate = std::function<void*(std::size_t position, const Dims& shape)>;

  /// If `profile` is given, it gets the time of each fused node.
  void run(std::span<const Foreign> inputs, const Allocate& allocate, ThreadPool& pool,
           std::vector<NodeProfile>* profile) const;

 private:
  class Recipe;

  explicit Subgraph(const std::shared_ptr<const Recipe>& recipe);

  std::shared_ptr<const Recipe> recipe_;
  Graph graph_;
};

}  // namespace ranvier::onnx
