#pragma once

#include <span>
#include <vector>

#include "core/layout.h"

namespace ranvier::ops::map {

/// The indices of an output and of the inputs that broadcast to it, in as few dimensions as their
/// strides allow, and in the order that the output is stored.
///
/// A kernel's row covers the dimensions after `row_dim`. That is the last alone, unless it is too
/// short to fill vectors.
struct Space {
  Space(const TensorDesc& output, std::span<const TensorDesc> inputs);

  /// Whether a tensor has one element for a whole row, and whether its row has no gaps.
  bool is_uniform(const Layout& layout) const;
  bool is_contiguous(const Layout& layout) const;

  Dims shape;
  int row_dim = 0;              ///< -1 if one row covers everything.
  std::vector<Layout> layouts;  ///< The inputs', then the output's.
};

}  // namespace ranvier::ops::map
