#include "ops/norm/tiles.h"

#include <algorithm>

#include "core/steps.h"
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

Tiles::Tensor::Tensor(const TensorDesc& desc, int rank, const Frame& frame)
    : layout(Layout::broadcast(desc, rank)) {
  const std::optional<Index> matrices = frame.stack.stride(layout, 0);
  const std::optional<Index> rows = frame.rows.stride(layout, 0);
  in_matrices = layout.type == DataType::float32 && !layout.blocked() && matrices && rows &&
                frame.columns.stride(layout, 1) == 1;
  matrix_stride = matrices.value_or(0);
  row_stride = rows.value_or(0);
}

Tiles::Tiles(const Problem& problem, const Norm& norm, Isa isa)
    : isa_(isa),
      rank_(problem.inputs[0].rank()),
      frame_(problem.inputs[0], norm),
      kernels_(kernels::normalize_kernels(isa)),
      skip_input_(norm.skip),
      sum_output_(norm.sum),
      input_(problem.inputs[0], rank_, frame_),
      output_(problem.outputs[0], rank_, frame_) {
  if (norm.skip != Norm::none) skip_ = {problem.inputs[norm.skip], rank_, frame_};
  if (norm.sum != Norm::none) sum_ = {problem.outputs[norm.sum], rank_, frame_};
  if (output_.in_matrices && fuse_steps(problem)) return;
  const Dims& columns = frame_.columns.dims;
  finisher_.emplace(
      problem, isa,
      loops::Finisher::Frame{.dims = all_dims(rank_),
                             .column_dim = columns.empty() ? 0 : static_cast<int>(columns.back()),
                             .kernel_finishes = false});
}

bool Tiles::fuse_steps(const Problem& problem) {
  const Steps steps(problem.options);
  bool fits = true;
  bool activated = false;
  steps.for_each(steps.first_operand(problem.inputs), [&](const Step& step, int input) {
    fits &= !activated;
    if (step.kind == StepKind::add && addend_input_ == Norm::none) {
      addend_input_ = input;
      fits &= Layout::broadcast(problem.inputs[input], rank_) == output_.layout;
      return;
    }
    activated = true;
    const auto [kind, lower, upper] = step.activation;
    if (kind == Activation::relu) steps_.finish = {.clamps = true, .lower = 0};
    if (kind == Activation::clip && lower <= upper)
      steps_.finish = {.clamps = true, .lower = lower, .upper = upper};
    steps_.silu = kind == Activation::silu;
    fits &= step.kind == StepKind::activation && steps_.has_steps();
  });
  return fits;
}

bool Tiles::reorders() const {
  return !(input_.in_matrices && skip_.in_matrices && sum_.in_matrices && output_.in_matrices);
}

bool Tiles::stages() const { return reorders() || skip_input_ != Norm::none || finisher_; }

double Tiles::cycles(double elements) const {
  const double tensors =
      2 + (skip_input_ != Norm::none ? 1 : 0) + (sum_output_ != Norm::none ? 1 : 0);
  const double passes = 1 + (stages() ? 1 : 0) + (steps_.silu ? 2 : 0);
  return loops::traffic_cycles(2 * tensors * elements) +
         passes * 2 * elements / kernels::copy_lanes(isa_) +
         (finisher_ ? finisher_->cycles(elements) : 0);
}

void Tiles::for_each_box(
    const Tile& tile, Index stride,
    FunctionRef<void(const loops::Box& box, Index offset, const Layout& layout)> visit) const {
  Layout layout(DataType::float32, Dims::filled(rank_, 0));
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

kernels::Matrix Tiles::fetch(const void* data, const Tensor& tensor, const Tile& tile,
                             Staging room) const {
  if (tensor.in_matrices) {
    return {static_cast<const float*>(data) + tensor.offset(tile), tile.rows.count,
            tile.columns.count, tensor.row_stride};
  }
  for_each_box(tile, room.stride, [&](const loops::Box& box, Index offset, const Layout& layout) {
    loops::copy(isa_, box.extent, {data, tensor.layout, box.origin}, {room.data + offset, layout});
  });
  return {room.data, tile.rows.count, tile.columns.count, room.stride};
}

kernels::Matrix Tiles::read(const Call& call, const Tile& tile, Staging room, float* spare,
                            bool last) const {
  const kernels::Matrix input = fetch(call.input(0), input_, tile, room);
  if (skip_input_ == Norm::none) return input;
  const kernels::Matrix skip = fetch(call.input(skip_input_), skip_, tile, {spare, input.columns});
  const bool stores = last && sum_output_ != Norm::none;
  if (stores && sum_.in_matrices)
    room = {call.output<float>(sum_output_) + sum_.offset(tile), sum_.row_stride};
  kernels_.add(input, skip, room.data, room.stride);
  if (stores && !sum_.in_matrices) {
    for_each_box(tile, room.stride, [&](const loops::Box& box, Index offset, const Layout& layout) {
      loops::copy(isa_, box.extent, {room.data + offset, layout},
                  {call.output(sum_output_), sum_.layout, box.origin});
    });
  }
  return {room.data, input.rows, input.columns, room.stride};
}

kernels::RowNorm Tiles::in_place(const Call& call, const Tile& tile, Staging room) const {
  const bool keeps_sum = sum_output_ != Norm::none;
  if (keeps_sum) room = {call.output<float>(sum_output_) + sum_.offset(tile), sum_.row_stride};
  return {.input = fetch(call.input(0), input_, tile, {}),
          .skip = skip_input_ == Norm::none ? kernels::Matrix{}
                                            : fetch(call.input(skip_input_), skip_, tile, {}),
          .sum = room.data,
          .sum_stride = room.stride,
          .keeps_sum = keeps_sum,
          .output = call.output<float>() + output_.offset(tile),
          .output_stride = output_.row_stride};
}

kernels::NormTarget Tiles::target(const Call& call, const Tile& tile, float* buffer) const {
  if (finisher_) return {buffer, tile.columns.count};
  kernels::NormTarget target = steps_;
  target.data = call.output<float>() + output_.offset(tile);
  target.stride = output_.row_stride;
  if (addend_input_ != Norm::none)
    target.finish.addend = call.input<float>(addend_input_) + output_.offset(tile);
  return target;
}

void Tiles::store(const Call& call, const Tile& tile, float* buffer) const {
  if (!finisher_) return;
  const loops::Finisher& finisher = *finisher_;
  for_each_box(
      tile, tile.columns.count, [&](const loops::Box& box, Index offset, const Layout& layout) {
        if (finisher.buffered()) {
          finisher.finish(call, box, buffer + offset, layout);
        } else {
          finisher.finish(call, box, {buffer + offset, layout},
                          finisher.target(call, box.origin, nullptr).values, finisher.output());
        }
      });
}

}  // namespace ranvier::ops::norm
