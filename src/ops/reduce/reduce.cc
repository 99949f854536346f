// The checks and the shape rule of reductions.

#include "ops/reduce/reduce.h"

#include <cmath>

#include "ops/checks.h"

namespace ranvier::ops {
namespace {

constexpr std::string_view input_names[] = {"input"};

bool is_search(Operator op) { return op == Operator::argmin || op == Operator::argmax; }
bool is_extreme(Operator op) { return op == Operator::amin || op == Operator::amax; }

DataType result_type(Operator op, const TensorDesc& input) {
  if (op == Operator::mean || op == Operator::vector_norm) check_floating("input", input);
  if (op == Operator::any || op == Operator::all) return DataType::boolean;
  if (is_search(op)) return DataType::int64;
  return input.type() == DataType::boolean && !is_extreme(op) ? DataType::int64 : input.type();
}

void check_options(Operator op, const ReduceOptions& options) {
  if (options.return_indices && !is_extreme(op))
    fail("return_indices is true, but only amin and amax have it");
  if (op != Operator::vector_norm && options.ord != ReduceOptions().ord)
    fail("ord is ", options.ord, ", but only vector_norm has it");
  if (std::isnan(options.ord)) fail("ord is ", options.ord, ", but must be a number");
}

std::vector<TensorDesc> infer_outputs(const Problem& problem) {
  const TensorDesc& input = problem.inputs[0];
  const Reduction reduction(problem);
  const ReduceOptions& options = reduction.options;
  check_options(problem.op, options);
  const bool lacks_identity =
      is_search(problem.op) || is_extreme(problem.op) || options.ord < 0 || std::isinf(options.ord);
  if (reduction.count == 0 && lacks_identity) {
    fail("input has the shape ", input.shape(),
         ", but a reduced dimension must not be empty, as there is no result for no elements");
  }

  Dims shape;
  Dims place;  // Of each of the input's dimensions in the output.
  for (int dim = 0; dim < input.rank(); ++dim) {
    const bool reduced = reduction.reduces[dim] != 0;
    place.push_back(reduced && !options.keepdim ? -1 : shape.size());
    if (place.back() >= 0) shape.push_back(reduced ? 1 : input.size(dim));
  }
  Dims order;
  for (const Index dim : storage_order(dense_like(input))) {
    if (place[static_cast<int>(dim)] >= 0) order.push_back(place[static_cast<int>(dim)]);
  }
  std::vector outputs{TensorDesc::ordered(result_type(problem.op, input), shape, order)};
  if (options.return_indices) outputs.push_back(TensorDesc::ordered(DataType::int64, shape, order));
  return outputs;
}

constexpr Candidate candidates[] = {{"folded", plan_folded_reduction}};

}  // namespace

Reduction::Reduction(const Problem& problem) : options(options_of<ReduceOptions>(problem)) {
  const TensorDesc& input = problem.inputs[0];
  const Dims& listed = options.dim.values;
  reduces = Dims::filled(std::max(input.rank(), 1), listed.empty() ? 1 : 0);
  for (const Index each : listed) {
    const int dim = checked_dim("dim", each, input.rank());
    if (reduces[dim]++ != 0) fail("dim is ", listed, ", which has dimension ", dim, " twice");
  }
  positions = Dims::filled(input.rank(), 0);
  for (int dim = input.rank() - 1; dim >= 0; --dim) {
    if (reduces[dim] == 0) continue;
    positions[dim] = count;
    count = checked_product(count, input.size(dim));
  }
  if (options.return_indices) indices_output = 1;
  if (is_search(problem.op)) std::swap(values_output, indices_output);
}

Layout Reduction::spread(const TensorDesc& output) const {
  Dims dims;
  for (int dim = 0, next = 0; dim < positions.size(); ++dim) {
    dims.push_back(reduces[dim] != 0 ? -1 : next);
    if (reduces[dim] == 0 || options.keepdim) ++next;
  }
  return Layout(output).select(dims);
}

constexpr Family reduce_family{.input_names = input_names,
                               .infer_outputs = infer_outputs,
                               .candidates = candidates,
                               .reference = plan_reduction_reference};

}  // namespace ranvier::ops
