#pragma once

#include <utility>

#include "core/function_ref.h"
#include "kernels/moments.h"
#include "loops/grid.h"
#include "ops/norm/frame.h"

namespace ranvier::ops::norm {

/// A part of one of a frame's matrices.
struct Tile {
  Index matrix;
  loops::Range rows;
  loops::Range columns;
};

/// Room for a tile in scratch memory.
struct Staging {
  float* data;
  Index stride;
};

/// Shows tensors as a frame's matrices: where they lie, or a tile at a time in a buffer.
class Matrices {
 public:
  struct Tensor {
    Layout layout;
    DataType seen = DataType::float32;  ///< The type that kernels work on.
    bool in_matrices = true;            ///< It needs no buffer.
    Index matrix_stride = 0;
    Index row_stride = 0;

    bool present() const { return layout.type != DataType::none; }
    Index offset(const Tile& tile) const {
      return tile.matrix * matrix_stride + tile.rows.first * row_stride + tile.columns.first;
    }
  };

  Matrices(const Frame& frame, int rank, Isa isa) : frame_(frame), rank_(rank), isa_(isa) {}

  const Frame& frame() const { return frame_; }
  /// `desc` may be left out, or broadcast.
  Tensor tensor(const TensorDesc& desc, DataType seen = DataType::float32) const;

  /// A tile in float32, where it lies or in `room`.
  kernels::Matrix read(const void* data, const Tensor& tensor, const Tile& tile,
                       Staging room) const;
  /// Copies a tile to or from a buffer whose rows are `stride` apart.
  void gather(const void* data, const Tensor& tensor, const Tile& tile, void* room,
              Index stride) const;
  void scatter(void* data, const Tensor& tensor, const Tile& tile, const void* room,
               Index stride) const;

  /// Covers a tile with boxes of the tensors' own dimensions. Each comes with its place in such a
  /// buffer.
  void for_each_box(
      const Tile& tile, Index stride, DataType type,
      FunctionRef<void(const loops::Box& box, Index offset, const Layout& layout)> visit) const;

 private:
  Frame frame_;
  int rank_;
  Isa isa_;
};

}  // namespace ranvier::ops::norm
