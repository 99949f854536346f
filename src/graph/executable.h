#pragma once

// A fused model for one set of sizes: plans in order, and where their tensors are.

#include <memory>
#include <string>
#include <vector>

#include "dispatch/program.h"
#include "ranvier/graph.h"

namespace ranvier::graph {

/// A tensor's data: some bytes past the start of a memory.
struct Address {
  enum class Base : std::uint8_t { fixed, arena, input, output };

  Base base = Base::fixed;
  /// Which input or output. Before the arena is laid out, also which of its blocks.
  int index = 0;
  Index offset = 0;
  const void* memory = nullptr;  ///< The start, if it is fixed.

  bool shares_memory_with(const Address& other) const {
    return base == other.base && index == other.index && memory == other.memory;
  }
};

struct Stage {
  std::shared_ptr<const dispatch::Program> program;
  std::vector<Address> inputs;
  std::vector<Address> outputs;
  std::span<const std::byte> packed{};
  std::string label{};
};

struct Executable {
  std::vector<Stage> stages;
  std::vector<TensorDesc> outputs;
  /// For each output, the position of the input that is the same tensor, or -1.
  std::vector<int> updated_inputs;
  /// The constants, tables and packed forms that the stages read.
  std::vector<std::shared_ptr<const Tensor>> held;
  Index arena_bytes = 0;

  Index scratch_bytes(ThreadPool* pool) const;
  /// The views are checked. If `profile` is given, it gets the time of each stage.
  void run(List<ConstView> inputs, List<View> results, const Graph::Extras& extras,
           std::vector<NodeProfile>* profile = nullptr) const;
};

}  // namespace ranvier::graph
