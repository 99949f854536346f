#pragma once

#include <array>
#include <cstdint>

#include "kernels/plane.h"
#include "ranvier/isa.h"

namespace ranvier::kernels {

using ByteTable = std::array<std::uint8_t, 256>;

/// destination = table[source], on any strides. The two may be the same elements.
using ByteTableKernel = void (*)(const Plane& plane, const ByteTable& table);

ByteTableKernel byte_table_kernel(Isa isa);

}  // namespace ranvier::kernels
