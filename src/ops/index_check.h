#pragma once

#include <string_view>

#include "kernels/indexed.h"
#include "loops/grid.h"
#include "ops/operator.h"

namespace ranvier::ops {

/// Throws for the first element of an int64 tensor that is not at least `lowest` and below `end`.
void check_each_index(std::string_view argument, const TensorDesc& indices, const std::byte* data,
                      Index lowest, Index end);

/// The same at the speed of memory.
class IndexCheck {
 public:
  /// It refers to `indices`.
  IndexCheck(const TensorDesc& indices, Index lowest, Index end, const runtime::Cpu& cpu);

  void enforce(std::string_view argument, const std::byte* data, const runtime::Team& team) const;

 private:
  bool passes(const std::byte* data, const runtime::Team& team) const;

  const TensorDesc& indices_;
  Layout layout_;
  Index lowest_;
  Index end_;
  kernels::RangeKernel are_within_;
  loops::Grid distinct_;  ///< Leaves out the repeats of a broadcast.
};

}  // namespace ranvier::ops
