// Shapes, tensors and problems as text, for errors and the verbose log.

#include <string>
#include <variant>

#include "core/message.h"
#include "ranvier/problem.h"

namespace ranvier {
namespace {

template <class Range, class Describe>
std::string join(const Range& items, std::string_view separator, Describe describe) {
  std::string text;
  for (const auto& item : items) {
    if (!text.empty()) text += separator;
    text += describe(item);
  }
  return text;
}

template <class T>
std::string describe(const T& value);

/// Only the fields that differ from their defaults.
template <class Struct>
std::string describe_fields(const Struct& value) {
  const Struct standard{};
  std::vector<std::string> defaults;
  Struct::fields(standard,
                 [&](std::string_view, const auto& field) { defaults.push_back(describe(field)); });
  std::string text;
  auto next_default = defaults.begin();
  Struct::fields(value, [&](std::string_view label, const auto& field) {
    const std::string field_text = describe(field);
    if (field_text == *next_default++) return;
    text += concatenate(text.empty() ? "" : " ", label, "=", field_text);
  });
  return text;
}

template <class T>
std::string describe(const T& value) {
  if constexpr (std::same_as<T, PerAxis>) {
    return value.values.size() == 1 ? concatenate(value[0]) : to_string(value.values);
  } else if constexpr (std::same_as<T, std::optional<double>>) {
    return value ? describe(*value) : "none";
  } else if constexpr (requires { value.begin(); }) {
    return concatenate("[", join(value, ", ", describe<typename T::value_type>), "]");
  } else if constexpr (std::is_class_v<T>) {
    return concatenate("{", describe_fields(value), "}");
  } else {
    return concatenate(value);
  }
}

}  // namespace

std::string to_string(const Dims& dims) {
  return concatenate("(", join(dims, ", ", concatenate<std::int64_t>), ")");
}

std::string to_string(const Device& device) {
  return device.is_cpu() ? "cpu" : concatenate("cuda:", device.index);
}

std::string to_string(const TensorDesc& desc) {
  if (!desc.present()) return "none";
  std::string text = concatenate(desc.type(), desc.shape(), " strides ", desc.strides());
  for (const Block& block : desc.blocks()) {
    text += concatenate(" block ", block.size, " of dim ", block.dim);
  }
  return text;
}

std::string to_string(const Problem& problem) {
  const auto options = std::visit([](const auto& each) { return describe(each); }, problem.options);
  return concatenate(problem.op, " ", options, " ",
                     join(problem.inputs, "; ", concatenate<TensorDesc>), " -> ",
                     join(problem.outputs, "; ", concatenate<TensorDesc>),
                     problem.constant_weights ? "; constant weights" : "",
                     problem.device.is_cpu() ? "" : concatenate("; on ", problem.device));
}

}  // namespace ranvier
