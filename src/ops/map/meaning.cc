// The table of operators, and PyTorch's rules for their types.

#include <algorithm>
#include <cmath>
#include <optional>
#include <span>
#include <tuple>

#include "core/steps.h"
#include "loops/strided.h"
#include "ops/checks.h"
#include "ops/map/map.h"

namespace ranvier::ops::map {
namespace {

using kernels::MapFunction;

enum class Kind : std::uint8_t {
  arithmetic,  ///< In the inputs' common type.
  comparison,  ///< The same, to bool.
  logical,     ///< On bools.
  test,        ///< From float32 to bool.
};

struct Row {
  Operator op;
  Kind kind;
  MapFunction function;
  /// What an arithmetic function is on two bools, if it is defined there.
  std::optional<MapFunction> on_bools{};
  bool swaps = false;
};

constexpr Row table[] = {
    {Operator::add, Kind::arithmetic, MapFunction::add, MapFunction::maximum},
    {Operator::sub, Kind::arithmetic, MapFunction::add},
    {Operator::mul, Kind::arithmetic, MapFunction::mul, MapFunction::minimum},
    {Operator::div, Kind::arithmetic, MapFunction::div},
    {Operator::remainder, Kind::arithmetic, MapFunction::remainder},
    {Operator::fmod, Kind::arithmetic, MapFunction::fmod},
    {Operator::pow, Kind::arithmetic, MapFunction::pow},
    {Operator::minimum, Kind::arithmetic, MapFunction::minimum, MapFunction::minimum},
    {Operator::maximum, Kind::arithmetic, MapFunction::maximum, MapFunction::maximum},
    {Operator::prelu, Kind::arithmetic, MapFunction::prelu},
    {Operator::where, Kind::arithmetic, MapFunction::where, MapFunction::where},
    {Operator::scaled_sum, Kind::arithmetic, MapFunction::sum_of_1},
    {Operator::eq, Kind::comparison, MapFunction::eq},
    {Operator::ne, Kind::comparison, MapFunction::ne},
    {Operator::lt, Kind::comparison, MapFunction::lt},
    {Operator::le, Kind::comparison, MapFunction::le},
    {Operator::gt, Kind::comparison, MapFunction::lt, {}, true},
    {Operator::ge, Kind::comparison, MapFunction::le, {}, true},
    {Operator::logical_and, Kind::logical, MapFunction::minimum},
    {Operator::logical_or, Kind::logical, MapFunction::maximum},
    {Operator::logical_xor, Kind::logical, MapFunction::ne},
    {Operator::logical_not, Kind::logical, MapFunction::logical_not},
    {Operator::isnan, Kind::test, MapFunction::isnan},
    {Operator::isinf, Kind::test, MapFunction::isinf},
};

/// A float beats an integer, which beats a bool. Within a category, a tensor of rank 0 yields.
DataType common_type(std::span<const TensorDesc> inputs) {
  const auto precedence = [](const TensorDesc& desc) {
    const DataType type = desc.type();
    return std::tuple(is_floating(type), type == DataType::int64, desc.rank() > 0);
  };
  const TensorDesc& first = *std::ranges::max_element(inputs, {}, precedence);
  DataType type = first.type();
  for (const TensorDesc& input : inputs) {
    if (precedence(input) == precedence(first)) type = promoted(type, input.type());
  }
  return type;
}

void check_options(Operator op, const MapOptions& options, DataType type) {
  const double alpha = options.alpha;
  if (alpha != 1 && op != Operator::add && op != Operator::sub)
    fail("alpha is ", alpha, ", but only add and sub take one");
  if (alpha != 1 && type == DataType::boolean)
    fail("alpha is ", alpha, ", but must be 1 for bools");
  // From 2^53 on, the caller's integer may have been rounded on its way here.
  if (type == DataType::int64 && (alpha != std::trunc(alpha) || std::abs(alpha) >= 0x1p53))
    fail("alpha is ", alpha, ", but must be a whole number below 2^53 for integers");

  const RoundingMode mode = options.rounding_mode;
  if (!is_known(mode)) fail("rounding_mode is ", static_cast<int>(mode), ", which does not exist");
  if (mode != RoundingMode::none && op != Operator::div)
    fail("rounding_mode is ", mode, ", but only div takes one");
}

void check_input_types(const Problem& problem) {
  const std::vector<TensorDesc>& inputs = problem.inputs;
  if (problem.op == Operator::where) check_type("condition", inputs[0], DataType::boolean);
  if (problem.op == Operator::prelu) {
    check_floating("input", inputs[0]);
    check_floating("weight", inputs[1]);
  }
  if (problem.op == Operator::sub) {
    for (const int i : {0, 1}) {
      if (inputs[i].type() != DataType::boolean) continue;
      fail_type(i == 0 ? "input" : "other", " has the type bool, which has no subtraction");
    }
  }
  if (problem.op == Operator::scaled_sum) {
    const int count = own_inputs(problem);
    for (int i = 0; i < count; ++i) {
      if (!is_floating(inputs[i].type()))
        check_floating(concatenate("tensors[", i, "]"), inputs[i]);
    }
    const auto scales = std::ssize(options_of<ScaledSumOptions>(problem).scales);
    if (scales != 0 && scales != count)
      fail("scales has ", scales, " values, but there are ", count, " tensors");
  }
}

/// Whether a small change in an operand can make the result jump.
bool jumps(MapFunction function) {
  using enum MapFunction;
  constexpr MapFunction all[] = {div_trunc, div_floor, remainder, fmod, eq, ne, lt, le};
  return std::ranges::find(all, function) != std::end(all);
}

template <class T>
bool has_zero(const std::byte* data, const TensorDesc& desc) {
  const Layout layout(desc);
  bool found = false;
  // Only the source's side of each plane is used.
  loops::for_each_plane(
      desc.shape(), {data, layout}, {const_cast<std::byte*>(data), layout},
      [&](const kernels::Plane& plane) {
        for (Index row = 0; row < plane.rows && !found; ++row) {
          const T* const values =
              static_cast<const T*>(plane.source) + row * plane.source_row_stride;
          Index at = 0;
          while (at < plane.columns && values[at * plane.source_column_stride] != 0) ++at;
          found = at < plane.columns;
        }
      });
  return found;
}

}  // namespace

int own_inputs(const Problem& problem) {
  return Steps(problem.options).first_operand(problem.inputs);
}

Meaning meaning_of(const Problem& problem) {
  check_input_types(problem);
  const Row& row = *std::ranges::find(table, problem.op, &Row::op);
  const auto values = std::span(problem.inputs)
                          .first(own_inputs(problem))
                          .subspan(problem.op == Operator::where ? 1 : 0);
  DataType type = common_type(values);
  if (row.kind == Kind::logical) type = DataType::boolean;
  if (row.kind == Kind::test) type = DataType::float32;

  MapFunction function = row.function;
  if (const auto* options = std::get_if<MapOptions>(&problem.options)) {
    check_options(problem.op, *options, type);
    if (options->rounding_mode == RoundingMode::trunc) function = MapFunction::div_trunc;
    if (options->rounding_mode == RoundingMode::floor) function = MapFunction::div_floor;
  }
  if (function == MapFunction::div && !is_floating(type)) type = DataType::float32;
  if (row.kind == Kind::arithmetic && type == DataType::boolean) {
    if (!row.on_bools) fail_type("input and other have the type bool, but one must be a number");
    function = *row.on_bools;
  }

  Meaning meaning{.function = function,
                  .swaps = row.swaps,
                  .operands = is_floating(type) ? DataType::float32 : type,
                  .result = row.kind == Kind::arithmetic ? type : DataType::boolean};
  if (is_narrow(type) && jumps(function) && values[0].type() != values[1].type()) {
    meaning.narrowed = values[0].type() == type ? 1 : 0;
    meaning.narrowed_to = type;
  }
  if (!is_floating(meaning.result) && Steps(problem.options).size() > 0) {
    fail_type("the result has the type ", meaning.result,
              ", but an epilogue or activation needs float32, bfloat16 or float16");
  }
  return meaning;
}

std::vector<TensorDesc> aligned_inputs(const Problem& problem) {
  std::vector<TensorDesc> inputs = problem.inputs;
  if (problem.op != Operator::prelu) return inputs;
  const TensorDesc& input = inputs[0];
  TensorDesc& weight = inputs[1];
  if (weight.rank() != 1) {
    check_broadcasts_to("weight", weight, input.shape());
    return inputs;
  }
  const Index channels = input.rank() > 1 ? input.size(1) : 1;
  if (weight.size(0) != 1 && weight.size(0) != channels) {
    fail("weight has ", weight.size(0), " elements, but must have 1, or one for each of the ",
         channels, " channels of input");
  }
  if (weight.size(0) == 1) {
    weight = {weight.type(), {}};
    return inputs;
  }
  Dims shape = Dims::filled(input.rank() - 1, 1);
  Dims strides = Dims::filled(input.rank() - 1, 0);
  shape[0] = channels;
  strides[0] = weight.stride(0);
  weight = {weight.type(), shape, strides, weight.blocks()};
  return inputs;
}

bool divides_integers(const Meaning& meaning) {
  return meaning.operands == DataType::int64 && meaning.function >= MapFunction::div_trunc &&
         meaning.function <= MapFunction::fmod;
}

void check_divisor(const Problem& problem, const Call& call) {
  const TensorDesc& divisor = problem.inputs[1];
  if (divisor.type() == DataType::int64 ? has_zero<Index>(call.input(1), divisor)
                                        : has_zero<std::uint8_t>(call.input(1), divisor)) {
    fail("other holds a 0, and integers cannot be divided by zero");
  }
}

}  // namespace ranvier::ops::map
