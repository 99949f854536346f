#pragma once

#include "kernels/tile.h"
#include "ops/operator.h"

namespace ranvier::ops::matmul {

/// The first operand is broadcast against panels of the second.
Planner plan_tiled;
/// The other way round, which needs no packing of (out, in) weights.
Planner plan_tiled_swapped;
/// Dot products, with nothing packed: for a vector, or a few rows, times a row-major matrix.
Planner plan_dots;
/// A vector times a row-major (in, out) matrix, which is read in the order that it is stored.
Planner plan_scaled_rows;
/// Those two for bytes. Both also take more rows.
Planner plan_byte_dots;
Planner plan_scaled_byte_rows;
/// Register tiles on the operands as they lie, with nothing to set up.
Planner plan_small;

/// `plan_tiled`, on a back end's tile.
Offer offer_tiled_on(const kernels::Tile& tile, const Problem& problem, const runtime::Cpu& cpu);

// For other operators, whose problem is the product that `geometry` describes.
struct Geometry;
Offer offer_tiled(const Problem& problem, const runtime::Cpu& cpu, const Geometry& geometry);
Offer offer_dots(const Problem& problem, const runtime::Cpu& cpu, const Geometry& geometry);

}  // namespace ranvier::ops::matmul
