#pragma once

#include "loops/rounding.h"
#include "ops/conv/foresight.h"
#include "ops/conv/patch.h"
#include "ops/conv/winograd_tiles.h"
#include "ops/operator.h"
#include "runtime/scratch.h"

namespace ranvier::ops::conv {

inline constexpr Index max_box_tiles = 128;

/// A tile within its box.
struct TilePlace {
  Index image;
  Index slice;
  Index row;
  Index column;
  Index rows;
  Index columns;
  bool safe;
};

/// What is decided about a Winograd convolution before it runs: its boxes, its scratch and its
/// cost.
struct WinogradPlan {
  WinogradPlan(const Problem& problem, const runtime::Cpu& cpu, const Geometry& convolution,
               const kernels::Winograd& transforms, const kernels::Tile& tile);

  Index phases() const { return geometry.phases(0) * geometry.phases(1) * geometry.phases(2); }
  /// The size of one panel's transformed filters: for one phase, and for all.
  Index phase_floats() const { return checked_product(form.points(), filters_stride); }
  Index panel_floats() const { return checked_product(phases(), phase_floats()); }

  Geometry geometry;
  Isa isa;
  kernels::Winograd form;
  TilePlane plane;
  kernels::Tile product_tile;
  loops::Finisher finisher;
  loops::Rounding rounding;
  loops::Panels panels;  // Of the plain weights.
  Index panel_inputs;    // That one panel reads.
  Index depth;
  loops::Grid grid;  // Of tiles.
  Patch patch;
  Foresight foresight;
  Layout values_layout;
  /// All the filters are transformed before any task, or else `chunk_steps` at a time in each.
  bool transforms_ahead = false;
  Index chunk_steps = 0;
  // In floats: between tiles of the transformed inputs, and between points of each array.
  Index tile_stride = 0;
  Index inputs_stride = 0;
  Index filters_stride = 0;
  Index products_stride = 0;
  runtime::Slot<float> inputs_slot;
  runtime::Slot<float> filters_slot;
  runtime::Slot<float> products_slot;
  runtime::Slot<TilePlace> places_slot;
  runtime::Slot<float> zeros_slot;
  runtime::Slot<std::byte> stage_slot;
  runtime::Slot<float> buffer_slot;
  runtime::Slot<std::byte> direct_panel_slot;
  Needs needs;

 private:
  loops::Grid choose_grid(const runtime::Cpu& cpu) const;
  void lay_out_scratch();
  double estimate_cycles(const Problem& problem, const runtime::Cpu& cpu) const;
};

}  // namespace ranvier::ops::conv
