#include "ops/reference.h"

#include <algorithm>
#include <cmath>

#include "core/steps.h"
#include "ops/activation_reference.h"
#include "ops/checks.h"

namespace ranvier::ops {

double load_element(const std::byte* data, DataType type, Index offset) {
  if (type == DataType::bfloat16) return reinterpret_cast<const BFloat16*>(data)[offset].to_float();
  if (type == DataType::float16) return reinterpret_cast<const Float16*>(data)[offset].to_float();
  if (type == DataType::int64)
    return static_cast<double>(reinterpret_cast<const Index*>(data)[offset]);
  if (type == DataType::int32) return reinterpret_cast<const std::int32_t*>(data)[offset];
  if (type == DataType::boolean) return data[offset] != std::byte{0} ? 1 : 0;
  if (type == DataType::int8) return static_cast<std::int8_t>(data[offset]);
  if (type == DataType::uint8) return static_cast<std::uint8_t>(data[offset]);
  return reinterpret_cast<const float*>(data)[offset];
}

void store_element(std::byte* data, DataType type, Index offset, double value) {
  if (type == DataType::bfloat16) {
    reinterpret_cast<BFloat16*>(data)[offset] = BFloat16::from_float(static_cast<float>(value));
  } else if (type == DataType::float16) {
    reinterpret_cast<Float16*>(data)[offset] = Float16::from_float(static_cast<float>(value));
  } else if (type == DataType::int64) {
    reinterpret_cast<Index*>(data)[offset] = static_cast<Index>(value);
  } else if (type == DataType::int32) {
    reinterpret_cast<std::int32_t*>(data)[offset] = static_cast<std::int32_t>(value);
  } else if (type == DataType::boolean) {
    data[offset] = std::byte{value != 0};
  } else if (is_8_bit(type)) {
    data[offset] = static_cast<std::byte>(std::abs(value) < 0x1p63 ? static_cast<Index>(value) : 0);
  } else {
    reinterpret_cast<float*>(data)[offset] = static_cast<float>(value);
  }
}

double quantized(double quotient, double zero_point, DataType type) {
  const auto lowest = static_cast<double>(lowest_of(type));
  if (std::isnan(quotient)) return lowest;
  const double rounded = reference_activation(Activation::round, quotient);
  return std::clamp(rounded + zero_point, lowest, lowest + 255);
}

ElementReference::ElementReference(const Problem& problem, double terms) : problem_(problem) {
  needs_.cycles = static_cast<double>(problem.outputs[0].element_count()) * (4 * terms + 50);
}

double ElementReference::broadcast_input(const Call& call, int input, const Dims& index) const {
  const TensorDesc& desc = problem_.inputs[input];
  Index offset = 0;
  for (int dim = 0; dim < desc.rank(); ++dim) {
    if (desc.size(dim) > 1) offset += desc.offset(dim, index[index.size() - desc.rank() + dim]);
  }
  return load_element(call.input(input), desc.type(), offset);
}

void ElementReference::run(const Call& call) const {
  const TensorDesc& output = problem_.outputs[0];
  const Steps steps(problem_.options);
  const int first_operand = steps.first_operand(problem_.inputs);
  call.team.for_each(output.element_count(), [&](Index position, runtime::Worker&) {
    Dims index = output.shape();
    for (int dim = output.rank() - 1; dim >= 0; position /= output.size(dim--)) {
      index[dim] = position % output.size(dim);
    }
    const Index offset = output.offset(index);
    double value = element(call, index);
    steps.for_each(first_operand, [&](const Step& step, int input) {
      const double scale = step.quantization.scale;
      const auto zero_point = static_cast<double>(step.quantization.zero_point);
      const auto operand = [&] {
        const double given = broadcast_input(call, input, index);
        return step.quantization.present() ? (given - zero_point) * scale : given;
      };
      switch (step.kind) {
        case StepKind::activation: value = reference_activation(step.activation, value); break;
        case StepKind::add: value += operand(); break;
        case StepKind::mul: value *= operand(); break;
        case StepKind::quantize:
          value = quantized(static_cast<float>(value) / step.quantization.scale, zero_point,
                            step.quantization.dtype);
          break;
        case StepKind::dequantize: value = (value - zero_point) * scale; break;
        case StepKind::accumulate:
          value += step.scale * load_element(call.output(), output.type(), offset);
          break;
      }
    });
    store_element(call.output(), output.type(), offset, value);
  });
}

}  // namespace ranvier::ops
