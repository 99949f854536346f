#pragma once

#include <functional>
#include <vector>

#include "support/array.h"

namespace ranvier::test {

/// A model that computes each value by a call of its own, and records how a graph makes it. Values
/// are numbered in order.
class Script {
 public:
  static constexpr int absent = -1;

  struct Node {
    std::vector<int> inputs;
    Tensor value;  ///< Row-major.
    std::function<Value(GraphBuilder& builder, List<Value> operands)> make;
    /// Computes it from other row-major tensors. Inputs and constants have none. With `widened`, a
    /// cast gives float32.
    std::function<Tensor(List<ConstView> operands, bool widened)> compute{};
    bool quantizes = false;
  };

  int input(const Array& values);
  int constant(const ConstView& values);
  int number(float value, DataType type = DataType::float32);

  int call(Operator op, const Options& options, const std::vector<int>& inputs);
  int call(Operator op, int a, int b) { return call(op, MapOptions{}, {a, b}); }
  int apply(ActivationFn function, int x);
  int cast(int x, DataType type) { return call(Operator::cast, CastOptions{type}, {x}); }
  /// `op` is quantize or dequantize.
  int convert(Operator op, int x, const Quantization& by);
  int rounded(int x, const Quantization& by);
  /// Dequantized constants, with a scale and a zero point for each index of `dim`.
  int dequantized_weights(Random& random, const Dims& shape, int dim, float scale = 0.001F);

  int reshape(int x, const Dims& shape);
  int permute(int x, const Dims& order);
  int slice(int x, int dim, Index start, Index count, Index step = 1);
  int expand(int x, const Dims& shape);

  const std::vector<Node>& nodes() const { return nodes_; }
  int last() const { return static_cast<int>(nodes_.size()) - 1; }
  Dims shape(int x) const { return nodes_[x].value.shape(); }
  DataType type(int x) const { return nodes_[x].value.desc().type(); }
  std::vector<double> values(int x) const;
  const std::vector<Array>& inputs() const { return inputs_; }

  /// It refers to this script.
  Graph graph(const std::vector<int>& outputs) const;

 private:
  int record(Node node);
  /// `strides` and `offset` say the same as `make`, on the row-major value.
  int view(int x, const Dims& shape, const Dims& strides, Index offset,
           const std::function<Value(GraphBuilder&, Value)>& make);

  std::vector<Array> inputs_;
  std::vector<Node> nodes_;
};

Tensor row_major_copy(const ConstView& values, DataType type);

}  // namespace ranvier::test
