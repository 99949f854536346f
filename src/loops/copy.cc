#include "loops/copy.h"

#include <algorithm>

#include "kernels/copy.h"

namespace ranvier::loops {

void copy(Isa isa, const Dims& extent, const Source& source, const Destination& destination) {
  const kernels::CopyKernel kernel =
      kernels::copy_kernel(isa, source.layout->type, destination.layout->type);
  for_each_stack(extent, source, destination, kernel);
}

void zero_block_padding(Isa isa, const View& tensor) {
  static constexpr Index zero = 0;
  const int rank = tensor.desc.rank();
  const Layout zeros(tensor.desc.type(), Dims::filled(rank, 0));
  const Layout layout(tensor.desc);
  const Dims padded = tensor.desc.padded_shape();
  for (int dim = 0; dim < rank; ++dim) {
    Dims origin = Dims::filled(rank, 0);
    Dims extent = padded;
    origin[dim] = tensor.desc.size(dim);
    extent[dim] -= origin[dim];
    copy(isa, extent, {&zero, zeros}, {tensor.data, layout, origin});
  }
}

double copy_cycles(Isa isa, double elements, const Layout& source, int innermost) {
  const double vectors = elements / kernels::copy_lanes(isa);
  constexpr double set_up = 150;
  if (source.offset(innermost, 1) == 1) return set_up + 2 * vectors;
  const bool transposes =
      source.blocked() || std::ranges::find(source.strides, 1) != source.strides.end();
  return set_up + (transposes ? 5 * vectors : 1.5 * elements);
}

}  // namespace ranvier::loops
