#pragma once

#include <optional>

#include "core/function_ref.h"
#include "kernels/norm_rows.h"
#include "loops/finisher.h"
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

/// Brings a norm's kernels their tiles of input + skip, and takes their results through the fused
/// steps into the output. A tensor that is not a stack of float32 matrices goes through a buffer.
class Tiles {
 public:
  Tiles(const Problem& problem, const Norm& norm, Isa isa);

  const Frame& frame() const { return frame_; }
  const kernels::NormalizeKernels& kernels() const { return kernels_; }
  /// Whether some tensor is not a stack of float32 matrices.
  bool reorders() const;
  /// Whether a tile ever needs a buffer.
  bool stages() const;
  bool has_steps() const { return finisher_ || steps_.has_steps() || addend_input_ != Norm::none; }
  double cycles(double elements) const;
  Index heap_bytes() const { return finisher_ ? finisher_->heap_bytes() : 0; }

  /// The tile's values, where they lie or in `room`. The `last` reading also stores the sum.
  kernels::Matrix read(const Call& call, const Tile& tile, Staging room, float* spare,
                       bool last) const;

  /// Where the tile lies in each tensor, if none `reorders`. Without a sum, `room` stands for it.
  kernels::RowNorm in_place(const Call& call, const Tile& tile, Staging room) const;

  /// Where a kernel puts the tile's results. Then `store` must follow.
  kernels::NormTarget target(const Call& call, const Tile& tile, float* buffer) const;
  void store(const Call& call, const Tile& tile, float* buffer) const;

 private:
  struct Tensor {
    Tensor() = default;
    Tensor(const TensorDesc& desc, int rank, const Frame& frame);

    Index offset(const Tile& tile) const {
      return tile.matrix * matrix_stride + tile.rows.first * row_stride + tile.columns.first;
    }

    Layout layout;
    bool in_matrices = true;
    Index matrix_stride = 0;
    Index row_stride = 0;
  };

  bool fuse_steps(const Problem& problem);
  kernels::Matrix fetch(const void* data, const Tensor& tensor, const Tile& tile,
                        Staging room) const;
  /// Covers a tile with boxes of the tensors' own dimensions. Each comes with its place in a buffer
  /// whose rows are `stride` apart.
  void for_each_box(
      const Tile& tile, Index stride,
      FunctionRef<void(const loops::Box& box, Index offset, const Layout& layout)> visit) const;

  Isa isa_;
  int rank_;
  Frame frame_;
  kernels::NormalizeKernels kernels_;
  int skip_input_;
  int sum_output_;
  int addend_input_ = Norm::none;
  Tensor input_;
  Tensor skip_;
  Tensor sum_;
  Tensor output_;
  kernels::NormTarget steps_{};
  std::optional<loops::Finisher> finisher_;  // Unless the kernels do every step themselves.
};

}  // namespace ranvier::ops::norm
