#include "core/layout.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

namespace ranvier {

Layout::Layout(const TensorDesc& desc) : type(desc.type()), strides(desc.strides()) {
  Index stride = 1;
  for (int i = desc.blocks().size() - 1; i >= 0; --i) {
    const Block& block = desc.blocks()[i];
    digits.push_back({block.dim, block.size, stride});
    stride *= block.size;
  }
}

Layout Layout::dense(DataType type, const Dims& shape, int innermost) {
  Layout layout(type, shape);
  layout.strides[innermost] = 1;
  Index stride = shape[innermost];
  for (int dim = shape.size() - 1; dim >= 0; --dim) {
    if (dim == innermost) continue;
    layout.strides[dim] = stride;
    stride *= shape[dim];
  }
  return layout;
}

Layout Layout::broadcast(const TensorDesc& desc, int rank) {
  Dims dims;
  for (int dim = desc.rank() - rank; dim < desc.rank(); ++dim) {
    dims.push_back(dim >= 0 && desc.size(dim) != 1 ? dim : -1);
  }
  return Layout(desc).select(dims);
}

Layout Layout::select(const Dims& dims) const {
  Layout result;
  result.type = type;
  for (const Index dim : dims)
    result.strides.push_back(dim < 0 ? 0 : strides[static_cast<int>(dim)]);
  for (const Digit& digit : digits) {
    const Index* place = std::ranges::find(dims, digit.dim);
    if (place == dims.end()) continue;
    result.digits.push_back({static_cast<int>(place - dims.begin()), digit.base, digit.stride});
  }
  return result;
}

bool Layout::blocked(int dim) const {
  return std::ranges::any_of(digits, [dim](const Digit& digit) { return digit.dim == dim; });
}

Dims select(const Dims& shape, const Dims& dims) {
  Dims result;
  for (const Index dim : dims) result.push_back(dim < 0 ? 1 : shape[static_cast<int>(dim)]);
  return result;
}

Dims all_dims(int rank) {
  Dims dims;
  for (int dim = 0; dim < rank; ++dim) dims.push_back(dim);
  return dims;
}

Dims storage_order(const TensorDesc& desc) {
  Dims order = all_dims(desc.rank());
  std::ranges::sort(order, {}, [&](Index dim) {
    return std::pair(-std::abs(desc.stride(static_cast<int>(dim))), dim);
  });
  return order;
}

}  // namespace ranvier
