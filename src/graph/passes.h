#pragma once

// Each pass tries to rewrite one live node, and leaves it alone if it does not fit.

#include "graph/model.h"

namespace ranvier::graph {

// Operators that a model spells out from their parts.
void find_activation(Model& model, Id id);
void find_norm(Model& model, Id id);
void find_attention(Model& model, Id id);
/// Attention on keys and values whose heads were repeated, as attention with grouped queries.
void find_repeated_heads(Model& model, Id id);
// These two end in a reshape.
void find_group_norm(Model& model, Id id);
void find_channel_shuffle(Model& model, Id id);

// Quantized models. These also see views.
/// Reads past what `forward` left, so that the passes see the value's own node.
void skip_forwarded(Model& model, Id id);
/// A fixed dequantize of one element, as a scalar.
void settle_number(Model& model, Id id);
/// A view of dequantized values, or a look-up in them, as that of the integers.
void sink_dequantize(Model& model, Id id);
/// An average of dequantized values, as the unrounded average of the integers.
void average_bytes(Model& model, Id id);
/// Quantizes before whatever only picks or moves elements, and not after it.
void hoist_quantize(Model& model, Id id);
void drop_zero_points(Model& model, Id id);
/// A product with dequantized weights, on the integers. A sum that is too deep for int32 stays in
/// floats.
void find_quantized_product(Model& model, Id id);
/// Integer sums that are cast to floats, as a product whose scales are 1 until it takes in others.
void find_scaled_sums(Model& model, Id id);
/// A quantize or a dequantize with one fixed scale, as an elementwise step.
void spell_as_steps(Model& model, Id id);
/// Joins an elementwise node on 8-bit values with the node that quantized them, where that pays.
void join_quantized_steps(Model& model, Id id);

// Work that the operator before or after can do on the way.
/// Neighbouring slices of one value, concatenated, as a single slice. The whole value can then be
/// written in place.
void join_slices(Model& model, Id id);
void absorb_padding(Model& model, Id id);
void absorb_batch_norm(Model& model, Id id);
void absorb_step(Model& model, Id id);
void absorb_step_past_reshape(Model& model, Id id);
void absorb_skip(Model& model, Id id);
/// A cast between floats, as the type of the output before it.
void absorb_cast(Model& model, Id id);
/// Reads 16-bit inputs as they are, where they were cast to float32 for this node.
void absorb_widenings(Model& model, Id id);

/// Gives the gates of fixed recurrent matrices a dimension of their own, so that they can be
/// packed.
void separate_gates(Model& model, Id id);

/// A 1x1 convolution of enlarged images, which may be concatenated with others, as a sum of
/// enlarged convolutions.
void mix_before_enlarging(Model& model, Id id);
/// A 3x3 convolution of an image whose pixels were doubled, as a transposed convolution.
void absorb_doubling(Model& model, Id id);

/// A convolution with one long axis, as a sum of short ones.
void split_long_kernel(Model& model, Id id);

/// Runs the chain of convolutions and pools that ends here band by band, if it is very large.
void cut_into_bands(Model& model, Id id);

/// Runs them all.
void fuse(Model& model);

}  // namespace ranvier::graph
