#pragma once

// Every operator, and its options: a plain struct with no shapes.
//
// A struct's `fields` is the one list that drives cache keys, printing and bindings. Its
// structured binding stops compiling when a member is added and not listed.

#include <cstdint>
#include <string_view>
#include <variant>

#include "ranvier/names.h"
#include "ranvier/options/axes.h"
#include "ranvier/options/backward.h"
#include "ranvier/options/elementwise.h"
#include "ranvier/options/images.h"
#include "ranvier/options/movement.h"
#include "ranvier/options/norms.h"
#include "ranvier/options/products.h"
#include "ranvier/options/quantization.h"
#include "ranvier/options/sequences.h"

/// Each operator's name, its options and the family that computes it, below its inputs and outputs.
/// An epilogue's operands follow the inputs. An optional input that is left out keeps its place, as
/// a default description or view, unless it is last.
// clang-format off
#define RANVIER_OPERATORS(X)                                                              \
  /* input, weight, bias -> output */                                                     \
  X(conv1d, ConvOptions, conv)                                                            \
  X(conv2d, ConvOptions, conv)                                                            \
  X(conv3d, ConvOptions, conv)                                                            \
  X(conv_transpose1d, ConvTransposeOptions, conv_transpose)                               \
  X(conv_transpose2d, ConvTransposeOptions, conv_transpose)                               \
  X(conv_transpose3d, ConvTransposeOptions, conv_transpose)                               \
  X(matmul, MatmulOptions, matmul)                                                        \
  X(linear, MatmulOptions, linear)                                                        \
  /* input, weight, bias, scales, zero_points -> output */                                \
  X(weight_only_linear, WeightOnlyOptions, weight_only)                                   \
  /* input, weight, bias, input_scale, input_zero_point, weight_scale, */                 \
  /* weight_zero_point -> output */                                                       \
  X(quantized_conv1d, ConvOptions, quantized_conv)                                        \
  X(quantized_conv2d, ConvOptions, quantized_conv)                                        \
  X(quantized_conv3d, ConvOptions, quantized_conv)                                        \
  X(quantized_conv_transpose1d, ConvTransposeOptions, quantized_conv_transpose)           \
  X(quantized_conv_transpose2d, ConvTransposeOptions, quantized_conv_transpose)           \
  X(quantized_conv_transpose3d, ConvTransposeOptions, quantized_conv_transpose)           \
  X(quantized_matmul, MatmulOptions, quantized_matmul)                                    \
  X(quantized_linear, MatmulOptions, quantized_linear)                                    \
  /* input, scale, zero_point -> output */                                                \
  X(quantize, QuantizeOptions, quantize)                                                  \
  X(dequantize, QuantizeOptions, quantize)                                                \
  /* input -> output, scale, zero_point */                                                \
  X(quantize_dynamic, DynamicQuantizeOptions, quantize_dynamic)                           \
  /* input -> output, and indices if asked for */                                         \
  X(max_pool1d, PoolOptions, pool)                                                        \
  X(max_pool2d, PoolOptions, pool)                                                        \
  X(max_pool3d, PoolOptions, pool)                                                        \
  X(avg_pool1d, PoolOptions, pool)                                                        \
  X(avg_pool2d, PoolOptions, pool)                                                        \
  X(avg_pool3d, PoolOptions, pool)                                                        \
  X(adaptive_max_pool1d, AdaptivePoolOptions, pool)                                       \
  X(adaptive_max_pool2d, AdaptivePoolOptions, pool)                                       \
  X(adaptive_max_pool3d, AdaptivePoolOptions, pool)                                       \
  X(adaptive_avg_pool1d, AdaptivePoolOptions, pool)                                       \
  X(adaptive_avg_pool2d, AdaptivePoolOptions, pool)                                       \
  X(adaptive_avg_pool3d, AdaptivePoolOptions, pool)                                       \
  /* input -> output */                                                                   \
  X(elementwise, ElementwiseOptions, elementwise)                                         \
  X(reorder, ReorderOptions, reorder)                                                     \
  X(cast, CastOptions, reorder)                                                           \
  X(interpolate, InterpolateOptions, interpolate)                                         \
  X(softmax, SoftmaxOptions, softmax)                                                     \
  X(log_softmax, SoftmaxOptions, softmax)                                                 \
  X(cumsum, DimOptions, cumsum)                                                           \
  X(isnan, MapOptions, unary)                                                             \
  X(isinf, MapOptions, unary)                                                             \
  X(logical_not, MapOptions, unary)                                                       \
  X(pad, PadOptions, rearrange)                                                           \
  X(channel_shuffle, ShuffleOptions, rearrange)                                           \
  X(pixel_shuffle, ShuffleOptions, rearrange)                                             \
  X(pixel_unshuffle, ShuffleOptions, rearrange)                                           \
  X(tile, TileOptions, rearrange)                                                         \
  X(roll, RollOptions, rearrange)                                                         \
  /* input, other -> output */                                                            \
  X(add, MapOptions, binary)                                                              \
  X(sub, MapOptions, binary)                                                              \
  X(mul, MapOptions, binary)                                                              \
  X(div, MapOptions, binary)                                                              \
  X(remainder, MapOptions, binary)                                                        \
  X(fmod, MapOptions, binary)                                                             \
  X(pow, MapOptions, binary)                                                              \
  X(minimum, MapOptions, binary)                                                          \
  X(maximum, MapOptions, binary)                                                          \
  X(eq, MapOptions, binary)                                                               \
  X(ne, MapOptions, binary)                                                               \
  X(lt, MapOptions, binary)                                                               \
  X(le, MapOptions, binary)                                                               \
  X(gt, MapOptions, binary)                                                               \
  X(ge, MapOptions, binary)                                                               \
  X(logical_and, MapOptions, binary)                                                      \
  X(logical_or, MapOptions, binary)                                                       \
  X(logical_xor, MapOptions, binary)                                                      \
  /* input, weight -> output */                                                           \
  X(prelu, MapOptions, prelu)                                                             \
  /* condition, input, other -> output */                                                 \
  X(where, MapOptions, where)                                                             \
  /* tensors... -> output */                                                              \
  X(scaled_sum, ScaledSumOptions, scaled_sum)                                             \
  X(cat, DimOptions, cat)                                                                 \
  /* input -> output, and indices if asked for */                                         \
  X(sum, ReduceOptions, reduce)                                                           \
  X(mean, ReduceOptions, reduce)                                                          \
  X(prod, ReduceOptions, reduce)                                                          \
  X(amin, ReduceOptions, reduce)                                                          \
  X(amax, ReduceOptions, reduce)                                                          \
  X(argmin, ReduceOptions, reduce)                                                        \
  X(argmax, ReduceOptions, reduce)                                                        \
  X(vector_norm, ReduceOptions, reduce)                                                   \
  X(any, ReduceOptions, reduce)                                                           \
  X(all, ReduceOptions, reduce)                                                           \
  /* input, weight, bias, skip -> output, and the sum if asked for */                     \
  X(layer_norm, LayerNormOptions, layer_norm)                                             \
  X(rms_norm, LayerNormOptions, layer_norm)                                               \
  X(group_norm, GroupNormOptions, group_norm)                                             \
  /* input, running_mean, running_var, weight, bias, skip -> the same, then statistics */ \
  X(batch_norm, BatchNormOptions, batch_norm)                                             \
  X(instance_norm, InstanceNormOptions, batch_norm)                                       \
  /* grad_output, input, weight, skip, grad_sum -> grad_input, grad_weight, grad_bias */  \
  X(layer_norm_backward, NormBackwardOptions, norm_backward)                              \
  X(rms_norm_backward, NormBackwardOptions, norm_backward)                                \
  /* input, skip -> output, and the sum if asked for */                                   \
  X(local_response_norm, LocalResponseNormOptions, local_response_norm)                   \
  /* input (the indices), weight -> output */                                             \
  X(embedding, IndexOptions, embedding)                                                   \
  /* input, index -> output */                                                            \
  X(gather, IndexOptions, gather)                                                         \
  X(index_select, IndexOptions, gather)                                                   \
  /* input, index, src -> output */                                                       \
  X(scatter, IndexOptions, scatter)                                                       \
  X(scatter_add, IndexOptions, scatter)                                                   \
  X(index_copy, IndexOptions, scatter)                                                    \
  /* query, key, value, attn_mask -> output */                                            \
  X(scaled_dot_product_attention, AttentionOptions, attention)                            \
  /* input, hx, cx (absent but for lstm), params... -> output, h_n, c_n for lstm */       \
  X(rnn, RecurrentOptions, recurrent)                                                     \
  X(gru, RecurrentOptions, recurrent)                                                     \
  X(lstm, RecurrentOptions, recurrent)                                                    \
  /* grad_output, weight -> grad_input */                                                 \
  X(conv_backward_data, ConvBackwardOptions, conv_backward_data)                          \
  /* grad_output, input -> grad_weight, and grad_bias if asked for */                     \
  X(conv_backward_weights, ConvBackwardOptions, conv_backward)                            \
  /* grad_output, indices -> grad_input */                                                \
  X(max_pool_backward, PoolBackwardOptions, pool_backward)                                \
  X(adaptive_max_pool_backward, AdaptivePoolBackwardOptions, pool_backward)               \
  /* grad_output -> grad_input */                                                         \
  X(avg_pool_backward, PoolBackwardOptions, average_backward)                             \
  X(adaptive_avg_pool_backward, AdaptivePoolBackwardOptions, average_backward)            \
  X(interpolate_backward, InterpolateBackwardOptions, interpolate_backward)               \
  /* grad_output, input -> grad_input */                                                  \
  X(activation_backward, ActivationBackwardOptions, activation_backward)                  \
  X(local_response_norm_backward, LocalResponseNormOptions, response_backward)            \
  /* grad_output, output -> grad_input */                                                 \
  X(softmax_backward, SoftmaxOptions, softmax_backward)                                   \
  X(log_softmax_backward, SoftmaxOptions, softmax_backward)                               \
  /* grad_output, input, weight -> grad_input, grad_weight, and for a norm grad_bias */   \
  X(prelu_backward, MapOptions, prelu_backward)                                           \
  X(group_norm_backward, GroupNormBackwardOptions, group_norm_backward)                   \
  /* grad_output, input, weight, mean, variance, bias, output -> see the options */       \
  X(batch_norm_backward, BatchNormBackwardOptions, batch_norm_backward)                   \
  X(instance_norm_backward, BatchNormBackwardOptions, batch_norm_backward)                \
  /* grad_output, input (the indices) -> grad_weight */                                   \
  X(embedding_backward, EmbeddingBackwardOptions, embedding_backward)                     \
  /* grad_output, query, key, value, attn_mask -> grad_query, grad_key, grad_value */     \
  X(scaled_dot_product_attention_backward, AttentionOptions, attention_backward)          \
  /* grad_output, grad_h_n, grad_c_n, input, hx, cx, params... -> their gradients */      \
  X(rnn_backward, RecurrentOptions, recurrent_backward)                                   \
  X(gru_backward, RecurrentOptions, recurrent_backward)                                   \
  X(lstm_backward, RecurrentOptions, recurrent_backward)
// clang-format on

namespace ranvier {

using Options =
    std::variant<ConvOptions, ConvTransposeOptions, MatmulOptions, PoolOptions, AdaptivePoolOptions,
                 ElementwiseOptions, ReorderOptions, CastOptions, InterpolateOptions,
                 SoftmaxOptions, DimOptions, MapOptions, PadOptions, ShuffleOptions, TileOptions,
                 RollOptions, ScaledSumOptions, ReduceOptions, LayerNormOptions, GroupNormOptions,
                 BatchNormOptions, InstanceNormOptions, LocalResponseNormOptions, IndexOptions,
                 AttentionOptions, RecurrentOptions, NormBackwardOptions, WeightOnlyOptions,
                 QuantizeOptions, DynamicQuantizeOptions, ConvBackwardOptions, PoolBackwardOptions,
                 AdaptivePoolBackwardOptions, InterpolateBackwardOptions, ActivationBackwardOptions,
                 BatchNormBackwardOptions, GroupNormBackwardOptions, EmbeddingBackwardOptions>;

#define RANVIER_ENUMERATOR(name, options, family) name,
enum class Operator : std::uint8_t { RANVIER_OPERATORS(RANVIER_ENUMERATOR) };
#undef RANVIER_ENUMERATOR

#define RANVIER_NAME(name, options, family) #name,
template <>
struct Names<Operator> {
  static constexpr std::string_view values[] = {RANVIER_OPERATORS(RANVIER_NAME)};
};
#undef RANVIER_NAME

}  // namespace ranvier
