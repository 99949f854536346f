// The checks, shape rules and references of quantize, dequantize and quantize_dynamic.

#include "ops/quantize/quantize.h"

#include <algorithm>
#include <cmath>

#include "ops/checks.h"
#include "ops/reference.h"

namespace ranvier::ops::quantize {
namespace {

constexpr std::string_view input_names[] = {"input", "scale", "zero_point"};
constexpr std::string_view output_names[] = {"output", "scale", "zero_point"};

std::vector<TensorDesc> infer_outputs(const Problem& problem) {
  const auto& options = options_of<QuantizeOptions>(problem);
  const TensorDesc& input = problem.inputs[0];
  const TensorDesc& zero_point = problem.inputs[2];
  check_floating("scale", problem.inputs[1]);
  for (const int each : {1, 2}) {
    const TensorDesc& desc = problem.inputs[each];
    if (!desc.present() || desc.element_count() == 1) continue;
    if (desc.blocked()) fail(input_names[each], " is ", desc, ", but must have no blocks");
    const int dim = checked_dim("dim", options.dim, input.rank());
    if (input.rank() == 0 || desc.shape() != Dims{input.size(dim)}) {
      fail(input_names[each], " is ", desc,
           ", but must have one element, or one for each index of dim ", options.dim, " of ",
           input.shape());
    }
  }
  if (problem.op == Operator::dequantize) {
    if (input.type() != DataType::int32) check_8_bit("input", input.type());
    if (zero_point.present()) check_type("zero_point", zero_point, input.type());
    return {with_type(dense_like(input), problem.inputs[1].type())};
  }
  check_floating("input", input);
  const DataType type = zero_point.present() ? zero_point.type() : options.dtype;
  check_8_bit(zero_point.present() ? "zero_point" : "dtype", type);
  return {with_type(dense_like(input), type)};
}

class Reference final : public ElementReference {
 public:
  explicit Reference(const Problem& problem) : ElementReference(problem, 1) {}

 private:
  double element(const Call& call, const Dims& index) const override {
    const auto parameter = [&](int input) {
      if (problem_.inputs[input].element_count() == 1)
        return load_element(call.input(input), problem_.inputs[input].type(), 0);
      return broadcast_input(call, input, {index[scaled_dim(problem_)]});
    };
    const double value = broadcast_input(call, 0, index);
    const double zero_point = problem_.inputs[2].present() ? parameter(2) : 0;
    if (problem_.op == Operator::dequantize)
      return static_cast<float>(value - zero_point) * parameter(1);
    // The quotient is a float32, as in ONNX.
    return quantized(static_cast<float>(value / parameter(1)), zero_point,
                     problem_.outputs[0].type());
  }
};

std::vector<TensorDesc> infer_dynamic(const Problem& problem) {
  const auto& options = options_of<DynamicQuantizeOptions>(problem);
  const TensorDesc& input = problem.inputs[0];
  check_floating("input", input);
  check_8_bit("dtype", options.dtype);
  Dims each = options.per_row ? input.shape() : Dims();
  if (!each.empty()) each.back() = 1;
  return {with_type(dense_like(input), options.dtype), TensorDesc(DataType::float32, each),
          TensorDesc(options.dtype, each)};
}

class DynamicReference final : public Computation {
 public:
  explicit DynamicReference(const Problem& problem) : problem_(problem) {}

  void run(const Call& call) const override {
    const TensorDesc& input = problem_.inputs[0];
    const std::vector<TensorDesc>& outputs = problem_.outputs;
    const DataType type = outputs[0].type();
    Dims extent = input.shape();
    for (int dim = 0; dim < outputs[1].rank() - 1; ++dim) extent[dim] = 1;
    for_each_index(outputs[1].shape(), [&](const Dims& group) {
      const auto for_each_value = [&](const auto& visit) {
        for_each_index(extent, [&](Dims index) {
          for (int dim = 0; dim < group.size(); ++dim) index[dim] += group[dim];
          visit(index,
                static_cast<float>(load_element(call.input(0), input.type(), input.offset(index))));
        });
      };
      float low = 0;
      float high = 0;
      for_each_value([&](const Dims&, float value) {
        if (value < low || std::isnan(value)) low = value;
        if (value > high || std::isnan(value)) high = value;
      });
      float scale = type == DataType::int8 ? std::max(high, -low) / 127 : (high - low) / 255;
      if (scale == 0) scale = 1;
      const double zero_point = type == DataType::int8 ? 0 : quantized(-low / scale, 0, type);
      store_element(call.output(1), DataType::float32, outputs[1].offset(group), scale);
      store_element(call.output(2), type, outputs[2].offset(group), zero_point);
      for_each_value([&](const Dims& index, float value) {
        store_element(call.output(), type, outputs[0].offset(index),
                      quantized(value / scale, zero_point, type));
      });
    });
  }

 private:
  const Problem& problem_;
};

template <class Type>
Offer plan_reference(const Problem& problem, const runtime::Cpu& /*cpu*/) {
  return offer<Type>(problem);
}

constexpr Candidate candidates[] = {{"blocked", plan_blocked}};
constexpr Candidate dynamic_candidates[] = {{"blocked", plan_dynamic}};

}  // namespace

int scaled_dim(const Problem& problem) {
  const auto varies = [&](int input) { return problem.inputs[input].element_count() > 1; };
  if (!varies(1) && !varies(2)) return -1;
  return checked_dim("dim", options_of<QuantizeOptions>(problem).dim, problem.inputs[0].rank());
}

}  // namespace ranvier::ops::quantize

namespace ranvier::ops {

constexpr Family quantize_family{.input_names = quantize::input_names,
                                 .required_inputs = 2,
                                 .takes_8_bits = true,
                                 .infer_outputs = quantize::infer_outputs,
                                 .candidates = quantize::candidates,
                                 .reference = quantize::plan_reference<quantize::Reference>};

constexpr Family quantize_dynamic_family{
    .input_names = std::span(quantize::input_names, 1),
    .output_names = quantize::output_names,
    .sums_over_batch = true,
    .infer_outputs = quantize::infer_dynamic,
    .candidates = quantize::dynamic_candidates,
    .reference = quantize::plan_reference<quantize::DynamicReference>};

}  // namespace ranvier::ops
