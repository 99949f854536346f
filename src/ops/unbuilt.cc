// Scaffolding: a family's own definition replaces each of these, and then this file goes.

#include "ops/checks.h"
#include "ops/operator.h"

namespace ranvier::ops {
namespace {

constexpr std::string_view unbuilt_inputs[] = {"grad_output"};
constexpr Family unbuilt{
    .input_names = unbuilt_inputs,
    .infer_outputs = [](const Problem&) -> std::vector<TensorDesc> { fail("it is not built"); },
    .candidates = {}};

}  // namespace

[[gnu::weak]] extern const Family activation_backward_family = unbuilt;
[[gnu::weak]] extern const Family attention_backward_family = unbuilt;
[[gnu::weak]] extern const Family average_backward_family = unbuilt;
[[gnu::weak]] extern const Family batch_norm_backward_family = unbuilt;
[[gnu::weak]] extern const Family conv_backward_data_family = unbuilt;
[[gnu::weak]] extern const Family conv_backward_family = unbuilt;
[[gnu::weak]] extern const Family embedding_backward_family = unbuilt;
[[gnu::weak]] extern const Family group_norm_backward_family = unbuilt;
[[gnu::weak]] extern const Family interpolate_backward_family = unbuilt;
[[gnu::weak]] extern const Family pool_backward_family = unbuilt;
[[gnu::weak]] extern const Family prelu_backward_family = unbuilt;
[[gnu::weak]] extern const Family recurrent_backward_family = unbuilt;
[[gnu::weak]] extern const Family response_backward_family = unbuilt;
[[gnu::weak]] extern const Family softmax_backward_family = unbuilt;

}  // namespace ranvier::ops
