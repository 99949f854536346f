#include "ops/map/space.h"

#include <algorithm>

namespace ranvier::ops::map {
namespace {

/// Rows that are shorter than this are joined, until they have `joined_row` elements.
constexpr Index short_row = 16;
constexpr Index joined_row = 128;
/// So few rows do not repay the staging that joining them takes.
constexpr Index few_rows = 32;

Dims innermost_last(const TensorDesc& output) {
  Dims order = storage_order(output);
  if (output.blocked()) {
    Index* const inner = std::ranges::find(order, output.blocks().back().dim);
    std::rotate(inner, inner + 1, order.end());
  }
  return order;
}

}  // namespace

Space::Space(const TensorDesc& output, std::span<const TensorDesc> inputs) {
  layouts.reserve(inputs.size() + 1);
  for (const TensorDesc& input : inputs) layouts.push_back(Layout::broadcast(input, output.rank()));
  layouts.emplace_back(output);

  // A merged dimension goes by its innermost part.
  Dims dims;
  for (const Index each : innermost_last(output)) {
    const auto dim = static_cast<int>(each);
    const Index size = output.size(dim);
    if (size == 1) continue;
    const auto continues = [&](const Layout& layout) {
      const auto outer = static_cast<int>(dims.back());
      return !layout.blocked(outer) && !layout.blocked(dim) &&
             layout.strides[outer] == layout.strides[dim] * size;
    };
    if (!dims.empty() && std::ranges::all_of(layouts, continues)) {
      dims.back() = dim;
      shape.back() *= size;
    } else {
      dims.push_back(dim);
      shape.push_back(size);
    }
  }
  while (dims.size() < 2) {
    dims.push_back(-1);
    shape.push_back(1);
    std::ranges::rotate(dims, dims.end() - 1);
    std::ranges::rotate(shape, shape.end() - 1);
  }
  for (Layout& layout : layouts) layout = layout.select(dims);

  row_dim = shape.size() - 2;
  Index length = shape.back();
  if (length >= short_row || product(shape) / length <= few_rows) return;
  for (; row_dim >= 0 && length < joined_row; --row_dim) length *= shape[row_dim];
}

bool Space::is_uniform(const Layout& layout) const {
  for (int dim = row_dim + 1; dim < shape.size(); ++dim) {
    if (layout.varies(dim)) return false;
  }
  return true;
}

bool Space::is_contiguous(const Layout& layout) const {
  Index stride = 1;
  for (int dim = shape.size() - 1; dim > row_dim; stride *= shape[dim--]) {
    if (shape[dim] > 1 && layout.strides[dim] != stride) return false;
  }
  return !layout.blocked();
}

}  // namespace ranvier::ops::map
