#pragma once

#include "backends/cuda/kernels/fold.h"
#include "backends/cuda/pipeline.h"

namespace ranvier::backends::cuda {

/// A launch of the fold kernels. The other operands have the input's rank, and size 1 in the
/// dimensions that are folded.
struct Fold {
  /// Temporaries of float32: see `FoldKind`. A kind leaves unwritten those that it does not use.
  struct Planes {
    Operand centre;
    Operand scale;
    Operand shift;
  };

  FoldKind kind{};
  Operand input{};
  Dims folded{};  ///< For each dimension, 1 if it is folded and else 0.
  double parameter = 0;
  Index group = 1;  ///< This many neighbours along dimension 1 share one variance.
  Operand values{};
  Operand indices{};
  Operand weight{};
  Operand bias{};

  /// The input's shape, with 1 where it is folded.
  Dims kept_shape() const;
  /// Adds it to the pipeline. The planes are left out for a reduction.
  Planes add_to(Pipeline& pipeline) const;
};

/// 1 for the dimensions from `first` up to `end`, and 0 for the others.
Dims dims_between(int rank, int first, int end);

}  // namespace ranvier::backends::cuda
