#pragma once

#include "ranvier/view.h"

namespace ranvier {

/// False only if no two indices of the tensor share an address.
bool may_overlap_itself(const TensorDesc& desc);

/// False only if the two share no byte. It sees through interleaving, such as two channel ranges
/// of one channels-last buffer.
bool may_overlap(const void* a_data, const TensorDesc& a, const void* b_data, const TensorDesc& b);

/// Whether each index has the same offset in both. Sizes of 1 have no stride to compare.
bool same_arrangement(const TensorDesc& a, const TensorDesc& b);

}  // namespace ranvier
