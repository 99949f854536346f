#pragma once

#include <optional>

#include "ops/norm/tiles.h"

namespace ranvier::ops::norm {

/// Cuts the row-major order of a shape into ranges, each of which is a box of that shape.
class Cut {
 public:
  Cut() = default;
  /// No range has more than `most` elements.
  Cut(const Dims& shape, Index most);

  Index count() const { return count_; }
  Index longest() const { return step_; }
  loops::Range operator[](Index index) const {
    const Index within = index % per_run_ * step_;
    return {index / per_run_ * run_ + within, std::min(step_, run_ - within)};
  }

 private:
  Index run_ = 1;  // No range crosses a multiple of this.
  Index step_ = 1;
  Index per_run_ = 1;
  Index count_ = 1;
};

/// Shows a layer norm's tensors as float32 matrices with a row for each line, whatever their
/// layouts. Those that do not lie so go through a buffer, a tile at a time.
class RowMatrices {
 public:
  struct Tensor {
    Layout layout;
    std::optional<Index> row_stride;  ///< If it lies as such a matrix.
    bool transposed = false;          ///< Whether its rows are not contiguous.

    bool present() const { return layout.type != DataType::none; }
    bool staged() const { return present() && !row_stride; }
  };

  RowMatrices(const TensorDesc& input, const Norm& norm, Isa isa);

  const Axis& rows() const { return rows_; }
  const Axis& columns() const { return columns_; }
  /// `desc` may be left out, or broadcast.
  Tensor tensor(const TensorDesc& desc) const;

  /// Where the tile lies. The data is null if the tensor is staged or left out.
  static kernels::Matrix in_place(const void* data, const Tensor& tensor, const Tile& tile);

  // For a staged tensor, a tile's ranges come from a `Cut` of each axis's sizes.

  /// The tile's values, where they lie or in `room`.
  kernels::Matrix read(const void* data, const Tensor& tensor, const Tile& tile, float* room) const;
  /// Where a kernel puts the tile's results. Then `store` must follow.
  static Staging target(void* data, const Tensor& tensor, const Tile& tile, float* room);
  void store(void* data, const Tensor& tensor, const Tile& tile, const float* room) const;

 private:
  loops::Box box_of(const Tile& tile) const;
  Layout room_layout(const Tile& tile) const;

  Isa isa_;
  int rank_;
  Axis rows_;
  Axis columns_;
};

}  // namespace ranvier::ops::norm
