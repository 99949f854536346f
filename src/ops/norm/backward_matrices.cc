#include "ops/norm/backward_matrices.h"

#include <algorithm>

#include "loops/copy.h"

namespace ranvier::ops::norm {

Cut::Cut(const Dims& shape, Index most) {
  for (int dim = shape.size() - 1; dim >= 0 && run_ <= most; --dim) {
    step_ = run_ * std::min(most / run_, shape[dim]);
    run_ *= shape[dim];
  }
  per_run_ = ceil_div(run_, step_);
  count_ = product(shape) / run_ * per_run_;
}

RowMatrices::RowMatrices(const TensorDesc& input, const Norm& norm, Isa isa)
    : isa_(isa), rank_(input.rank()) {
  for (const Index dim : storage_order(input)) {
    const Index size = input.size(static_cast<int>(dim));
    if (size == 1) continue;
    Axis& axis = dim >= norm.first_normalized ? columns_ : rows_;
    axis.dims.push_back(dim);
    axis.sizes.push_back(size);
  }
}

RowMatrices::Tensor RowMatrices::tensor(const TensorDesc& desc) const {
  if (!desc.present()) return {};
  const Layout layout = Layout::broadcast(desc, rank_);
  const bool contiguous = !layout.blocked() && columns_.stride(layout, 1) == 1;
  const bool usable = contiguous && layout.type == DataType::float32;
  return {layout, usable ? rows_.stride(layout, 0) : std::nullopt, !contiguous};
}

loops::Box RowMatrices::box_of(const Tile& tile) const {
  loops::Box box{Dims::filled(rank_, 0), Dims::filled(rank_, 1)};
  const auto place = [&](const Axis& axis, loops::Range range) {
    for (int i = axis.dims.size() - 1; i >= 0; --i) {
      const auto dim = static_cast<int>(axis.dims[i]);
      const Index size = axis.sizes[i];
      box.origin[dim] = range.first % size;
      box.extent[dim] = std::min(range.count, size);
      range = {range.first / size, ceil_div(range.count, size)};
    }
  };
  place(rows_, tile.rows);
  place(columns_, tile.columns);
  return box;
}

Layout RowMatrices::room_layout(const Tile& tile) const {
  Layout layout(DataType::float32, Dims::filled(rank_, 0));
  rows_.lay_out(layout, tile.columns.count);
  columns_.lay_out(layout, 1);
  return layout;
}

kernels::Matrix RowMatrices::in_place(const void* data, const Tensor& tensor, const Tile& tile) {
  const auto stride = tensor.row_stride;
  if (!stride) return {};
  return {static_cast<const float*>(data) + tile.rows.first * *stride + tile.columns.first,
          tile.rows.count, tile.columns.count, *stride};
}

kernels::Matrix RowMatrices::read(const void* data, const Tensor& tensor, const Tile& tile,
                                  float* room) const {
  if (tensor.row_stride) return in_place(data, tensor, tile);
  const loops::Box box = box_of(tile);
  loops::copy(isa_, box.extent, {data, tensor.layout, box.origin}, {room, room_layout(tile)});
  return {room, tile.rows.count, tile.columns.count, tile.columns.count};
}

Staging RowMatrices::target(void* data, const Tensor& tensor, const Tile& tile, float* room) {
  const auto stride = tensor.row_stride;
  if (!stride) return {room, tile.columns.count};
  return {static_cast<float*>(data) + tile.rows.first * *stride + tile.columns.first, *stride};
}

void RowMatrices::store(void* data, const Tensor& tensor, const Tile& tile,
                        const float* room) const {
  if (tensor.row_stride) return;
  const loops::Box box = box_of(tile);
  loops::copy(isa_, box.extent, {room, room_layout(tile)}, {data, tensor.layout, box.origin});
}

}  // namespace ranvier::ops::norm
