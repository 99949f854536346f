#pragma once

#include <vector>

#include "kernels/dot.h"
#include "kernels/gate_row.h"
#include "loops/panels.h"
#include "runtime/cpu.h"

namespace ranvier::ops::recurrent {

/// The units in a block: one panel's worth.
Index block_width(Isa isa, Index units);

/// The layout of (gates, units, depth) that `Matrix` reads fastest.
TensorDesc preferred_matrix(Isa isa, const Dims& shape);

/// One matrix of a cell, which is multiplied a block of units at a time, for all of its gates.
class Matrix {
 public:
  /// How it is going to be used.
  struct Use {
    Index rows;      ///< The most in one product.
    Index products;  ///< That each block is in.
    Index a_stride;  ///< From row to row, in floats.
    Index c_stride;
    bool resident;  ///< It stays in a core's own cache from one product to the next.
    bool dots;      ///< Dot products with its rows as they lie, and not the tile.
  };

  struct Operands {
    loops::Panels::Memory weights;
    const float* a;
    Index rows;
    float* c;  ///< The gates of a row lie `width()` apart.
  };

  /// Whether its rows are float32 and contiguous.
  static bool suits_dots(const TensorDesc& desc);

  /// `shape` is (gates, units, depth).
  Matrix(const TensorDesc& desc, const Dims& shape, const Use& use, const runtime::Cpu& cpu);

  Index width() const { return width_; }
  Index blocks() const { return blocks_; }
  loops::Range units(Index block) const {
    return {block * width_, std::min(width_, units_ - block * width_)};
  }
  Index bytes() const { return gates_ * units_ * depth_ * kernels::step_bytes; }
  bool resident() const { return resident_; }

  Index packed_bytes() const { return arrays_ * panels_.packed_bytes(); }
  Index buffer_bytes() const { return panels_.buffer_bytes(); }
  Index heap_bytes() const { return 2 * std::ssize(a_rows_) * Index{sizeof(Index)}; }
  /// Expected of one product with all the blocks, and of `pack`.
  double product_cycles() const { return product_cycles_; }
  double pack_cycles() const { return pack_cycles_; }

  void pack(const std::byte* source, std::byte* packed, const runtime::Team& team) const;

  /// Multiplies by one block. Its gates are taken in the order, 1 or -1, in which the caller takes
  /// the blocks, so that a walk in the other order starts with what is still in cache.
  void multiply(const Operands& operands, Index block, int order) const;

 private:
  /// A panel's index in `panels_`, and the memory of its array.
  struct Panel {
    Index index;
    loops::Panels::Memory memory;
  };

  Panel find(const loops::Panels::Memory& memory, Index gate, Index block) const;
  void multiply_by_dots(const Operands& operands, Index gate, Index block) const;
  bool multiply_as_row(const Operands& operands, Index block) const;
  void fetch_during(const Panel& next, kernels::TileArguments& arguments,
                    kernels::Lookahead& lookahead) const;
  void estimate_cycles(const Use& use);

  Index gates_;
  Index units_;
  Index depth_;
  Index width_;
  Index blocks_;
  Index arrays_;  // One for each gate if they have a dimension of their own, or else one.
  Layout layout_;
  bool resident_;
  bool dots_;
  kernels::Tile tile_;
  kernels::Dot dot_;
  kernels::GateRowKernel gate_row_ = nullptr;  // If there is one row.
  loops::Panels panels_;                       // Of one array.
  std::vector<Index> a_rows_;
  std::vector<Index> c_rows_;
  double product_cycles_ = 0;
  double pack_cycles_ = 0;
};

}  // namespace ranvier::ops::recurrent
