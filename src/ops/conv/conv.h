#pragma once

#include "kernels/tile.h"
#include "ops/conv/geometry.h"
#include "ops/operator.h"
#include "ops/precision.h"

namespace ranvier::ops::conv {

/// Pixels are broadcast against panels of one group's filters.
Planner plan_direct;
/// The same in float32 for a type with a tile of its own, whose pairs can cost more than they save:
/// with an odd number of inputs, or with weights that must be packed for a small image.
Planner plan_direct_widened;
/// `plan_direct` on a copy with its padding, where a large kernel would leave many tiny regions.
Planner plan_direct_padded;
/// Each lane is a channel with inputs of its own: for depthwise convolution and narrow groups.
Planner plan_lanewise;
/// Four lanes to each filter: for few filters and for groups of 4 to 16.
Planner plan_quad;
/// For bytes: depthwise or narrow groups, on inputs that are spread so that each lane has its own.
Planner plan_spread;
/// A 1x1 kernel as a matmul that packs no weights: tiled, or as dot products.
Planner plan_pointwise;
Planner plan_pointwise_dots;
/// Winograd, by the outputs along a tile's side. Smaller tiles have less to read of the weights.
Planner plan_winograd_2;
Planner plan_winograd_4;
Planner plan_winograd_6;

/// An algorithm for a depthwise geometry, which may be a transposed one of stride 1.
using DepthwisePlanner = Offer(const Problem& problem, const runtime::Cpu& cpu,
                               const Geometry& geometry);
/// Slides along each row.
DepthwisePlanner offer_depthwise;
/// Sweeps several rows at once with a small square kernel.
DepthwisePlanner offer_depthwise_square;
inline constexpr std::string_view not_depthwise = "it needs groups of one input and one output";

/// Winograd for any geometry, a transposed one included.
Offer offer_winograd(const Problem& problem, const runtime::Cpu& cpu, const Geometry& geometry,
                     int outputs);

/// The tile of the direct candidate.
inline kernels::Tile direct_tile(const Problem& problem, Isa isa) {
  return fastest_tile(problem, isa, problem.inputs[0].type());
}
inline bool has_own_tile(const Problem& problem, Isa isa) {
  return direct_tile(problem, isa).type != DataType::float32;
}
inline constexpr std::string_view direct_is_float32 =
    "the direct candidate multiplies in float32 already";

/// Checks these options and the precision, and the weights' rank and kernel.
void check_kernel(const Problem& problem, const PerAxis& stride, const PerAxis& dilation,
                  const Padding& padding);
/// Checks the weights' type, and all that has a value for each filter.
void check_filters(const Problem& problem, Index filters);

/// The tile that weights with this many inputs to a group are kept for. Float32 weights are rounded
/// only if the tile can then read them in place.
kernels::Tile weights_tile(const Problem& problem, Isa isa, Index group_inputs);

/// The lanewise tile for operands of `type`, if the groups are narrow enough for one.
std::optional<kernels::Tile> fastest_lanewise_tile(const Problem& problem, Isa isa, DataType type,
                                                   Index groups, Index inputs, Index outputs);
inline std::optional<kernels::Tile> fastest_lanewise_tile(const Problem& problem, Isa isa,
                                                          const Geometry& g) {
  return fastest_lanewise_tile(problem, isa, g.input.type, g.groups, g.group_inputs(),
                               g.group_outputs());
}

/// The blocks in which `tile` reads weights: `width` filters, each with the inputs of one step.
/// `filters_dim` is 0 or 1, and the inputs are along the other.
Blocks panel_blocks(const kernels::Tile& tile, const TensorDesc& weights, int filters_dim,
                    Index width);

/// `plan_direct`, on a back end's tile.
Offer offer_direct_on(const kernels::Tile& tile, const Problem& problem, const runtime::Cpu& cpu);

}  // namespace ranvier::ops::conv
