#pragma once

// Operators that move elements, of any type.

#include "ranvier/calls/first_output.h"

namespace ranvier {

/// Copies between any two layouts, and any two types. Block padding becomes zero.
inline void reorder(const ConstView& input, const View& output) {
  run(Operator::reorder, ReorderOptions{}, {input}, {output});
}

inline Tensor reorder(const ConstView& input, const TensorDesc& output_desc) {
  Tensor output(output_desc, input.device);
  reorder(input, output);
  return output;
}

inline Tensor cast(const ConstView& input, DataType type) {
  return detail::first_output(Operator::cast, CastOptions{type}, {input});
}

inline Tensor cat(List<ConstView> tensors, const DimOptions& options = {}) {
  return detail::first_output(Operator::cat, options, tensors);
}

inline Tensor pad(const ConstView& input, const PadOptions& options) {
  return detail::first_output(Operator::pad, options, {input});
}

inline Tensor channel_shuffle(const ConstView& input, const ShuffleOptions& options) {
  return detail::first_output(Operator::channel_shuffle, options, {input});
}
inline Tensor pixel_shuffle(const ConstView& input, const ShuffleOptions& options) {
  return detail::first_output(Operator::pixel_shuffle, options, {input});
}
inline Tensor pixel_unshuffle(const ConstView& input, const ShuffleOptions& options) {
  return detail::first_output(Operator::pixel_unshuffle, options, {input});
}

inline Tensor tile(const ConstView& input, const TileOptions& options) {
  return detail::first_output(Operator::tile, options, {input});
}

inline Tensor roll(const ConstView& input, const RollOptions& options) {
  return detail::first_output(Operator::roll, options, {input});
}

inline Tensor embedding(const ConstView& input, const ConstView& weight,
                        const IndexOptions& options = {}) {
  return detail::first_output(Operator::embedding, options, {input, weight});
}

inline Tensor embedding_backward(const ConstView& grad_output, const ConstView& input,
                                 const EmbeddingBackwardOptions& options) {
  return detail::first_output(Operator::embedding_backward, options, {grad_output, input});
}

inline Tensor gather(const ConstView& input, const ConstView& index,
                     const IndexOptions& options = {}) {
  return detail::first_output(Operator::gather, options, {input, index});
}
inline Tensor index_select(const ConstView& input, const ConstView& index,
                           const IndexOptions& options = {}) {
  return detail::first_output(Operator::index_select, options, {input, index});
}

inline Tensor scatter(const ConstView& input, const ConstView& index, const ConstView& src,
                      const IndexOptions& options = {}) {
  return detail::first_output(Operator::scatter, options, {input, index, src});
}
inline Tensor scatter_add(const ConstView& input, const ConstView& index, const ConstView& src,
                          const IndexOptions& options = {}) {
  return detail::first_output(Operator::scatter_add, options, {input, index, src});
}
inline Tensor index_copy(const ConstView& input, const ConstView& index, const ConstView& src,
                         const IndexOptions& options = {}) {
  return detail::first_output(Operator::index_copy, options, {input, index, src});
}

}  // namespace ranvier
