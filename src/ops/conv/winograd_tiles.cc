#include "ops/conv/winograd_tiles.h"

#include <utility>

namespace ranvier::ops::conv {

Dims TilePlane::shape(Dims pixel_shape) const {
  pixel_shape[row_dim] = down.count();
  pixel_shape[column_dim] = across.count();
  return pixel_shape;
}

loops::Grid TilePlane::grid(const Dims& pixel_shape, Index tiles) const {
  const Dims granule{1, 1, 1, down.window.dilation, across.window.dilation};
  Dims stretches = shape(pixel_shape);
  for (const int dim : {row_dim, column_dim})
    stretches[dim] = ceil_div(stretches[dim], granule[dim]);
  Dims block = loops::trailing_block(stretches, tiles / product(granule));
  for (const int dim : {row_dim, column_dim}) block[dim] *= granule[dim];
  return {shape(pixel_shape), block, granule};
}

loops::Box TilePlane::positions_of(loops::Box box) const {
  for (const auto& [dim, axis] : {std::pair(row_dim, &down), std::pair(column_dim, &across)}) {
    const loops::Range outputs = axis->outputs({box.origin[dim], box.extent[dim]});
    box.origin[dim] = outputs.first;
    box.extent[dim] = outputs.count;
  }
  return box;
}

void TilePlane::point_at(kernels::WinogradInputs& tile, const Patch& patch, const std::byte* data,
                         Index corner, const TileAxis::Tile& row, const TileAxis::Tile& column,
                         const float* zeros) const {
  const Index width = across.form.points();
  const Index row_step = patch.tap_step(1);
  const Index column_step = patch.tap_step(2);
  if (row.inputs.count * column.inputs.count < down.form.points() * width) tile.pixels.fill(zeros);
  for (Index i = row.inputs.first; i < row.inputs.end(); ++i) {
    for (Index j = column.inputs.first; j < column.inputs.end(); ++j) {
      tile.pixels[i * width + j] =
          reinterpret_cast<const float*>(data) + (corner + i * row_step + j * column_step);
    }
  }
  int count = 0;
  for (int i = 0; i < down.form.witnesses(); ++i) {
    for (int j = 0; j < across.form.witnesses(); ++j) {
      const Index point =
          row.witness(i, down.form.taps) * width + column.witness(j, across.form.taps);
      tile.witnesses[count++] = tile.pixels[std::max<Index>(point, 0)];
    }
  }
}

}  // namespace ranvier::ops::conv
