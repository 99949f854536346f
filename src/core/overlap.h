#pragma once

#include <cstdint>

#include "core/integer.h"
#include "ranvier/tensor_desc.h"

namespace ranvier {

/// False only if no two indices of the tensor share an address.
bool may_overlap_itself(const TensorDesc& desc);

/// Whether two tensors whose spans meet are apart all the same, such as two channel ranges of one
/// channels-last buffer. `distance` is from the first byte of `a` to that of `b`.
bool interleave(const TensorDesc& a, const TensorDesc& b, Index distance);

/// False only if the two share no byte.
inline bool may_overlap(const void* a_data, const TensorDesc& a, const void* b_data,
                        const TensorDesc& b) {
  const auto first_address = [](const void* data, const TensorDesc& desc) {
    return static_cast<Index>(reinterpret_cast<std::uintptr_t>(data)) + desc.first_byte();
  };
  const Index distance = first_address(b_data, b) - first_address(a_data, a);
  if (distance >= a.byte_count() || -distance >= b.byte_count()) return false;
  return a.byte_count() > 0 && b.byte_count() > 0 && !interleave(a, b, distance);
}

/// Whether each index has the same offset in both. Sizes of 1 have no stride to compare.
inline bool same_arrangement(const TensorDesc& a, const TensorDesc& b) {
  if (a.type() != b.type() || a.rank() != b.rank() || a.blocks() != b.blocks()) return false;
  for (int dim = 0; dim < a.rank(); ++dim) {
    const Index size = a.shape()[dim];
    if (size != b.shape()[dim]) return false;
    if (a.strides()[dim] != b.strides()[dim] && size > 1 && a.element_count() > 0) return false;
  }
  return true;
}

}  // namespace ranvier
