#include "loops/clear.h"

#include <cstring>

#include "kernels/copy.h"

namespace ranvier::loops {

void clear(Isa isa, const Dims& extent, const Destination& destination) {
  static constexpr Index zero = 0;
  const DataType type = destination.layout->type;
  const Index bytes = size_of(type);
  const Layout zeros(type, Dims::filled(extent.size(), 0));
  const kernels::CopyKernel repeat = kernels::copy_kernel(isa, type, type);
  for_each_plane(extent, {&zero, zeros}, destination, [&](const kernels::Plane& plane) {
    // The C library knows how to fill a long run without reading it first.
    constexpr Index long_run = 2048;
    if (plane.destination_column_stride != 1 || plane.columns * bytes < long_run) {
      repeat({plane});
      return;
    }
    for (Index row = 0; row < plane.rows; ++row) {
      std::memset(
          static_cast<std::byte*>(plane.destination) + row * plane.destination_row_stride * bytes,
          0, static_cast<std::size_t>(plane.columns * bytes));
    }
  });
}

}  // namespace ranvier::loops
