#include "graph/limits.h"

#include <algorithm>
#include <bit>
#include <chrono>
#include <map>

#include "core/integer.h"
#include "graph/match.h"

namespace ranvier::graph {
namespace {

/// The multiplications of the plain algorithm.
double multiplications(const Problem& problem) {
  const auto count = [](const TensorDesc& desc) {
    return static_cast<double>(desc.element_count());
  };
  const TensorDesc& output = problem.outputs[0];
  const TensorDesc& input = problem.inputs[0];
  if (count(output) == 0 || count(input) == 0) return 0;
  if (const Operator op = float_operator(problem.op); op <= Operator::conv_transpose3d) {
    const TensorDesc& weight = problem.inputs[1];
    return count(op <= Operator::conv3d ? output : input) * count(weight) /
           static_cast<double>(weight.size(0));
  }
  if (const auto* options = std::get_if<ConvBackwardOptions>(&problem.options)) {
    const bool of_weights = problem.op == Operator::conv_backward_weights;
    const TensorDesc& weight = of_weights ? output : problem.inputs[1];
    const TensorDesc& forward_input = of_weights ? problem.inputs[1] : output;
    if (count(weight) == 0) return 0;
    return count(options->transposed ? forward_input : input) * count(weight) /
           static_cast<double>(weight.size(0));
  }
  if (const auto* options = std::get_if<MatmulOptions>(&problem.options))
    return count(output) *
           static_cast<double>(input.size(options->transpose_a && input.rank() > 1 ? -2 : -1));
  if (problem.op == Operator::weight_only_linear)
    return count(output) * static_cast<double>(input.size(-1));
  if (const auto* options = std::get_if<AttentionOptions>(&problem.options)) {
    // The backward pass has three products of the query's size, and two of the result's.
    const bool forward = problem.op == Operator::scaled_dot_product_attention;
    return (forward ? count(input) + count(output) : 2 * count(input) + 3 * count(output)) *
           static_cast<double>(problem.inputs[forward ? 1 : 2].size(-2)) /
           (options->is_causal ? 2 : 1);
  }
  return 0;
}

Index bytes_moved(const Problem& problem) {
  // A look-up reads no more than it writes.
  const bool looks_up = std::holds_alternative<IndexOptions>(problem.options);
  Index bytes = 0;
  for (const auto* descs : {&problem.inputs, &problem.outputs}) {
    for (const TensorDesc& desc : *descs) {
      const Index own = std::min(desc.byte_count(), desc.element_count() * size_of(desc.type()));
      bytes += looks_up ? std::min(own, problem.outputs[0].byte_count()) : own;
    }
  }
  return bytes;
}

/// The best of a few runs, on tensors of zeros.
double time_operator(Operator op, const Options& options, std::size_t input_count,
                     const Dims& shape, ThreadPool* pool) {
  Tensor input(shape);
  Tensor output(shape);
  std::ranges::fill(input.values(), 0);
  const std::vector<ConstView> inputs(input_count, input);
  std::chrono::duration<double> best = std::chrono::hours(1);
  for (int turn = 0; turn < 6; ++turn) {
    const auto start = std::chrono::steady_clock::now();
    run(op, options, inputs, {output}, {.pool = pool});
    best = std::min<std::chrono::duration<double>>(best, std::chrono::steady_clock::now() - start);
  }
  return best.count();
}

}  // namespace

void measure_limits(std::span<NodeProfile> nodes, ThreadPool* pool) {
  // Products of this size fit the first-level cache and run at the peak.
  const Dims products{64, 48, 48};
  const double per_multiplication =
      time_operator(Operator::matmul, MatmulOptions{}, 2, products, pool) /
      static_cast<double>(product(products) * products.back());
  // A copy's speed depends on which cache holds it, so each size class has its own.
  constexpr Index largest_copy = Index{128} << 20;
  std::map<Index, double> per_byte;
  for (NodeProfile& node : nodes) {
    const Index bytes = bytes_moved(node.problem);
    const auto size = static_cast<Index>(std::bit_floor(
        static_cast<std::uint64_t>(std::clamp<Index>(bytes, 1 << 14, largest_copy))));
    if (!per_byte.contains(size))
      per_byte[size] = time_operator(Operator::reorder, ReorderOptions{}, 1, {size / 8}, pool) /
                       static_cast<double>(size);
    node.limit_seconds = std::max(multiplications(node.problem) * per_multiplication,
                                  static_cast<double>(bytes) * per_byte[size]);
  }
}

}  // namespace ranvier::graph
