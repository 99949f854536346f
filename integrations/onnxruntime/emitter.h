#pragma once

// The second half of a rule, which runs for each new set of sizes.

#include <functional>
#include <span>
#include <vector>

#include "model.h"
#include "ranvier/graph.h"

namespace ranvier::onnx {

/// For a model or an input that is not valid. The node's name is added later.
template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(const Parts&... parts) {
  throw Error(text(parts...));
}

/// `axis`, which may count from the end, as a dimension.
int checked_axis(Index axis, int rank);
Dims checked_axes(const Integers& axes, int rank);
Dims all_axes(int rank);
/// Of the sizes from `first` to before `end`.
Index product(const Dims& shape, int first = 0, int end = max_rank);

/// A builder that knows one node's inputs.
class Emitter : public GraphBuilder {
 public:
  Emitter(const GraphBuilder& builder, std::span<const Value> inputs,
          Precision precision = Precision::full)
      : GraphBuilder(builder), inputs_(inputs), precision_(precision) {}

  /// A default value if it is left out.
  Value input(int index) const { return index < std::ssize(inputs_) ? inputs_[index] : Value(); }
  std::span<const Value> inputs() const { return inputs_; }
  Emitter with_inputs(std::span<const Value> others) const { return {*this, others, precision_}; }
  int rank(Value value) const { return shape(value).size(); }
  Index size(Value value, Index axis) const {
    return shape(value)[checked_axis(axis, rank(value))];
  }

  /// An operator that has `MapOptions`, with their defaults.
  Value map(Operator op, List<Value> operands) { return call(op, MapOptions{}, operands); }
  Value add(Value a, Value b) { return map(Operator::add, {a, b}); }
  Value sub(Value a, Value b) { return map(Operator::sub, {a, b}); }
  Value mul(Value a, Value b) { return map(Operator::mul, {a, b}); }
  Value where(Value condition, Value a, Value b) { return map(Operator::where, {condition, a, b}); }
  /// These four add no node where there is nothing to do.
  Value scaled(Value value, float factor);
  Value plus(Value value, Value addend);
  Value activate(ActivationFn function, Value value);
  Value cast(Value value, DataType to);
  /// As a float32, if it is a 16-bit float.
  Value widened(Value value);
  /// An int64 as the int32 with its low bits.
  Value wrapped_to_int32(Value value);
  /// A product in the type of its weights and at the session's precision. Its result is float32.
  Value multiply(Operator op, Options options, Value x, Value weights, Value bias = {});
  Value cat(List<Value> parts, Index axis) { return call(Operator::cat, DimOptions{axis}, parts); }
  /// A scalar of any type.
  Value scalar(DataType kind, float value);
  /// An int64 vector.
  Value integers(std::span<const Index> values);

  Value unsqueeze(Value value, Index axis);
  /// One index of `axis`, without that dimension.
  Value select(Value value, Index axis, Index index);
  Value flip(Value value, Index axis);
  /// (batch, length, features) as (batch, length, heads, head size).
  Value split_heads(Value value, Index heads);

 private:
  std::span<const Value> inputs_;
  Precision precision_;
};

constexpr bool is_given(Value value) { return value.id != Value().id; }

/// A node's outputs, from the first. It may stop after the last that is read.
struct Outputs {
  std::vector<Value> values;

  Outputs(Value only) : values{only} {}
  Outputs(std::vector<Value> all) : values(std::move(all)) {}
};

using Emit = std::function<Outputs(Emitter&)>;

/// Numbers that decide sizes, such as Reshape's shape. They are an attribute, a constant, or an
/// input that is computed when the sizes are known. If they are left out, there are none.
template <class T>
struct Numbers {
  std::vector<T> fixed{};
  int input = absent;

  std::vector<T> operator()(Emitter& emitter) const;
  /// The one number, or `fallback` if there is none.
  T single(Emitter& emitter, T fallback = {}) const;
};

/// The elements of a row-major tensor of any type.
template <class T>
std::vector<T> elements_of(const ConstView& view);

}  // namespace ranvier::onnx
