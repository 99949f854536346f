// The checks and shape rules of attention and its gradients.

#include "ops/attention/attention.h"

#include <cmath>

#include "ops/checks.h"

namespace ranvier::ops::attention {
namespace {

constexpr std::string_view input_names[] = {"query", "key", "value", "attn_mask"};
constexpr std::string_view backward_inputs[] = {"grad_output", "query", "key", "value",
                                                "attn_mask"};
constexpr std::string_view backward_outputs[] = {"grad_query", "grad_key", "grad_value"};

/// A dimension counted from the end, with size 1 beyond the rank.
Index size_from_end(const TensorDesc& desc, int back) {
  return back <= desc.rank() ? desc.size(-back) : 1;
}

[[noreturn]] void fail_pair(const Problem& problem, Input first, Input second,
                            std::string_view rule) {
  fail(input_names[first], " has the shape ", problem.inputs[first].shape(), " and ",
       input_names[second], " has ", problem.inputs[second].shape(), ", but ", rule);
}

/// Broadcasts one dimension of the query, the key and the value.
Index batch_size(const Problem& problem, int back) {
  Input widest = query_input;
  for (const Input each : {key_input, value_input}) {
    const Index so_far = size_from_end(problem.inputs[widest], back);
    const Index size = size_from_end(problem.inputs[each], back);
    if (so_far == 1) widest = each;
    if (so_far == 1 || size == 1 || size == so_far) continue;
    fail_pair(problem, widest, each,
              back == 3 ? "their heads must broadcast, unless enable_gqa is set"
                        : "their batch dimensions must broadcast");
  }
  return size_from_end(problem.inputs[widest], back);
}

Index grouped_heads(const Problem& problem) {
  const Index heads = size_from_end(problem.inputs[query_input], 3);
  for (const Input each : {key_input, value_input}) {
    const Index shared = size_from_end(problem.inputs[each], 3);
    if (shared == 0 ? heads != 0 : heads % shared != 0)
      fail_pair(problem, query_input, each, "the second's heads must divide the first's");
  }
  return heads;
}

void check_mask(const TensorDesc& mask, const Dims& scores) {
  if (mask.type() != DataType::boolean && !is_floating(mask.type()))
    fail_type("attn_mask has the type ", mask.type(),
              ", but must be bool, float32, bfloat16 or float16");
  bool fits = mask.rank() <= scores.size();
  for (int back = 1; fits && back <= mask.rank(); ++back)
    fits = mask.size(-back) == 1 || mask.size(-back) == scores[scores.size() - back];
  if (!fits) {
    fail("attn_mask has the shape ", mask.shape(), ", which does not broadcast to the scores' ",
         scores);
  }
}

std::vector<TensorDesc> infer_outputs(const Problem& problem) {
  const TensorDesc& query = problem.inputs[query_input];
  check_floating("query", query);
  check_type("key", problem.inputs[key_input], query.type());
  check_type("value", problem.inputs[value_input], query.type());
  const Geometry geometry(problem);
  const bool has_batch = std::max({query.rank(), problem.inputs[key_input].rank(),
                                   problem.inputs[value_input].rank()}) > 2;
  Dims shape = has_batch ? geometry.batch : Dims{};
  shape.push_back(geometry.queries);
  shape.push_back(geometry.keys);
  if (problem.inputs[mask_input].present()) check_mask(problem.inputs[mask_input], shape);

  // In the query's order, heads that were split from one tensor join again without a copy.
  shape.back() = geometry.head_size;
  const bool like_query = shape == query.shape() && query.stride(-1) == 1;
  const Dims order = like_query ? storage_order(dense_like(query)) : all_dims(shape.size());
  shape.back() = geometry.value_size;
  return {TensorDesc::ordered(query.type(), shape, order)};
}

std::vector<TensorDesc> infer_gradients(const Problem& problem) {
  const Problem forward = forward_of(problem);
  const Dims shape = infer_outputs(forward)[0].shape();
  const TensorDesc& grad_output = problem.inputs[grad_output_input];
  check_floating("grad_output", grad_output);
  if (grad_output.shape() != shape)
    fail("grad_output has the shape ", grad_output.shape(), ", but must have ", shape);
  return {dense_like(forward.inputs[query_input]), dense_like(forward.inputs[key_input]),
          dense_like(forward.inputs[value_input])};
}

constexpr Candidate candidates[] = {{"fused", plan_fused}};
constexpr Candidate backward_candidates[] = {{"fused", plan_fused_backward}};

}  // namespace

Problem forward_of(const Problem& backward) {
  return {Operator::scaled_dot_product_attention,
          backward.options,
          {backward.inputs.begin() + backward_place(query_input), backward.inputs.end()}};
}

Geometry::Geometry(const Problem& problem) {
  const auto& options = options_of<AttentionOptions>(problem);
  int most = 3;
  for (const Input each : {query_input, key_input, value_input}) {
    const TensorDesc& desc = problem.inputs[each];
    if (desc.rank() < 2) {
      fail(input_names[each], " has the shape ", desc.shape(),
           ", but must have at least 2 dimensions");
    }
    most = std::max(most, desc.rank());
  }
  const TensorDesc& key = problem.inputs[key_input];
  const TensorDesc& value = problem.inputs[value_input];
  queries = problem.inputs[query_input].size(-2);
  head_size = problem.inputs[query_input].size(-1);
  keys = key.size(-2);
  value_size = value.size(-1);
  if (key.size(-1) != head_size)
    fail_pair(problem, query_input, key_input, "their head sizes must be the same");
  if (value.size(-2) != keys)
    fail_pair(problem, key_input, value_input, "their sequence lengths must be the same");

  for (int back = most; back > 3; --back) batch.push_back(batch_size(problem, back));
  batch.push_back(options.enable_gqa ? grouped_heads(problem) : batch_size(problem, 3));
  if (batch.back() > 0) {
    heads_per_key = batch.back() / size_from_end(key, 3);
    heads_per_value = batch.back() / size_from_end(value, 3);
  }

  scale = options.scale.value_or(1 / std::sqrt(static_cast<double>(std::max<Index>(head_size, 1))));
  if (!options.is_causal && options.causal_offset != 0)
    fail("causal_offset is ", options.causal_offset, ", but must be 0 unless is_causal is set");
  first_key_end = options.is_causal ? std::clamp(options.causal_offset, -queries, keys) + 1 : keys;
}

}  // namespace ranvier::ops::attention

namespace ranvier::ops {

constexpr Family attention_family{.input_names = attention::input_names,
                                  .required_inputs = 3,
                                  .infer_outputs = attention::infer_outputs,
                                  .candidates = attention::candidates,
                                  .reference = attention::plan_reference};

constexpr Family attention_backward_family{.input_names = attention::backward_inputs,
                                           .output_names = attention::backward_outputs,
                                           .required_inputs = 4,
                                           .sums_over_batch = true,
                                           .infer_outputs = attention::infer_gradients,
                                           .candidates = attention::backward_candidates,
                                           .reference = attention::plan_backward_reference};

}  // namespace ranvier::ops
