#pragma once

// Whole models. You describe one as a function that calls a builder. A graph calls it once for each
// new set of input sizes, fuses what it built, and keeps the result for later runs.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ranvier/export.h"
#include "ranvier/plan.h"

namespace ranvier {

namespace graph {
class Model;
}  // namespace graph

/// A tensor within one call of a model's function. A default value is an input that is left out.
struct Value {
  int id = -1;
};

/// A copy of some weights, which never changes. Copies of a constant share that memory.
class RANVIER_API Constant {
 public:
  explicit Constant(const ConstView& values);
  /// In the layout of `preferred_weights`, a graph reads the weights in place and keeps no second
  /// copy.
  Constant(const ConstView& values, const TensorDesc& layout, ThreadPool* pool = nullptr);

  const std::shared_ptr<const Tensor>& tensor() const { return tensor_; }
  /// No other constant has the same.
  std::int64_t identity() const { return identity_; }

 private:
  std::shared_ptr<const Tensor> tensor_;
  std::int64_t identity_;
};

/// Records operators on values whose types and shapes are known. The graph chooses their layouts.
/// A bad argument throws `Error` at once.
class RANVIER_API GraphBuilder {
 public:
  GraphBuilder(graph::Model& model, List<std::int64_t> parameters)
      : model_(model), parameters_(parameters) {}

  /// The numbers that came with this run.
  std::span<const std::int64_t> parameters() const { return parameters_; }
  DataType type(Value value) const;
  Dims shape(Value value) const;

  /// What a profile and an error call the operators that follow.
  void label(std::string_view text);

  /// Whatever depends only on constants is computed once, for all sizes. So make them once, outside
  /// the model's function.
  Value constant(const Constant& values);
  /// Tensors of rank 0: float32, int64 and bool.
  Value number(float value);
  Value integer(std::int64_t value);
  Value truth(bool value);
  /// `count` int64 values: start, start + step, ...
  Value arange(std::int64_t start, std::int64_t count, std::int64_t step = 1);
  /// A copy of values that were computed for these sizes.
  Value table(const ConstView& values);
  /// Computes a value now, into a row-major tensor. There is none if it depends on an input.
  std::optional<Tensor> evaluate(Value value);

  /// Any operator, but with no accumulate step. `call` gives its first output.
  std::vector<Value> call_all(Operator op, const Options& options, List<Value> inputs);
  Value call(Operator op, const Options& options, List<Value> inputs);

  // These become strides. Only a reshape that no strides can express makes a copy.

  /// One size may be -1.
  Value reshape(Value value, const Dims& shape);
  Value permute(Value value, const Dims& order);
  /// `count` indices of `dim`: start, start + step, ... The step may be negative.
  Value slice(Value value, std::int64_t dim, std::int64_t start, std::int64_t count,
              std::int64_t step = 1);
  /// Broadcasts to `shape`.
  Value expand(Value value, const Dims& shape);

 private:
  graph::Model& model_;
  std::span<const std::int64_t> parameters_;
};

/// One operator of a run, after fusing.
struct NodeProfile {
  std::string label;
  Problem problem;
  std::string_view candidate;
  double start_seconds = 0;
  double seconds = 0;
  /// The time for its plain multiplications at this machine's peak, or to copy its tensors if that
  /// is longer. Winograd beats it.
  double limit_seconds = 0;

  /// Such as "conv2d+add+relu".
  RANVIER_API std::string fused_name() const;
};

/// A table with a row for each node.
RANVIER_API std::string to_table(List<NodeProfile> profile);
/// JSON that Perfetto opens.
RANVIER_API std::string to_trace(List<NodeProfile> profile);

/// A model for inputs of any sizes. It can run on many threads at once, and its copies share their
/// memory.
class RANVIER_API Graph {
 public:
  /// Gives the outputs for the inputs. It may be called on any thread that runs the graph, and
  /// depends on nothing but their types and shapes and the builder's parameters.
  using Function =
      std::function<std::vector<Value>(GraphBuilder& builder, std::span<const Value> inputs)>;

  /// What a run may be given beside its tensors.
  struct Extras {
    List<std::int64_t> parameters{};
    /// The arena and all scratch memory. If there is none, the calling thread keeps a buffer.
    std::span<std::byte> scratch{};
    ThreadPool* pool = nullptr;
  };

  explicit Graph(Function function);

  /// The outputs have any layouts. One may be exactly the same tensor as an input, which the model
  /// reads as it was before the run; a scatter from that input then writes only what it picks. Any
  /// other overlap is refused. With sizes that it has seen lately, it allocates nothing.
  void run(List<ConstView> inputs, List<View> outputs, const Extras& extras) const;
  void run(List<ConstView> inputs, List<View> outputs) const;
  /// The same, into new row-major tensors.
  std::vector<Tensor> apply(List<ConstView> inputs, const Extras& extras) const;
  std::vector<Tensor> apply(List<ConstView> inputs) const;
  /// Runs as `run` does, and times each node.
  std::vector<NodeProfile> profile(List<ConstView> inputs, List<View> outputs,
                                   const Extras& extras) const;

  /// The outputs that `apply` would give. The views need no data.
  std::vector<TensorDesc> describe_outputs(List<ConstView> inputs, const Extras& extras) const;
  /// The scratch memory that this run would need. The views need no data, except to show that an
  /// output is an input.
  std::size_t scratch_bytes(List<ConstView> inputs, List<View> outputs, const Extras& extras) const;

 private:
  class State;
  std::shared_ptr<State> state_;
};

}  // namespace ranvier
