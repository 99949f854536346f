// The checks, shape rule and reference of linear with integer weights.

#include "ops/weight_only/weight_only.h"

#include <algorithm>
#include <bit>

#include "ops/checks.h"
#include "ops/reference.h"

namespace ranvier::ops::weight_only {
namespace {

constexpr std::string_view input_names[] = {"input", "weight", "bias", "scales", "zero_points"};
constexpr Index min_group_size = 16;

/// All that can be checked without the input, for those of the tensors that are there.
void check_parameters(const Problem& problem) {
  const auto& options = options_of<WeightOnlyOptions>(problem);
  if (options.bits != 4 && options.bits != 8)
    fail("bits is ", options.bits, ", but must be 4 or 8");
  const Index size = options.group_size;
  if (size != 0 && (size < min_group_size || size > max_size ||
                    !std::has_single_bit(static_cast<std::uint64_t>(size)))) {
    fail("group_size is ", size, ", but must be a power of two from 16, or 0 for the whole row");
  }
  const TensorDesc& weight = problem.inputs[weights_input];
  if (weight.type() != DataType::uint8 && (weight.type() != DataType::int8 || options.bits == 4)) {
    fail_type("weight has the type ", weight.type(), ", but must be ",
              options.bits == 4 ? "uint8 for 4 bits" : "int8 or uint8");
  }
  if (weight.rank() != 2)
    fail("weight has the shape ", weight.shape(), ", but must have 2 dimensions");
  if (const TensorDesc& bias = problem.inputs[bias_input]; bias.present()) {
    check_floating("bias", bias);
    if (bias.shape() != Dims{weight.size(0)})
      fail("bias has the shape ", bias.shape(), ", but there are ", weight.size(0),
           " output features");
  }
  if (problem.inputs[scales_input].present())
    check_floating("scales", problem.inputs[scales_input]);
  const TensorDesc& zero_points = problem.inputs[zero_points_input];
  if (zero_points.present() && !is_floating(zero_points.type()) &&
      zero_points.type() != weight.type()) {
    fail_type("zero_points has the type ", zero_points.type(), ", but must be a float or ",
              weight.type(), " as weight is");
  }
}

void check_per_group(const Problem& problem, int input, const Format& format, Index count) {
  const Dims& shape = problem.inputs[input].shape();
  const Dims wanted{format.columns, count};
  if (shape != wanted && (count != 1 || shape != Dims{format.columns})) {
    fail(input_names[input], " has the shape ", shape, ", but must have ", wanted, " for ",
         format.groups, format.groups == 1 ? " group" : " groups", " in each row");
  }
}

std::vector<TensorDesc> infer_outputs(const Problem& problem) {
  const TensorDesc& input = problem.inputs[0];
  check_floating("input", input);
  if (input.rank() == 0) fail("input has no dimensions, but must have at least 1");
  check_parameters(problem);
  if (!problem.inputs[scales_input].present()) fail("scales is missing");

  const Format format(problem);
  const TensorDesc& weight = problem.inputs[weights_input];
  const Index padded_depth = format.groups * options_of<WeightOnlyOptions>(problem).group_size;
  if (weight.size(1) != format.row_bytes() &&
      (padded_depth == 0 || weight.size(1) * 8 != padded_depth * format.bits)) {
    fail("weight has the shape ", weight.shape(), ", but input's ", format.depth, " features take ",
         format.row_bytes(), " bytes at ", format.bits, " bits");
  }
  check_per_group(problem, scales_input, format, format.groups);
  if (problem.inputs[zero_points_input].present()) {
    check_per_group(problem, zero_points_input, format,
                    ceil_div(format.groups, format.packs_zero_points ? 2 : 1));
  }
  Dims shape = input.shape();
  shape.back() = format.columns;
  return {TensorDesc(input.type(), shape)};
}

TensorDesc preferred_weights(const Problem& problem, const runtime::Cpu& /*cpu*/) {
  check_parameters(problem);
  const TensorDesc& weight = problem.inputs[weights_input];
  return {weight.type(), weight.shape()};
}

class Reference final : public ElementReference {
 public:
  Reference(const Problem& problem, const Format& format)
      : ElementReference(problem, 10 * static_cast<double>(format.depth)), format_(format) {}

 private:
  /// Number `at` in a row of the weights, the scales or the zero points.
  double number(const Call& call, int input, Index row, Index at, bool packed) const {
    const TensorDesc& desc = problem_.inputs[input];
    const Index within = desc.rank() == 1 ? 0 : desc.offset(1, packed ? at / 2 : at);
    const double value = load_element(call.input(input), desc.type(), desc.offset(0, row) + within);
    return packed ? (static_cast<int>(value) >> (at % 2 * 4)) & 15 : value;
  }

  double element(const Call& call, const Dims& index) const override {
    const TensorDesc& input = problem_.inputs[0];
    const Index column = index.back();
    Dims place = index;
    double sum = 0;
    for (Index k = 0; k < format_.depth; ++k) {
      const Index group = k / format_.group_size;
      const double zero =
          problem_.inputs[zero_points_input].present()
              ? number(call, zero_points_input, column, group, format_.packs_zero_points)
              : format_.middle;
      const double weight = (number(call, weights_input, column, k, format_.bits == 4) - zero) *
                            number(call, scales_input, column, group, false);
      place.back() = k;
      sum += load_element(call.input(0), input.type(), input.offset(place)) * weight;
    }
    if (!problem_.inputs[bias_input].present()) return sum;
    return sum + broadcast_input(call, bias_input, index);
  }

  Format format_;
};

Offer plan_reference(const Problem& problem, const runtime::Cpu& /*cpu*/) {
  return offer<Reference>(problem, Format(problem));
}

constexpr Candidate candidates[] = {{"dots", plan_dots}, {"tiled", plan_tiled}};

}  // namespace

Format::Format(const Problem& problem)
    : bits(static_cast<int>(options_of<WeightOnlyOptions>(problem).bits)),
      columns(problem.inputs[weights_input].size(0)),
      depth(problem.inputs[0].size(-1)),
      group_size(options_of<WeightOnlyOptions>(problem).group_size),
      groups(group_size == 0 ? 1 : ceil_div(depth, group_size)),
      packs_zero_points(bits == 4 && problem.inputs[zero_points_input].type() == DataType::uint8),
      middle(problem.inputs[weights_input].type() == DataType::int8 ? 0 : 1 << (bits - 1)) {
  if (group_size == 0) group_size = max_size;
}

}  // namespace ranvier::ops::weight_only

namespace ranvier::ops {

constexpr Family weight_only_family{.input_names = weight_only::input_names,
                                    .required_inputs = 2,
                                    .takes_8_bits = true,
                                    .infer_outputs = weight_only::infer_outputs,
                                    .preferred_weights = weight_only::preferred_weights,
                                    .candidates = weight_only::candidates,
                                    .reference = weight_only::plan_reference};

}  // namespace ranvier::ops
