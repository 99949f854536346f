#pragma once

#include <string_view>

#include "kernels/indexed.h"
#include "loops/grid.h"
#include "ops/operator.h"

namespace ranvier::ops {

/// Checks that each element of an int64 tensor is at least `lowest` and below `end`.
class IndexCheck {
 public:
  /// It refers to `indices`.
  IndexCheck(const TensorDesc& indices, Index lowest, Index end, const runtime::Cpu& cpu);

  /// Whether all are, at the speed of memory.
  bool passes(const std::byte* data, const runtime::Team& team) const;
  /// Throws for the first that is not, if there is one.
  void enforce(std::string_view argument, const std::byte* data, const runtime::Team& team) const;

 private:
  const TensorDesc& indices_;
  Layout layout_;
  Index lowest_;
  Index end_;
  kernels::RangeKernel are_within_;
  loops::Grid distinct_;  ///< Leaves out the repeats of a broadcast.
};

}  // namespace ranvier::ops
