#pragma once

#include <algorithm>

#include "core/integer.h"
#include "core/layout.h"

namespace ranvier::loops {

/// A range of indices in each dimension.
struct Box {
  Dims origin;
  Dims extent;
};

struct Range {
  Index first;
  Index count;

  constexpr Index end() const { return first + count; }
  bool holds(Index index) const { return index >= first && index < end(); }
};

/// Part `index` of `size` items cut into `parts` that differ by at most one. The larger ones are
/// spread out, so that any run of parts has its fair share; the first is always among them.
inline Range even_part(Index size, Index parts, Index index) {
  if (parts == 1) return {0, size};
  const auto start = [&](Index part) {
    return size / parts * part + ceil_div(size % parts * part, parts);
  };
  return {start(index), start(index + 1) - start(index)};
}

/// A shape cut into boxes of nearly equal size. The last dimension changes fastest.
class Grid {
 public:
  Grid() = default;
  /// No box is larger than `block` in any dimension. Cuts fall on multiples of `granule`, if given.
  Grid(const Dims& shape, const Dims& block, const Dims& granule = {});

  Index count() const { return count_; }
  Box box(Index index) const;
  /// The extent that no box exceeds.
  Dims largest() const;

  /// Cut further, into at least `wanted` boxes if it can be: along `first_dim`, then the next.
  Grid refined(Index wanted, int first_dim = 0) const;

 private:
  Dims shape_;
  Dims granule_;
  Dims granules_;  // In each dimension.
  Dims parts_;
  Index count_ = 1;
};

/// The largest block of at most `elements` that takes whole dimensions from the last one outwards.
Dims trailing_block(const Dims& shape, Index elements);

/// Boxes of about `elements` for a pass that reads `source` and writes `destination`: long along
/// the unit strides of both, so that whole cache lines and vectors are used.
Grid streaming_grid(const Dims& shape, const Layout& source, const Layout& destination,
                    Index elements);

/// Writes `scale` times the offset of each index within `extent`, in row-major order.
void list_offsets(const Dims& extent, const Dims& strides, Index scale, Index start,
                  Index* offsets);

}  // namespace ranvier::loops
