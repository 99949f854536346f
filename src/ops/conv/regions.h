#pragma once

#include "loops/product.h"
#include "loops/rounding.h"
#include "ops/conv/patch.h"

namespace ranvier::ops::conv {

/// Outputs whose windows all have the same taps inside the image. A region is one product over
/// just those taps, so padding is neither stored nor multiplied.
struct Region {
  loops::Range rows;  ///< Within the lists of offsets.
  std::array<loops::Range, 3> taps;
};

/// A box of outputs as the rows of products. Each array has room for one more than its pixels.
struct PixelRows {
  Region* regions;
  Index* input_offsets;   ///< In bytes from the patch's data, to a window's first tap in the image.
  Index* output_offsets;  ///< In elements from the box's first value.
};

/// How far apart the windows' taps are among those of the patch, and among those of the weights.
struct TapSpacing {
  std::array<Index, 3> inputs{1, 1, 1};
  std::array<Index, 3> weights{1, 1, 1};
};

/// Fills `rows`, largest region first, and ends the regions with one of no rows.
void list_regions(const loops::Windows& windows, const Patch& patch, Index corner_offset,
                  const loops::Box& box, const Dims& value_strides, const PixelRows& rows,
                  const TapSpacing& spacing = {});

/// Whether two boxes have the same regions, and so the same offsets from their corners.
bool have_same_regions(const loops::Windows& windows, const loops::Box& a, const loops::Box& b);

/// One panel's product for each region. `arguments` has the patch, the panel and the values;
/// with `rounding`, those are only room for its sums.
void multiply_regions(const kernels::Tile& tile, const Patch& patch, const loops::Panels& panels,
                      Index tap_steps, const PixelRows& rows, kernels::TileArguments& arguments,
                      const loops::Rounding& rounding = {}, const TapSpacing& spacing = {});

/// The expected cycles of `multiply_regions` on an average box, whose extent is about `largest`.
double regions_cycles(const kernels::Tile& tile, const loops::Windows& windows, const Dims& largest,
                      Index columns, Index tap_steps);

}  // namespace ranvier::ops::conv
