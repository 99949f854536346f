#pragma once

// A model for one set of input sizes, as the passes see it. Each node is one value.

#include <cstdint>
#include <deque>
#include <memory>
#include <memory_resource>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "core/integer.h"
#include "ranvier/problem.h"
#include "ranvier/tensor.h"
#include "ranvier/thread_pool.h"

namespace ranvier::graph {

using Id = int;
inline constexpr Id absent = -1;

enum class Kind : std::uint8_t {
  input,     ///< `numbers`: its position.
  constant,  ///< `data`, and `numbers`: its identity.
  scalar,    ///< `data`, and `numbers`: its bits.
  table,     ///< `data` that was made for these sizes, so nothing is folded from it.
  call,      ///< The first output of `op`.
  extra,     ///< `numbers`: which other output of the call that is its input.
  reshape,
  permute,  ///< `numbers`: the order.
  slice,    ///< `numbers`: the dimension, the start and the step.
  expand,
};

struct Node {
  Kind kind = Kind::call;
  /// A pass may give a call another float type than its inputs imply.
  DataType type = DataType::none;
  /// It ends in a rounding that the model spelled out as a cast, which no later cast may undo.
  bool rounds = false;
  /// It depends on constants and scalars alone.
  bool fixed = false;
  /// It depends on no input. Only the builder reads this, so the passes do not keep it up.
  bool known = false;
  /// The live nodes and the outputs that read it. A node with none is dead.
  int uses = 0;
  int label = 0;
  Dims shape{};
  std::vector<Id> inputs{};
  Operator op{};
  Options options = ReorderOptions{};
  Dims numbers{};
  std::shared_ptr<const Tensor> data{};

  int rank() const { return shape.size(); }
  bool is_view() const { return kind >= Kind::reshape; }
  bool is(Operator which) const { return kind == Kind::call && op == which; }
};

/// A view, and the memory that it needs.
struct Held {
  std::shared_ptr<const Tensor> owner;
  ConstView view;
};

/// To add a node that is there already gives that one. So the masks and sizes that each layer of a
/// network works out again are checked, planned and computed once.
class Model {
 public:
  /// What is computed ahead of the runs takes `pool`'s threads.
  explicit Model(ThreadPool* pool) : pool_(pool) {}

  ThreadPool* pool() const { return pool_; }
  const Node& operator[](Id id) const { return nodes_[static_cast<std::size_t>(id)]; }
  Id size() const { return static_cast<Id>(nodes_.size()); }
  const std::vector<Id>& outputs() const { return outputs_; }
  std::string_view label_of(Id id) const { return texts_[(*this)[id].label]; }

  /// New nodes get this label.
  void start_label(std::string_view text);
  void continue_label_of(Id id) { label_ = (*this)[id].label; }

  Id add(Node&& node);
  Id scalar(DataType type, const void* value);
  Id number(float value) { return scalar(DataType::float32, &value); }
  /// Checks the call, and returns one node for each output.
  std::vector<Id> call_all(Operator op, const Options& options, std::vector<Id> inputs);
  Id call(Operator op, const Options& options, std::vector<Id> inputs);
  /// It drops a cast that changes nothing, and keeps a scalar one, for the patterns to find.
  Id cast(Id id, DataType type);

  // Their arguments are valid. They drop a view that changes nothing, and join two of a kind.
  Id reshape(Id id, const Dims& shape);
  Id permute(Id id, Dims order);
  Id slice(Id id, int dim, Index start, Index count, Index step);
  Id expand(Id id, const Dims& shape);

  /// The values that the model's function has had computed.
  std::pmr::unordered_map<Id, Held>& evaluated() { return evaluated_; }

  /// Ends the building, and starts to count uses.
  void set_outputs(std::vector<Id> outputs);
  /// Gives the value `id` another way to be computed, with the same type and shape if it is read.
  void replace(Id id, Node node);
  /// The same, with the way of another value.
  void replace(Id id, Id other) { replace(id, (*this)[other]); }

  /// The live nodes, each after its inputs.
  std::vector<Id> schedule() const;

 private:
  /// A node's entry in the table of all nodes.
  struct Link {
    std::uint64_t hash;
    Id next;
  };

  /// A node that is the same as `node`, whose hash this is, or `absent`.
  Id find(const Node& node, std::uint64_t hash) const;
  Id append(Node&& node, std::uint64_t hash);
  /// Checks the call on its first `given` inputs.
  const std::vector<TensorDesc>& results_of(const Node& call, std::size_t given);
  /// Its other outputs follow it.
  Id append_call(Node&& node, std::size_t given, std::uint64_t hash);
  Node& at(Id id) { return nodes_[static_cast<std::size_t>(id)]; }
  Id view(Kind kind, Id id, const Dims& shape, const Dims& numbers = {});
  bool is_fixed(const Node& node) const;
  void count_uses(const std::vector<Id>& ids, int change);

  ThreadPool* pool_;
  // A decoder builds a model for every token, and would spend much of that time in malloc.
  std::pmr::monotonic_buffer_resource memory_;
  std::pmr::deque<Node> nodes_{&memory_};  // References outlive an addition.
  std::vector<Link> links_;                // By node.
  std::vector<Id> buckets_ = std::vector<Id>(1024, absent);
  std::vector<Id> outputs_;
  std::pmr::deque<std::pmr::string> texts_{1, &memory_};  // Labels, and the keys below.
  // By a call's options and the shapes of its inputs, which layers repeat.
  std::pmr::unordered_map<std::string_view, std::vector<TensorDesc>> results_{&memory_};
  std::vector<Id> waiting_;  // Those whose uses are yet to be counted.
  int label_ = 0;
  std::pmr::unordered_map<Id, Held> evaluated_{&memory_};
};

}  // namespace ranvier::graph
