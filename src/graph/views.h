#pragma once

#include <optional>

#include "graph/model.h"

namespace ranvier::graph {

/// A tensor within some memory.
struct Region {
  TensorDesc desc;
  Index offset = 0;  ///< In bytes.
};

/// `count` indices of `dim`, from `start` in steps of `step`. The source is not blocked.
Region slice_of(const Region& source, int dim, Index start, Index count, Index step = 1);

/// The view `node` of `source`. Empty if strides cannot express it, which never happens on a
/// row-major source.
std::optional<Region> view_of(const Region& source, const Node& node);

/// The other way: where the input of `node`, which has this shape, must be for `node` to be `view`.
std::optional<Region> source_of(const Region& view, const Node& node, const Dims& shape);

}  // namespace ranvier::graph
