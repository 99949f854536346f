#include "ops/quantized.h"

#include <cstdint>
#include <limits>

#include "core/steps.h"
#include "ops/checks.h"
#include "ops/precision.h"
#include "ops/reference.h"

namespace ranvier::ops {
namespace {

/// Checks the scale and the zero point of one operand: one element each, or the shape `each`.
void check_parameters(const Problem& problem, int scale, DataType type, const Dims& each) {
  const int zero_point = scale + 1;
  for (const int input : {scale, zero_point}) {
    const TensorDesc& desc = problem.inputs[input];
    const std::string_view argument = quantized_input_names[input];
    if (!desc.present()) continue;
    if (input == scale) {
      check_floating(argument, desc);
    } else {
      check_type(argument, desc, type);
    }
    if (desc.blocked()) fail(argument, " is ", desc, ", but must have no blocks");
    if (desc.element_count() == 1 || desc.shape() == each) continue;
    fail(argument, " has the shape ", desc.shape(), ", but must have one element",
         each.empty() ? "" : concatenate(" or the shape ", each));
  }
}

/// The farthest that a value can be from its zero point.
Index reach(const Problem& problem, int values, int zero_point) {
  const bool centred =
      problem.inputs[values].type() == DataType::int8 && !problem.inputs[zero_point].present();
  return centred ? 128 : 255;
}

}  // namespace

void check_weight_types(const Problem& problem, std::string_view weights_name, Index channels) {
  const TensorDesc& weights = problem.inputs[weights_input];
  const TensorDesc& bias = problem.inputs[product_bias_input];
  const bool integers = is_quantized_product(problem.op);
  if (integers) {
    check_8_bit("weight", weights.type());
    check_parameters(problem, weight_scale_input, weights.type(), {channels});
  } else {
    check_floating(weights_name, weights);
  }
  if (!bias.present()) return;
  if (!integers || bias.type() != DataType::int32) check_floating("bias", bias);
  if (integers && bias.element_count() != 1 &&
      (bias.size(-1) != channels || bias.element_count() != channels)) {
    fail("bias has the shape ", bias.shape(), ", but must have one value for each of the ",
         channels, " output channels");
  }
}

DataType product_type(const Problem& problem, std::string_view weights_name, Index depth,
                      const Dims& rows) {
  const TensorDesc& input = problem.inputs[0];
  if (!is_quantized_product(problem.op)) {
    check_floating("input", input);
    check_operand_types(problem, weights_name);
    return input.type();
  }
  check_8_bit("input", input.type());
  check_parameters(problem, input_scale_input, input.type(), rows);
  const Index deepest = std::numeric_limits<std::int32_t>::max() /
                        reach(problem, 0, input_zero_point_input) /
                        reach(problem, weights_input, weight_zero_point_input);
  if (depth > deepest) {
    fail("weight has the shape ", problem.inputs[weights_input].shape(), ", whose sums of ", depth,
         " products could overflow int32; the limit for these types is ", deepest);
  }

  const bool scaled = problem.inputs[input_scale_input].present();
  if (scaled != problem.inputs[weight_scale_input].present())
    fail(scaled ? "weight_scale" : "input_scale", " is missing, but the other scale is given");
  if (problem.inputs[input_scale_input].element_count() > 1 &&
      problem.inputs[product_bias_input].type() == DataType::int32) {
    fail_type(
        "bias has the type int32, but must be floating-point where each row has its own scale");
  }
  if (scaled) return DataType::float32;
  if (problem.inputs[product_bias_input].present() || Steps(problem.options).size() > 0)
    fail("input_scale and weight_scale are missing, but a bias or a fused step needs them");
  return DataType::int32;
}

Terms::Terms(const Problem& problem, const Call& call, Index channel, const Dims& row)
    : problem_(problem), call_(call) {
  if (!is_quantized_product(problem.op)) return;
  const auto parameter = [&](int input, const Dims& index, double otherwise) {
    const TensorDesc& desc = problem.inputs[input];
    if (!desc.present()) return otherwise;
    return load_element(call.input(input), desc.type(),
                        desc.element_count() == 1 ? 0 : desc.offset(index));
  };
  input_zero_ = parameter(input_zero_point_input, row, 0);
  weight_zero_ = parameter(weight_zero_point_input, {channel}, 0);
  scale_ = parameter(input_scale_input, row, 1) * parameter(weight_scale_input, {channel}, 1);
  if (problem.inputs[product_bias_input].type() == DataType::int32) bias_scale_ = scale_;
}

void Terms::add(Index input, Index weight) {
  const auto load = [&](int which, Index offset) {
    return load_element(call_.input(which), problem_.inputs[which].type(), offset);
  };
  sum_ += (load(0, input) - input_zero_) * (load(weights_input, weight) - weight_zero_);
}

}  // namespace ranvier::ops
