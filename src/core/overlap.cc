#include "core/overlap.h"

#include <algorithm>
#include <cstdlib>

#include "core/layout.h"

namespace ranvier {
namespace {

Index block_elements(const TensorDesc& desc) {
  Index count = 1;
  for (const Block& block : desc.blocks()) count *= block.size;
  return count;
}

Index last_step(const TensorDesc& desc, int dim) {
  return (desc.size(dim) - 1) / desc.block_size(dim);
}

/// The bytes that a tensor can touch, modulo `period`: this many, from its first byte.
Index width_modulo(const TensorDesc& desc, Index period) {
  Index width = block_elements(desc) * size_of(desc.type());
  for (int dim = 0; dim < desc.rank(); ++dim) {
    const Index stride = std::abs(desc.stride(dim)) * size_of(desc.type());
    if (stride % period != 0) width += stride * last_step(desc, dim);
  }
  return width;
}

}  // namespace

bool may_overlap_itself(const TensorDesc& desc) {
  if (desc.element_count() == 0) return false;
  const Dims order = storage_order(desc);
  Index span = block_elements(desc);
  for (int i = order.size() - 1; i >= 0; --i) {
    const auto dim = static_cast<int>(order[i]);
    if (last_step(desc, dim) == 0) continue;
    if (std::abs(desc.stride(dim)) < span) return true;
    span += std::abs(desc.stride(dim)) * last_step(desc, dim);
  }
  return false;
}

bool interleave(const TensorDesc& a, const TensorDesc& b, Index distance) {
  const auto apart_modulo_a_stride_of = [&](const TensorDesc& desc) {
    return std::ranges::any_of(desc.strides(), [&](Index stride) {
      const Index period = std::abs(stride) * size_of(desc.type());
      if (period == 0) return false;
      const Index phase = (distance % period + period) % period;
      return width_modulo(a, period) <= phase && phase + width_modulo(b, period) <= period;
    });
  };
  return apart_modulo_a_stride_of(a) || apart_modulo_a_stride_of(b);
}

}  // namespace ranvier
