#include "graph/views.h"

#include "core/layout.h"

namespace ranvier::graph {
namespace {

/// Walks both shapes from the inside. A run is some dimensions of the source that continue each
/// other in memory, and the new dimensions must cut each run evenly.
std::optional<Dims> reshaped_strides(const TensorDesc& source, const Dims& shape) {
  Dims strides = shape;
  int next = source.rank() - 1;
  Index left = 1;  // Of the current run.
  Index stride = 1;
  for (int dim = shape.size() - 1; dim >= 0; --dim) {
    while (left % shape[dim] != 0) {
      const Index size = source.size(next);
      const Index own = source.stride(next--);
      if (size == 1) continue;
      if (left > 1 && own != left * stride) return {};
      if (left == 1) stride = own;
      left *= size;
    }
    strides[dim] = stride;
    stride *= shape[dim];
    left /= shape[dim];
  }
  return strides;
}

}  // namespace

Region slice_of(const Region& source, int dim, Index start, Index count, Index step) {
  const TensorDesc& desc = source.desc;
  Dims shape = desc.shape();
  Dims strides = desc.strides();
  shape[dim] = count;
  strides[dim] *= step;
  return {{desc.type(), shape, strides},
          source.offset + start * desc.stride(dim) * size_of(desc.type())};
}

std::optional<Region> view_of(const Region& source, const Node& node) {
  const TensorDesc& desc = source.desc;
  if (product(node.shape) == 0) return Region{{node.type, node.shape}, source.offset};
  if (desc.blocked()) return {};
  const auto with = [&](const Dims& strides) {
    return Region{{node.type, node.shape, strides}, source.offset};
  };
  if (node.kind == Kind::permute) return with(select(desc.strides(), node.numbers));
  if (node.kind == Kind::expand) return with(Layout::broadcast(desc, node.rank()).strides);
  if (node.kind == Kind::slice) {
    const auto dim = static_cast<int>(node.numbers[0]);
    return slice_of(source, dim, node.numbers[1], node.shape[dim], node.numbers[2]);
  }
  const auto strides = reshaped_strides(desc, node.shape);
  return strides ? std::optional(with(*strides)) : std::nullopt;
}

std::optional<Region> source_of(const Region& view, const Node& node, const Dims& shape) {
  if (node.kind != Kind::reshape && node.kind != Kind::permute) return {};
  Node back{.kind = node.kind, .type = view.desc.type(), .shape = shape, .numbers = node.numbers};
  for (int dim = 0; dim < node.numbers.size(); ++dim)
    back.numbers[static_cast<int>(node.numbers[dim])] = dim;
  return view_of(view, back);
}

}  // namespace ranvier::graph
