#pragma once

// The operators that Ranvier takes. Each has a row in one of the tables in rules/.

#include <cstdint>
#include <span>
#include <string_view>

#include "source.h"

namespace ranvier::onnx {

enum class Work : std::uint8_t {
  any_type,
  overflows,   ///< Any type, and an int32 result must wrap around.
  floats,      ///< The first input is a float, or has 8 bits if the rule takes those.
  multiplies,  ///< The same, and it is worth a partition.
};

/// What a rule does with int8 and uint8 tensors.
enum class Bytes : std::uint8_t {
  refused,
  /// It sees floats with the same values, and gives such. The graph undoes that wherever the
  /// operator runs on the integers.
  as_floats,
  as_they_are,
};

// NOLINTNEXTLINE(*.Padding): the tables leave the last field out.
struct Rule {
  std::string_view op;
  Work work;
  Emit (*read)(Source& source);
  Bytes bytes = Bytes::refused;
};

using Rules = std::span<const Rule>;

Rules attention_rules();
Rules elementwise_rules();
Rules image_rules();
Rules index_rules();
Rules norm_rules();
Rules product_rules();
Rules quantization_rules();
Rules recurrent_rules();
Rules reduction_rules();
Rules resize_rules();
Rules shape_rules();
Rules transformer_rules();
Rules weight_only_rules();

/// Throws `Declined` if Ranvier does not take this node.
Translation translate(const Model& model, const Node& node);

}  // namespace ranvier::onnx
