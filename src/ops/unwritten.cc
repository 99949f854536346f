// Families that are listed and not yet written refuse every problem. A real definition replaces its
// weak one here.

#include "ops/operator.h"

namespace ranvier::ops {
namespace {

constexpr std::string_view names[] = {"input"};

constexpr Family unwritten{.input_names = names,
                           .infer_outputs = [](const Problem&) -> std::vector<TensorDesc> {
                             fail("this operator is not written yet");
                           },
                           .candidates = {}};

}  // namespace

[[gnu::weak]] extern const Family conv_transpose_family = unwritten;
[[gnu::weak]] extern const Family interpolate_family = unwritten;
[[gnu::weak]] extern const Family softmax_family = unwritten;
[[gnu::weak]] extern const Family cumsum_family = unwritten;
[[gnu::weak]] extern const Family unary_family = unwritten;
[[gnu::weak]] extern const Family rearrange_family = unwritten;
[[gnu::weak]] extern const Family binary_family = unwritten;
[[gnu::weak]] extern const Family prelu_family = unwritten;
[[gnu::weak]] extern const Family where_family = unwritten;
[[gnu::weak]] extern const Family scaled_sum_family = unwritten;
[[gnu::weak]] extern const Family cat_family = unwritten;
[[gnu::weak]] extern const Family reduce_family = unwritten;
[[gnu::weak]] extern const Family layer_norm_family = unwritten;
[[gnu::weak]] extern const Family group_norm_family = unwritten;
[[gnu::weak]] extern const Family batch_norm_family = unwritten;
[[gnu::weak]] extern const Family local_response_norm_family = unwritten;
[[gnu::weak]] extern const Family embedding_family = unwritten;
[[gnu::weak]] extern const Family gather_family = unwritten;
[[gnu::weak]] extern const Family scatter_family = unwritten;
[[gnu::weak]] extern const Family attention_family = unwritten;
[[gnu::weak]] extern const Family recurrent_family = unwritten;

}  // namespace ranvier::ops
