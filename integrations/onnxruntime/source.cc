#include "source.h"

#include <algorithm>

namespace ranvier::onnx {

const Edge& Source::input(int index) const {
  require(has_input(index), "it lacks input ", index);
  return model_.edges[node_.inputs[index]];
}

const Edge& Source::output(int index) const {
  require(has_output(index), "it lacks output ", index);
  return model_.edges[node_.outputs[index]];
}

std::optional<int> Source::rank(int index) const {
  const std::optional<Integers>& shape = input(index).shape;
  return shape ? std::optional(static_cast<int>(shape->size())) : std::nullopt;
}

Index Source::size(int index, int axis) const {
  const std::optional<Integers>& shape = input(index).shape;
  if (!shape || axis < -std::ssize(*shape) || axis >= std::ssize(*shape)) return unknown_size;
  return (*shape)[axis < 0 ? axis + std::ssize(*shape) : axis];
}

const Attribute* Source::find(std::string_view name) {
  const auto found = node_.attributes.find(name);
  if (found == node_.attributes.end()) return nullptr;
  asked_.insert(found->first);
  return &found->second;
}

int Source::choice(std::string_view name, List<std::string_view> known) {
  const std::string value = word(name, known[0]);
  const auto found = std::ranges::find(known, value);
  require(found != known.end(), "its ", name, " is ", value);
  return static_cast<int>(found - known.begin());
}

void Source::ignore(List<std::string_view> names) {
  for (const std::string_view name : names) find(name);
}

std::optional<float> Source::constant_number(int index) const {
  if (!has_input(index)) return {};
  const std::optional<Foreign>& tensor = input(index).constant;
  if (!tensor || product(tensor->shape) != 1) return {};
  Tensor storage;
  return elements_of<float>(readable(*tensor, storage))[0];
}

void Source::has_weights_for(Operator op, const Options& options) {
  const std::optional<Foreign>& weights = input(1).constant;
  if (!weights || product(weights->shape) == 0) return;
  if (op == Operator::matmul && weights->shape.size() != 2) return;
  // The other operand would be rounded too, and could overflow where the runtime's does not.
  if (weights->type == Type::float16) return;
  takes_narrow(1);
  translation_.weights_layout =
      preferred_weights(op, options, {held_as(weights->type), weights->shape});
}

void Source::no_inputs_from(int index) const {
  for (; index < input_count(); ++index) require(!has_input(index), "it has input ", index);
}

void Source::no_outputs_from(int index) const {
  for (; index < output_count(); ++index)
    require(!has_output(index), "its output ", index, " is used");
}

Translation Source::finish(Emit emit) && {
  for (const auto& [name, value] : node_.attributes)
    require(asked_.contains(name), "it has the attribute ", name);
  translation_.emit = std::move(emit);
  return std::move(translation_);
}

}  // namespace ranvier::onnx
