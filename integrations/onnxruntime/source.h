#pragma once

// The first half of a rule, which reads a node once, before any sizes are known. It declines
// whatever Ranvier might refuse later, for by then the runtime can no longer take over.

#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "emitter.h"
#include "model.h"

namespace ranvier::onnx {

/// Why a node is left to the runtime.
class Declined : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// One node, as Ranvier will compute it.
struct Translation {
  Emit emit{};
  /// The inputs whose values decide sizes.
  std::vector<int> deciding_inputs{};
  /// The inputs that it takes in 16 bits. Any other is widened to float32 for it.
  std::vector<int> narrow_inputs{};
  /// The layout in which to keep input 1, if that is constant.
  std::optional<TensorDesc> weights_layout{};
  bool multiplies = false;   ///< It is the kind of work that pays for a partition.
  bool reads_values = true;  ///< Otherwise it looks only at its input's shape.
};

/// A node that a rule is reading. If the rule asks for some attribute neither by `attribute` nor by
/// `ignore`, the node is declined, since a later opset may have added that.
class Source {
 public:
  Source(const Model& model, const Node& node) : model_(model), node_(node) {}

  /// The opset that last changed this operator.
  int version() const { return node_.version; }
  int input_count() const { return static_cast<int>(node_.inputs.size()); }
  int output_count() const { return static_cast<int>(node_.outputs.size()); }
  bool has_input(int index) const { return index < input_count() && node_.inputs[index] != absent; }
  /// Whether anything reads it.
  bool has_output(int index) const {
    return index < output_count() && node_.outputs[index] != absent;
  }
  const Edge& input(int index) const;
  const Edge& output(int index) const;
  std::optional<int> rank(int index) const;
  /// `unknown_size` if it is not known yet. A negative `axis` counts from the end.
  Index size(int index, int axis) const;

  /// `T` is one of `Attribute`'s types.
  template <class T>
  std::optional<T> attribute(std::string_view name) {
    const Attribute* const found = find(name);
    if (found == nullptr) return {};
    require(std::holds_alternative<T>(*found), "its attribute ", name, " has another type");
    return std::get<T>(*found);
  }
  Index integer(std::string_view name, Index fallback) {
    return attribute<Index>(name).value_or(fallback);
  }
  bool flag(std::string_view name, bool fallback = false) {
    return integer(name, fallback ? 1 : 0) != 0;
  }
  float real(std::string_view name, float fallback) {
    return attribute<float>(name).value_or(fallback);
  }
  Integers integers(std::string_view name) {
    return attribute<Integers>(name).value_or(Integers());
  }
  std::string word(std::string_view name, std::string_view fallback) {
    return attribute<std::string>(name).value_or(std::string(fallback));
  }
  /// The place of a string attribute among `known`. The first is the default.
  int choice(std::string_view name, List<std::string_view> known);
  void ignore(List<std::string_view> names);

  /// An input whose values decide sizes. Older opsets may have it as the attribute `name`.
  template <class T = Index>
  Numbers<T> numbers(int index, std::string_view name = {}) {
    if (auto values = attribute<std::vector<T>>(name)) return {std::move(*values)};
    if (!has_input(index)) return {};
    if (auto values = constant<T>(index)) return {std::move(*values)};
    translation_.deciding_inputs.push_back(index);
    return {.input = index};
  }
  /// The elements of an input, if it is a constant.
  template <class T>
  std::optional<std::vector<T>> constant(int index) const {
    if (!has_input(index)) return {};
    const std::optional<Foreign>& tensor = input(index).constant;
    if (!tensor) return {};
    Tensor storage;
    return elements_of<T>(readable(*tensor, storage));
  }
  /// The value of an input, if it is a constant with one element.
  std::optional<float> constant_number(int index) const;

  /// Says that input 1 goes as it is into such a call, as its weights, by `Emitter::multiply`.
  void has_weights_for(Operator op, const Options& options);
  void takes_narrow(int index) { translation_.narrow_inputs.push_back(index); }
  void reads_only_the_shape() { translation_.reads_values = false; }

  /// Declines the node, for the reason in `parts`, unless `condition` holds.
  template <class... Parts>
  void require(bool condition, const Parts&... parts) const {
    if (!condition) throw Declined(text(parts...));
  }
  /// Declines it if any input or output from `index` on is there.
  void no_inputs_from(int index) const;
  void no_outputs_from(int index) const;

  Translation finish(Emit emit) &&;

 private:
  const Attribute* find(std::string_view name);

  const Model& model_;
  const Node& node_;
  std::set<std::string_view> asked_;
  Translation translation_;
};

}  // namespace ranvier::onnx
