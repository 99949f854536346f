#pragma once

// What the products of 8-bit integers share: their inputs, their checks and their references'
// terms. Each is its float operator's geometry with four more inputs.

#include <string_view>

#include "ops/operator.h"

namespace ranvier::ops {

constexpr bool is_quantized_product(Operator op) {
  return op >= Operator::quantized_conv1d && op <= Operator::quantized_linear;
}

inline constexpr std::string_view quantized_input_names[] = {
    "input",        "weight",           "bias", "input_scale", "input_zero_point",
    "weight_scale", "weight_zero_point"};
inline constexpr int product_bias_input = 2;
inline constexpr int input_scale_input = 3;
inline constexpr int input_zero_point_input = 4;
inline constexpr int weight_scale_input = 5;
inline constexpr int weight_zero_point_input = 6;

/// A float operator's family, for 8-bit operands.
constexpr Family quantized_family(Family family, std::span<const Candidate> candidates) {
  family.input_names = quantized_input_names;
  family.takes_8_bits = true;
  family.quantized_steps = true;
  family.candidates = candidates;
  return family;
}

/// Checks the types of a product's weights and bias, whether it is quantized or not. A quantized
/// one's scale and zero point must suit its output `channels`.
void check_weight_types(const Problem& problem, std::string_view weights_name, Index channels);

/// Checks a product's input against its weights, and gives the type of its result. Each sum has
/// `depth` terms at most. `rows` is the shape of a scale for each row, if there can be one.
DataType product_type(const Problem& problem, std::string_view weights_name, Index depth,
                      const Dims& rows = {});

/// How a reference takes one output element of a product, quantized or not.
class Terms {
 public:
  /// `row` is the element's index in the output, as far as the input's scale may depend on it.
  Terms(const Problem& problem, const Call& call, Index channel, const Dims& row = {});

  /// Adds the product of the elements at these offsets.
  void add(Index input, Index weight);
  double with_bias(double bias) const { return sum_ * scale_ + bias * bias_scale_; }

 private:
  const Problem& problem_;
  const Call& call_;
  double input_zero_ = 0;
  double weight_zero_ = 0;
  double scale_ = 1;
  double bias_scale_ = 1;
  double sum_ = 0;
};

}  // namespace ranvier::ops
