#pragma once

#include "loops/rounding.h"
#include "ops/requantizer.h"

namespace ranvier::ops {

/// The way from a tile's sums to the output. `rounding` or `requantizer` may store it, and
/// otherwise `finisher` does.
struct ProductEnding {
  ProductEnding(const Problem& problem, Isa isa, const loops::Finisher::Frame& frame,
                const kernels::Tile& tile)
      : finisher(problem, isa, frame) {
    if (tile.multiplies_bytes()) {
      requantizer = Requantizer(problem, isa, frame, tile.type);
    } else if (tile.generated == nullptr) {  // A generated tile must get the rehearsed calls.
      rounding = loops::Rounding(finisher, isa);
    }
    by_kernel = rounding.in_registers(tile) || requantizer.stores_output();
  }

  bool by_finisher() const { return !rounding && !requantizer.stores_output(); }
  /// Whether the sums need room of their own.
  bool buffered() const { return finisher.buffered() && !requantizer.stores_output(); }
  /// The layout that gives the offsets of a product's rows, for boxes up to `largest`.
  Layout rows_layout(const Dims& largest) const {
    return by_finisher() ? finisher.values_layout(largest) : finisher.output();
  }
  double cycles(double values) const { return by_kernel ? 0 : finisher.cycles(values); }

  /// Follows all the products of a box.
  void finish(const Call& call, const loops::Box& box, float* values, const Layout& layout) const {
    if (by_finisher()) finisher.finish(call, box, values, layout);
  }

  loops::Finisher finisher;
  loops::Rounding rounding;
  Requantizer requantizer;
  bool by_kernel = false;  ///< The tile's call fetches and stores the output.
};

}  // namespace ranvier::ops
