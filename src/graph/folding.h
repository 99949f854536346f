#pragma once

// What follows from constants alone is computed once, and shared by the executables of all sizes.

#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "core/function_ref.h"
#include "dispatch/program.h"
#include "graph/model.h"

namespace ranvier::graph {

/// One graph's folded values, by how they are made. Each lives as long as an executable holds it.
class FoldedValues {
 public:
  struct Entry {
    Index number;  ///< Stands for its recipe within other recipes.
    std::weak_ptr<const Tensor> tensor{};
    Index last_round = 0;
  };

  /// Starts the work on a new executable, and forgets the recipes that none has used for long.
  void start_round();
  std::shared_ptr<Entry> entry(const std::string& recipe);

 private:
  std::unordered_map<std::string, std::shared_ptr<Entry>> entries_;
  Index entries_made_ = 0;
  Index round_ = 0;
};

/// Gives the values of one model's fixed nodes. It computes only those that no executable holds.
class Folder {
 public:
  Folder(const Model& model, FoldedValues& values);

  /// Call this for each fixed node, after its inputs.
  void describe(Id id);

  Held value(Id id);
  Held value_as(Id id, const TensorDesc& layout);
  /// The form that `program` derives from `weights`, which are `value_as(id, their layout)`.
  Held packed(Id id, const ConstView& weights, const dispatch::Program& program);

 private:
  using Entry = FoldedValues::Entry;

  template <class... Parts>
  std::shared_ptr<Entry> entry_for(const Parts&... parts);
  static Held find_or_make(Entry& entry, FunctionRef<Tensor()> make);

  const Model& model_;
  FoldedValues& values_;
  std::vector<std::shared_ptr<Entry>> entries_;  // By node.
  std::unordered_map<Id, Held> shared_;          // Keeps a value that several others are made from.
};

}  // namespace ranvier::graph
