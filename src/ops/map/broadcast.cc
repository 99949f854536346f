#include "ops/map/broadcast.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "core/layout.h"
#include "core/message.h"

namespace ranvier::ops::map {
namespace {

Dims common_shape(std::span<const TensorDesc> inputs, FunctionRef<std::string(int)> name) {
  const int rank = std::ranges::max(inputs, {}, &TensorDesc::rank).rank();
  Dims shape = Dims::filled(rank, 1);
  Dims set_by = Dims::filled(rank, 0);
  for (int i = 0; i < std::ssize(inputs); ++i) {
    for (int dim = rank - inputs[i].rank(); dim < rank; ++dim) {
      const Index size = inputs[i].size(dim - rank);
      if (size == 1 || size == shape[dim]) continue;
      if (shape[dim] != 1) {
        const auto earlier = static_cast<int>(set_by[dim]);
        fail(name(i), " has the shape ", inputs[i].shape(), ", which does not broadcast with the ",
             inputs[earlier].shape(), " of ", name(earlier));
      }
      shape[dim] = size;
      set_by[dim] = i;
    }
  }
  return shape;
}

/// Positive if `a` belongs outside `b`, negative if inside, and zero if no input tells.
int compare(std::span<const TensorDesc> inputs, const Dims& shape, int a, int b) {
  for (const TensorDesc& input : inputs) {
    const auto stride = [&](int dim) {
      const int own = dim - (shape.size() - input.rank());
      return own >= 0 && input.size(own) == shape[dim] ? std::abs(input.stride(own)) : 0;
    };
    if (stride(a) == 0 || stride(b) == 0) continue;
    if (stride(a) != stride(b)) return stride(a) > stride(b) ? 1 : -1;
    if (shape[a] > shape[b]) return 1;
  }
  return 0;
}

}  // namespace

TensorDesc broadcast_output(DataType type, std::span<const TensorDesc> inputs,
                            FunctionRef<std::string(int)> name) {
  const Dims shape = common_shape(inputs, name);
  const auto full = std::ranges::find(inputs, shape, &TensorDesc::shape);
  if (full != inputs.end() && full->blocked())
    return TensorDesc::ordered(type, shape, storage_order(*full), full->blocks());

  // The comparison is no strict order, so the result depends on this being an insertion sort.
  Dims order = all_dims(shape.size());
  for (int next = order.size() - 2; next >= 0; --next) {
    for (int at = next, inner = next + 1; inner < order.size(); ++inner) {
      const int side =
          compare(inputs, shape, static_cast<int>(order[inner]), static_cast<int>(order[at]));
      if (side < 0) break;
      if (side > 0) std::swap(order[inner], order[std::exchange(at, inner)]);
    }
  }
  return TensorDesc::ordered(type, shape, order);
}

}  // namespace ranvier::ops::map
