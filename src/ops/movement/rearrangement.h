#pragma once

// How cat, pad and the like say where each element of their output comes from.

#include <vector>

#include "ops/operator.h"

namespace ranvier::ops {

/// Neighbouring positions along an axis of the output, which take the source's positions `first`,
/// `first + step`, and so on.
struct Span {
  Index count = 0;
  Index first = 0;
  Index step = 1;
  /// An element comes from the highest source that its spans name. Each input is a source, and one
  /// more after them is the constant.
  int source = 0;
  Index start = 0;  ///< Its own first position. `simplify` sets it.
};

/// A dimension of the output, or a factor of one.
struct Axis {
  Index output_stride = 0;
  std::vector<Index> strides;  ///< For each source.
  std::vector<Span> spans;

  Index size() const { return spans.back().start + spans.back().count; }
  /// Whether it is a plain loop over the source.
  bool whole() const {
    return spans.size() == 1 && spans[0].first == 0 && spans[0].step == 1 && spans[0].source == 0;
  }
};

/// Each choice of one span on every axis is one strided copy.
struct Rearrangement {
  std::vector<Axis> axes;
  Index constant = 0;  ///< Its first bytes are an element of the first input's type.
};

/// Drops empty spans, sorts the axes as the output stores them, and merges those that continue
/// each other. At least one is left.
void simplify(Rearrangement& rearrangement, int source_count);

/// The candidates that run a rearrangement of tensors that are not blocked.
Offer plan_strided(Rearrangement rearrangement, const Problem& problem, const runtime::Cpu& cpu);
Offer plan_permuted(Rearrangement rearrangement, const Problem& problem, const runtime::Cpu& cpu);

/// Whether PyTorch would take this for a channels-last image or volume.
bool is_channels_last(const TensorDesc& desc);

/// For the references: converts one element, and keeps the bits of one that needs no conversion.
void move_element(const std::byte* from, DataType from_type, Index from_offset, std::byte* to,
                  DataType to_type, Index to_offset);

}  // namespace ranvier::ops
