#pragma once

#include <optional>

#include "kernels/norm_rows.h"
#include "loops/finisher.h"
#include "ops/norm/matrices.h"

namespace ranvier::ops::norm {

/// Brings a norm's kernels their tiles of input + skip, and takes their results through the fused
/// steps into the output. A tensor that is not a stack of float32 matrices goes through a buffer.
class Tiles {
 public:
  Tiles(const Problem& problem, const Norm& norm, Isa isa);

  const Frame& frame() const { return matrices_.frame(); }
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

  /// Whether the kernels read and write bfloat16 columns where they lie, through the next two.
  bool is_narrow() const { return input_.seen == DataType::bfloat16; }
  kernels::MatrixOf<BFloat16> narrow_values(const Call& call, const Tile& tile) const;
  template <class T>
  kernels::NormTargetOf<T> direct_target(const Call& call, const Tile& tile) const {
    const Index offset = output_.offset(tile);
    return {call.output<T>() + offset, output_.row_stride, steps_.finish, steps_.silu,
            addend_input_ == Norm::none ? nullptr : call.input<T>(addend_input_) + offset};
  }

 private:
  using Tensor = Matrices::Tensor;

  bool fuse_steps(const Problem& problem);

  Isa isa_;
  int rank_;
  Matrices matrices_;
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
