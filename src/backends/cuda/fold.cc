#include "backends/cuda/fold.h"

#include <algorithm>
#include <cstdlib>

#include "backends/cuda/launches.h"
#include "core/layout.h"

namespace ranvier::backends::cuda {
namespace {

/// The dimensions of `order` that have this mark, in that order.
Dims marked(const Dims& order, const Dims& marks, Index mark) {
  Dims result;
  for (const Index dim : order) {
    if (marks[static_cast<int>(dim)] == mark) result.push_back(dim);
  }
  return result;
}

bool goes_across(const Addressing& lines, const Addressing& along, const FoldArguments& arguments) {
  // A line this short would leave most of a thread's packs empty.
  if (arguments.length < 2 * FoldLaunch::along_pack) return true;
  return arguments.lines > 1 && std::abs(lines.step) < std::abs(along.step);
}

}  // namespace

Dims Fold::kept_shape() const {
  Dims shape = input.shape();
  for (int dim = 0; dim < shape.size(); ++dim) shape[dim] = folded[dim] != 0 ? 1 : shape[dim];
  return shape;
}

Fold::Planes Fold::add_to(Pipeline& pipeline) const {
  const Dims& shape = input.shape();
  const Dims& strides = input.desc.strides();
  const Dims logical = all_dims(shape.size());
  const Dims stored = storage_order(input.desc);
  const Dims kept = marked(group > 1 ? logical : stored, folded, 0);
  const Dims line = marked(indices.present() ? logical : stored, folded, 1);

  FoldArguments arguments{.kind = kind,
                          .parameter = parameter,
                          .lines = product(select(shape, kept)),
                          .length = product(select(shape, line)),
                          .group = group};
  const Addressing lines(shape, strides, kept, FoldLaunch::across_pack);
  const Addressing along(shape, strides, line, FoldLaunch::along_pack);
  const bool across = goes_across(lines, along, arguments);
  arguments.launch =
      choose_fold_launch(arguments.lines, arguments.length, group, across, pipeline.gpu());
  arguments.input = {.type = input.type(), .at = across ? lines : along};
  arguments.other = across ? along : lines;
  const auto over_lines = [&](const Operand& operand) -> Strided {
    if (!operand.present()) return {};
    return {.type = operand.type(), .at = {shape, operand.strides_at_rank(shape.size()), kept}};
  };
  arguments.values = over_lines(values);
  arguments.indices = over_lines(indices);
  arguments.weight = over_lines(weight);
  arguments.bias = over_lines(bias);

  Planes planes;
  if (kind >= FoldKind::variance) {
    Dims order = line;
    for (const Index dim : kept) order.push_back(dim);
    const TensorDesc plane = TensorDesc::ordered(DataType::float32, kept_shape(), order);
    planes = {pipeline.temporary(plane), pipeline.temporary(plane), pipeline.temporary(plane)};
  }
  const Place states = pipeline.scratch(
      arguments.merges() ? arguments.lines * arguments.launch.parts * fold_state_bytes : 0);
  pipeline.add_kernel(
      arguments, [states, input = input.place, values = values.place, indices = indices.place,
                  weight = weight.place, bias = bias.place, centre = planes.centre.place,
                  scale = planes.scale.place,
                  shift = planes.shift.place](FoldArguments& copy, const Frame& frame) {
        copy.input.point_at(frame[input]);
        copy.states = frame[states];
        copy.values.data = frame[values];
        copy.indices.data = frame[indices];
        copy.weight.data = frame[weight];
        copy.bias.data = frame[bias];
        copy.planes = {static_cast<float*>(frame[centre]), static_cast<float*>(frame[scale]),
                       static_cast<float*>(frame[shift])};
      });
  return planes;
}

Dims dims_between(int rank, int first, int end) {
  Dims marks;
  for (int dim = 0; dim < rank; ++dim) marks.push_back(dim >= first && dim < end ? 1 : 0);
  return marks;
}

}  // namespace ranvier::backends::cuda
