#pragma once

#include "kernels/lookahead.h"
#include "loops/strided.h"

namespace ranvier::loops {

/// Adds the contiguous runs of a box to `lookahead`.
inline void foresee(kernels::Lookahead& lookahead, const Dims& extent, const Source& box) {
  const Index bytes = size_of(box.layout->type);
  Destination same(const_cast<void*>(box.data), *box.layout);  // NOLINT(*-const-cast): not written.
  same.origin = box.origin;
  for_each_plane(extent, box, same, [&](const kernels::Plane& plane) {
    if (plane.source_column_stride != 1) return;
    lookahead.add(plane.source, plane.columns * bytes, plane.rows, plane.source_row_stride * bytes);
  });
}

}  // namespace ranvier::loops
