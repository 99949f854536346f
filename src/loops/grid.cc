#include "loops/grid.h"

#include <cstdlib>
#include <utility>

namespace ranvier::loops {
namespace {

/// The smallest step along `dim`, blocks included. Dimensions that do not move come last.
Index nearest_stride(const Layout& layout, int dim) {
  for (const Layout::Digit& digit : layout.digits) {
    if (digit.dim == dim) return digit.stride;
  }
  return layout.strides[dim] == 0 ? max_size : std::abs(layout.strides[dim]);
}

/// Widens `block` along the nearest strides of `layout`, until they span `run` elements or the
/// block has `elements`.
void widen(Dims& block, const Dims& shape, const Layout& layout, Index run, Index elements) {
  Dims order = all_dims(shape.size());
  std::ranges::sort(order, {}, [&](Index dim) {
    return std::pair(nearest_stride(layout, static_cast<int>(dim)), -dim);
  });
  for (const Index each : order) {
    const auto dim = static_cast<int>(each);
    const Index room = std::min(run, elements / (product(block) / block[dim]));
    block[dim] = std::clamp(room, block[dim], shape[dim]);
    if (block[dim] < shape[dim]) return;
    run /= block[dim];
  }
}

}  // namespace

Grid::Grid(const Dims& shape, const Dims& block, const Dims& granule)
    : shape_(shape),
      granule_(granule.empty() ? Dims::filled(shape.size(), 1) : granule),
      granules_(shape),
      parts_(shape) {
  for (int dim = 0; dim < shape.size(); ++dim) {
    if (granule_[dim] != 1) granules_[dim] = ceil_div(shape[dim], granule_[dim]);
    parts_[dim] = block[dim] >= shape[dim]
                      ? 1
                      : ceil_div(granules_[dim], std::max<Index>(block[dim] / granule_[dim], 1));
    count_ *= parts_[dim];
  }
}

Box Grid::box(Index index) const {
  Box box{shape_, shape_};
  for (int dim = shape_.size() - 1; dim >= 0; --dim) {
    box.origin[dim] = 0;
    if (parts_[dim] == 1) continue;
    const Range part = even_part(granules_[dim], parts_[dim], index % parts_[dim]);
    index /= parts_[dim];
    box.origin[dim] = part.first * granule_[dim];
    box.extent[dim] = std::min(part.count * granule_[dim], shape_[dim] - box.origin[dim]);
  }
  return box;
}

Dims Grid::largest() const { return box(0).extent; }

Grid Grid::refined(Index wanted, int first_dim) const {
  Grid grid = *this;
  for (int turn = 0; turn < shape_.size() && grid.count_ < wanted; ++turn) {
    const int dim = (first_dim + turn) % shape_.size();
    const Index others = grid.count_ / parts_[dim];
    grid.parts_[dim] = std::min(ceil_div(wanted, others), granules_[dim]);
    grid.count_ = others * grid.parts_[dim];
  }
  return grid;
}

Dims trailing_block(const Dims& shape, Index elements) {
  Dims block = shape;
  for (int dim = shape.size() - 1; dim >= 0; --dim) {
    block[dim] = std::clamp<Index>(elements, 1, shape[dim]);
    elements /= shape[dim];
  }
  return block;
}

Grid streaming_grid(const Dims& shape, const Layout& source, const Layout& destination,
                    Index elements) {
  if (product(shape) <= elements && !source.blocked() && !destination.blocked())
    return {shape, shape};
  constexpr Index line_elements = 16;
  constexpr Index run = 4 * line_elements;
  Dims block = Dims::filled(shape.size(), 1);
  widen(block, shape, destination, run, elements);
  widen(block, shape, source, run, elements);
  widen(block, shape, destination, elements, elements);

  Dims granule = Dims::filled(shape.size(), 1);
  for (int dim = 0; dim < shape.size(); ++dim) {
    const bool unit = nearest_stride(source, dim) == 1 || nearest_stride(destination, dim) == 1;
    const bool in_blocks = source.blocked(dim) || destination.blocked(dim);
    if ((unit || in_blocks) && block[dim] >= line_elements) granule[dim] = line_elements;
  }
  return {shape, block, granule};
}

void list_offsets(const Dims& extent, const Dims& strides, Index scale, Index start,
                  Index* offsets) {
  offsets[0] = start;
  Index count = 1;
  for (int dim = extent.size() - 1; dim >= 0; --dim) {
    const Index step = strides[dim] * scale;
    // Each pass doubles the list, in a loop that the compiler can vectorize.
    Index done = 1;
    for (; count == 1 && done < std::min<Index>(extent[dim], 16); ++done)
      offsets[done] = start + done * step;
    for (; done < extent[dim]; done *= 2) {
      const Index added = std::min(done, extent[dim] - done) * count;
#pragma GCC unroll 4
      for (Index i = 0; i < added; ++i) offsets[done * count + i] = offsets[i] + done * step;
    }
    count *= extent[dim];
  }
}

}  // namespace ranvier::loops
