#include "graph/layouts.h"

#include <algorithm>

#include "core/layout.h"
#include "graph/match.h"
#include "ops/movement/rearrangement.h"

namespace ranvier::graph {
namespace {

Index elements_after(const Dims& shape, int dim) {
  return product(Dims(shape.begin() + dim + 1, shape.end()));
}

/// The dimension that has this stride if the shape is row-major, or else `absent`.
int dim_with_stride(const Dims& shape, Index stride) {
  for (int dim = 0; dim < shape.size(); ++dim) {
    if (shape[dim] > 1 && elements_after(shape, dim) == stride) return dim;
  }
  return absent;
}

int innermost_of(const Model& model, const Node& node, std::span<const int> found) {
  if (node.kind == Kind::call && float_operator(node.op) <= Operator::linear)
    return is_batched_conv(model, node) ? 1 : absent;
  if (node.kind == Kind::reshape || node.kind == Kind::permute) {
    const Dims& source = model[node.inputs[0]].shape;
    const int own = found[static_cast<std::size_t>(node.inputs[0])];
    if (node.kind == Kind::reshape)
      return own == absent ? absent : dim_with_stride(node.shape, elements_after(source, own));
    const Index* const moved =
        std::ranges::find(node.numbers, own == absent ? dim_with_stride(source, 1) : own);
    return moved == node.numbers.end() ? absent : static_cast<int>(moved - node.numbers.begin());
  }
  for (const Id input : node.inputs) {
    if (input == absent || model[input].rank() != node.rank()) continue;
    if (const int own = found[static_cast<std::size_t>(input)]; own != absent) return own;
  }
  return absent;
}

}  // namespace

bool is_batched_conv(const Model& model, const Node& node) {
  return node.kind == Kind::call && float_operator(node.op) <= Operator::conv_transpose3d &&
         node.rank() == model[node.inputs[1]].rank();
}

std::vector<int> foresee_innermost(const Model& model, std::span<const Id> order,
                                   List<ConstView> inputs) {
  std::vector<int> found(static_cast<std::size_t>(model.size()), absent);
  for (const Id id : order) {
    const Node& node = model[id];
    if (node.fixed) continue;
    const bool given_last =
        node.kind == Kind::input &&
        ops::is_channels_last(inputs[static_cast<std::size_t>(node.numbers[0])].desc);
    const int dim = given_last ? 1 : innermost_of(model, node, found);
    if (dim != absent && elements_after(node.shape, dim) > 1)
      found[static_cast<std::size_t>(id)] = dim;
  }
  return found;
}

TensorDesc with_innermost(const Node& node, int innermost) {
  if (innermost == absent) return {node.type, node.shape};
  return {node.type, node.shape, Layout::dense(node.type, node.shape, innermost).strides};
}

bool has_innermost(const TensorDesc& desc, int innermost) {
  const int dim = innermost == absent ? dim_with_stride(desc.shape(), 1) : innermost;
  return dim == absent || desc.stride(dim) == 1;
}

}  // namespace ranvier::graph
