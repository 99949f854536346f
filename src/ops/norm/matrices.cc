#include "ops/norm/matrices.h"

#include <algorithm>

#include "loops/copy.h"

namespace ranvier::ops::norm {
namespace {

/// Sets the axis's dimensions of `box` to the largest box that starts at `first` and ends by `end`.
/// Returns its size.
Index next_box(const Axis& axis, Index first, Index end, loops::Box& box) {
  Index size = 1;
  Index rest = first;
  bool whole = true;
  for (int i = axis.dims.size() - 1; i >= 0; rest /= axis.sizes[i--]) {
    const auto dim = static_cast<int>(axis.dims[i]);
    box.origin[dim] = rest % axis.sizes[i];
    box.extent[dim] =
        whole ? std::clamp<Index>((end - first) / size, 1, axis.sizes[i] - box.origin[dim]) : 1;
    whole = box.extent[dim] == axis.sizes[i];
    size *= box.extent[dim];
  }
  return size;
}

}  // namespace

Matrices::Tensor Matrices::tensor(const TensorDesc& desc, DataType seen) const {
  if (!desc.present()) return {};
  const Layout layout = Layout::broadcast(desc, rank_);
  const std::optional<Index> matrices = frame_.stack.stride(layout, 0);
  const std::optional<Index> rows = frame_.rows.stride(layout, 0);
  return {layout, seen,
          layout.type == seen && !layout.blocked() && matrices && rows &&
              frame_.columns.stride(layout, 1) == 1,
          matrices.value_or(0), rows.value_or(0)};
}

kernels::Matrix Matrices::read(const void* data, const Tensor& tensor, const Tile& tile,
                               Staging room) const {
  if (tensor.in_matrices) {
    return {static_cast<const float*>(data) + tensor.offset(tile), tile.rows.count,
            tile.columns.count, tensor.row_stride};
  }
  gather(data, tensor, tile, room.data, room.stride);
  return {room.data, tile.rows.count, tile.columns.count, room.stride};
}

void Matrices::gather(const void* data, const Tensor& tensor, const Tile& tile, void* room,
                      Index stride) const {
  for_each_box(
      tile, stride, tensor.seen, [&](const loops::Box& box, Index offset, const Layout& layout) {
        loops::copy(isa_, box.extent, {data, tensor.layout, box.origin},
                    {static_cast<std::byte*>(room) + offset * size_of(tensor.seen), layout});
      });
}

void Matrices::scatter(void* data, const Tensor& tensor, const Tile& tile, const void* room,
                       Index stride) const {
  for_each_box(
      tile, stride, tensor.seen, [&](const loops::Box& box, Index offset, const Layout& layout) {
        loops::copy(isa_, box.extent,
                    {static_cast<const std::byte*>(room) + offset * size_of(tensor.seen), layout},
                    {data, tensor.layout, box.origin});
      });
}

void Matrices::for_each_box(
    const Tile& tile, Index stride, DataType type,
    FunctionRef<void(const loops::Box& box, Index offset, const Layout& layout)> visit) const {
  Layout layout(type, Dims::filled(rank_, 0));
  frame_.rows.lay_out(layout, stride);
  frame_.columns.lay_out(layout, 1);
  loops::Box box{Dims::filled(rank_, 0), Dims::filled(rank_, 1)};
  next_box(frame_.stack, tile.matrix, tile.matrix + 1, box);
  for (Index row = tile.rows.first; row < tile.rows.end();) {
    const Index rows = next_box(frame_.rows, row, tile.rows.end(), box);
    for (Index column = tile.columns.first; column < tile.columns.end();) {
      const Index columns = next_box(frame_.columns, column, tile.columns.end(), box);
      visit(box, (row - tile.rows.first) * stride + column - tile.columns.first, layout);
      column += columns;
    }
    row += rows;
  }
}

}  // namespace ranvier::ops::norm
