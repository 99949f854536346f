#include "ops/precision.h"

#include <variant>

#include "core/message.h"
#include "ops/operator.h"

namespace ranvier::ops {
namespace {

Precision precision_of(const Problem& problem) {
  return std::visit(
      [](const auto& options) {
        if constexpr (requires { options.precision; }) return options.precision;
        return Precision::full;
      },
      problem.options);
}

bool may_round(const Problem& problem, DataType type) {
  return type == DataType::float32 && precision_of(problem) == Precision::bfloat16 &&
         problem.device.is_cpu();
}

}  // namespace

void check_precision(const Problem& problem) {
  const Precision precision = precision_of(problem);
  if (!is_known(precision))
    fail("precision is ", static_cast<int>(precision), ", which does not exist");
}

void check_operand_types(const Problem& problem, std::string_view weights_name) {
  const DataType input = problem.inputs[0].type();
  const DataType weights = problem.inputs[weights_input].type();
  if (weights == input || (weights == DataType::bfloat16 && may_round(problem, input))) return;
  fail_type("input has the type ", input, " and ", weights_name, " has ", weights,
            ", but they must be the same");
}

kernels::Tile fastest_tile(const Problem& problem, Isa isa, DataType type) {
  return kernels::broadcast_tile(isa, may_round(problem, type) ? DataType::bfloat16 : type);
}

}  // namespace ranvier::ops
