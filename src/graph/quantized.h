#pragma once

// What the passes ask about quantized values.

#include <optional>

#include "graph/model.h"

namespace ranvier::graph {

/// The inputs of quantize and dequantize, after the values.
inline constexpr std::size_t scale_input = 1;
inline constexpr std::size_t zero_point_input = 2;

/// Whether the node is the operator dequantize on 8-bit values.
bool is_dequantize(const Model& model, const Node& node);

/// The dimension along which a quantize or a dequantize has several scales or zero points.
std::optional<int> quantized_dim(const Model& model, const Node& node);

/// The quantization of a quantize or a dequantize, if it is one that a step can hold.
std::optional<Quantization> quantization_of(Model& model, const Node& node);

/// The quantization of the input of an elementwise node that does nothing but dequantize it.
std::optional<Quantization> bare_dequantizing(const Model& model, Id id);

/// The zero point, or `absent` if it is fixed and all zeros, which is cheaper.
Id unless_zero(Model& model, Id zero_point);

/// Gives `id` the value of `other`, which is not computed twice.
void forward(Model& model, Id id, Id other);

}  // namespace ranvier::graph
