// Operators that only move values.

#include <algorithm>

#include "core/layout.h"
#include "support/draw/draw.h"

namespace ranvier::test {
namespace {

DataType movable_type(Draw& draw) {
  return draw.sometimes(0.25) ? draw.pick({DataType::int8, DataType::uint8, DataType::int32})
                              : draw.any_type();
}

int any_dim(Draw& draw, const Dims& shape) {
  return static_cast<int>(draw.between(0, shape.size() - 1));
}

/// Any layout, also with several blocks.
TensorDesc copied_layout(Draw& draw, const Dims& shape) {
  const DataType type = movable_type(draw);
  if (shape.empty() || draw.chance(0.7)) return draw.layout(type, shape);
  Blocks blocks;
  for (Index count = draw.between(1, 3); count > 0; --count)
    blocks.push_back({any_dim(draw, shape), draw.pick({1, 2, 3, 4, 8, count == 1 ? 16 : 2})});
  return TensorDesc::ordered(type, shape, all_dims(shape.size()), blocks);
}

PadOptions pad_options(Draw& draw, const Dims& shape) {
  PadOptions options{.mode = draw.any<PadMode>()};
  if (options.mode == PadMode::constant) options.value = 7;
  for (int dim = shape.size() - 1; dim >= 0 && draw.chance(0.8); --dim) {
    const Index half = shape[dim] / 2 - (shape[dim] > 1 ? 1 : 0);
    for (int side = 0; side < 2; ++side) options.pad.push_back(draw.between(-half / 2, half));
  }
  return options;
}

/// A shuffle also makes `shape` fit.
Options rearranging_options(Draw& draw, Operator op, Index factor, Dims& shape) {
  const int last = shape.size() - 1;
  PerAxis counts;
  PerAxis dims;
  switch (op) {
    case Operator::channel_shuffle: shape[1] *= factor; return ShuffleOptions{factor};
    case Operator::pixel_shuffle: shape[last - 2] *= factor * factor; return ShuffleOptions{factor};
    case Operator::pixel_unshuffle:
      shape[last - 1] *= factor;
      shape[last] *= factor;
      return ShuffleOptions{factor};
    case Operator::tile:
      for (Index i = draw.between(0, factor); i > 0; --i)
        counts.values.push_back(draw.pick({1, 1, 2, 3}));
      return TileOptions{counts};
    case Operator::roll:
      if (shape.empty() || draw.chance(0.2)) return RollOptions{draw.between(-99, 99)};
      for (Index i = 0; i < factor; ++i) {
        counts.values.push_back(draw.between(-30, 30));
        dims.values.push_back(any_dim(draw, shape));
      }
      return RollOptions{counts, dims};
    default: return pad_options(draw, shape);
  }
}

}  // namespace

Case draw_copy(Draw& draw, Operator op) {
  const Dims shape = draw.shape(0, 15);
  const Array input = draw.array(copied_layout(draw, shape));
  const TensorDesc output = copied_layout(draw, shape);
  if (op == Operator::cast) return {op, CastOptions{output.type()}, {input}};
  return {op, ReorderOptions{}, {input}, Array(output)};
}

Case draw_rearrangement(Draw& draw, Operator op) {
  const bool shuffles = op != Operator::pad && op != Operator::tile && op != Operator::roll;
  const Index factor = draw.between(1, 4);
  Dims shape = draw.shape(shuffles ? 3 : 0, Draw::element_cost * (shuffles ? factor * factor : 2));
  const Options options = rearranging_options(draw, op, factor, shape);
  return {op, options, {draw.tensor(movable_type(draw), shape)}};
}

Case draw_cat(Draw& draw, Operator op) {
  Dims shape = draw.shape(1, 60);
  const int dim = draw.chance(0.4) ? shape.size() - 1 : any_dim(draw, shape);
  const Index longest = shape[dim];
  const bool mixed = draw.chance(0.2);
  const bool alike = draw.chance(0.5);
  const DataType type = movable_type(draw);
  Case given{op, DimOptions{dim}};
  for (Index count = draw.between(1, 4); count > 0; --count) {
    shape[dim] = draw.between(0, draw.pick<Index>({3, longest}));
    const DataType own = mixed ? draw.any_type() : type;
    given.inputs.push_back(alike ? draw.array({own, shape}) : draw.tensor(own, shape));
  }
  return given;
}

Case draw_lookup(Draw& draw, Operator op) {
  const bool reads = op == Operator::gather || op == Operator::index_select;
  const DataType type = reads ? movable_type(draw) : draw.any_type();
  // Small integers, so that sums are exact.
  const auto values = [&](const Dims& shape) {
    return draw.integers(draw.layout(type, shape), -3, 4);
  };
  Dims shape = draw.shape(1, 60);
  const int dim = any_dim(draw, shape);
  shape[dim] = std::max<Index>(shape[dim], 1);
  const IndexOptions options{dim, draw.chance(0.3)};

  Dims positions = shape;
  positions[dim] = draw.between(0, shape[dim] + 3);
  TensorDesc index = draw.layout(DataType::int64, {positions[dim]});
  if (op == Operator::index_select && draw.chance(0.5)) {
    index = draw.layout(DataType::int64, draw.chance(0.3) ? Dims{} : Dims{2, 3});
  } else if (op != Operator::index_select && op != Operator::index_copy) {
    for (Index& size : positions) size -= draw.chance(0.2) ? size / 2 : 0;
    Dims strides = TensorDesc(type, positions).strides();
    for (Index& stride : strides) stride = draw.chance(0.5) ? 0 : stride;
    index = draw.chance(0.5) ? TensorDesc(DataType::int64, positions, strides)
                             : draw.layout(DataType::int64, positions);
  }
  const Index lowest = options.negative_indices ? -shape[dim] : 0;
  Case given{op, options, {values(shape), draw.integers(index, lowest, shape[dim])}};
  if (!reads) given.inputs.push_back(values(positions));
  return given;
}

Case draw_embedding(Draw& draw, Operator op) {
  const Dims picked = draw.sizes({3, 20, 70});
  const Index rows = draw.between(1, 9);
  const Array indices =
      draw.integers(draw.layout(DataType::int64, {picked[0], picked[1]}), 0, rows);
  if (op == Operator::embedding)
    return {op, IndexOptions{}, {indices, draw.tensor(movable_type(draw), {rows, picked[2]})}};
  return {op,
          EmbeddingBackwardOptions{rows, draw.between(-1, rows - 1)},
          {draw.tensor(draw.float_type(0.3), picked), indices}};
}

}  // namespace ranvier::test
