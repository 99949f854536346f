// Products with integer weights.

#include <bit>

#include "rules.h"

namespace ranvier::onnx {
namespace {

constexpr int weights_input = 1;
constexpr int scales_input = 2;
constexpr int zero_points_input = 3;
constexpr int group_index_input = 4;
constexpr int bias_input = 5;

Emit matmul_nbits(Source& source) {
  const Index depth = source.integer("K", 0);
  const Index columns = source.integer("N", 0);
  const Index bits = source.integer("bits", 4);
  const Index size = source.integer("block_size", 0);
  // It is the least accuracy that the model will accept.
  source.ignore({"accuracy_level"});
  source.require(!source.flag("weight_prepacked"), "its weights are packed for another provider");
  source.require(bits == 4 || bits == 8, "it has ", bits, " bits");
  source.require(!source.has_input(group_index_input), "it has g_idx");
  source.no_inputs_from(bias_input + 1);
  constexpr Index most = Index{1} << 30;  // So that no product below overflows.
  source.require(depth > 0 && depth <= most && columns > 0 && columns <= most, "K is ", depth,
                 " and N is ", columns);
  source.require(
      size >= 16 && size <= most && std::has_single_bit(static_cast<std::uint64_t>(size)),
      "its block_size is ", size);

  const Index groups = (depth + size - 1) / size;
  const auto require_rows = [&](int input, Index width) {
    const std::optional<Foreign>& tensor = source.input(input).constant;
    source.require(tensor && product(tensor->shape) == columns * width, "its input ", input,
                   " is not a constant of ", columns, " x ", width, " elements");
  };
  require_rows(weights_input, groups * size * bits / 8);
  require_rows(scales_input, groups);
  if (source.has_input(zero_points_input)) {
    const bool packed = source.input(zero_points_input).type == Type::uint8;
    require_rows(zero_points_input, packed ? (groups * bits + 7) / 8 : groups);
  }

  return [=](Emitter& e) {
    if (e.size(e.input(0), -1) != depth)
      fail("A has the shape ", e.shape(e.input(0)), ", but K is ", depth);
    const auto rows = [&](int input) {
      return is_given(e.input(input)) ? e.reshape(e.input(input), {columns, -1}) : Value();
    };
    return e.call(Operator::weight_only_linear, WeightOnlyOptions{.bits = bits, .group_size = size},
                  {e.input(0), rows(weights_input), e.input(bias_input), rows(scales_input),
                   rows(zero_points_input)});
  };
}

constexpr Rule rules[] = {
    {"com.microsoft.MatMulNBits", Work::multiplies, matmul_nbits, Bytes::as_they_are},
};

}  // namespace

Rules weight_only_rules() { return rules; }

}  // namespace ranvier::onnx
