#pragma once

// The loop nest of reductions and scans.

#include "core/function_ref.h"
#include "kernels/reduce.h"
#include "loops/grid.h"
#include "ranvier/isa.h"
#include "runtime/scratch.h"

namespace ranvier::ops {

/// The most states that a task works on. They stay in L1.
inline constexpr Index max_states = 2048;
/// About how many elements a task reads, and how many are staged at once.
inline constexpr Index task_elements = Index{1} << 16;
inline constexpr Index staged_elements = 4096;

/// A tensor's dimensions in the order that they are stored, each either kept or combined.
struct Split {
  /// `combines` has a nonzero for each of the input's dimensions that is combined.
  Split(const TensorDesc& input, const Dims& combines);

  /// Boxes of the kept dimensions, each with at most `max_states` and in runs worth streaming.
  loops::Grid kept_grid(const Layout& input) const;
  /// Dense strides over a box of the kept dimensions, and 0 along the others.
  Dims state_strides(const Dims& extent) const;

  Dims dims;  ///< For `Layout::select`. None has size 1, unless it is the only one.
  Dims shape;
  Dims kept;      ///< The shape with 1 for each combined dimension.
  Dims combined;  ///< The shape with 1 for each kept dimension.
};

Layout row_major(DataType type, const Dims& shape);

/// Whether the leaves can work on such a tensor where it lies, as elements of `type`.
bool is_direct(const Layout& layout, const Dims& shape, DataType type);

/// Where a slab starts.
struct SlabOffsets {
  Index input = 0;
  Index state = 0;
  Index position = 0;
};

/// Covers `extent` with as few slabs as the three sets of strides allow. Elements that share a
/// state along one dimension come in their order.
void for_each_slab(const Dims& extent, const Dims& input, const Dims& states, const Dims& positions,
                   FunctionRef<void(const kernels::Slab&, const SlabOffsets&)> visit);

/// Calls `visit(piece)` for the pieces of `box` in which `source` is best copied to a buffer of
/// `staged_elements`. Each dimension's pieces come in their order.
void for_each_piece(const loops::Box& box, const Layout& source,
                    FunctionRef<void(const loops::Box&)> visit);

}  // namespace ranvier::ops
