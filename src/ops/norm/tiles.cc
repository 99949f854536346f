#include "ops/norm/tiles.h"

#include "core/steps.h"
#include "loops/copy.h"

namespace ranvier::ops::norm {

Tiles::Tiles(const Problem& problem, const Norm& norm, Isa isa)
    : isa_(isa),
      rank_(problem.inputs[0].rank()),
      matrices_(Frame(problem.inputs[0], norm), rank_, isa),
      kernels_(kernels::normalize_kernels(isa)),
      skip_input_(norm.skip),
      sum_output_(norm.sum),
      input_(matrices_.tensor(problem.inputs[0])),
      output_(matrices_.tensor(problem.outputs[0])) {
  if (norm.skip != Norm::none) skip_ = matrices_.tensor(problem.inputs[norm.skip]);
  if (norm.sum != Norm::none) sum_ = matrices_.tensor(problem.outputs[norm.sum]);
  const bool fuses = fuse_steps(problem);
  if (fuses && output_.in_matrices) return;
  if (fuses && (norm.over == Norm::Over::batch || norm.over == Norm::Over::group) &&
      !frame().lines_are_rows && norm.skip == Norm::none) {
    const Tensor input = matrices_.tensor(problem.inputs[0], DataType::bfloat16);
    const Tensor output = matrices_.tensor(problem.outputs[0], DataType::bfloat16);
    if (input.in_matrices && output.in_matrices) {
      input_ = input;
      output_ = output;
      return;
    }
  }
  const Dims& columns = frame().columns.dims;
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

kernels::Matrix Tiles::read(const Call& call, const Tile& tile, Staging room, float* spare,
                            bool last) const {
  const kernels::Matrix input = matrices_.read(call.input(0), input_, tile, room);
  if (skip_input_ == Norm::none) return input;
  const kernels::Matrix skip =
      matrices_.read(call.input(skip_input_), skip_, tile, {spare, input.columns});
  const bool stores = last && sum_output_ != Norm::none;
  if (stores && sum_.in_matrices)
    room = {call.output<float>(sum_output_) + sum_.offset(tile), sum_.row_stride};
  kernels_.add(input, skip, room.data, room.stride);
  if (stores && !sum_.in_matrices)
    matrices_.scatter(call.output(sum_output_), sum_, tile, room.data, room.stride);
  return {room.data, input.rows, input.columns, room.stride};
}

kernels::RowNorm Tiles::in_place(const Call& call, const Tile& tile, Staging room) const {
  const bool keeps_sum = sum_output_ != Norm::none;
  if (keeps_sum) room = {call.output<float>(sum_output_) + sum_.offset(tile), sum_.row_stride};
  return {.input = matrices_.read(call.input(0), input_, tile, {}),
          .skip = skip_input_ == Norm::none
                      ? kernels::Matrix{}
                      : matrices_.read(call.input(skip_input_), skip_, tile, {}),
          .sum = room.data,
          .sum_stride = room.stride,
          .keeps_sum = keeps_sum,
          .output = call.output<float>() + output_.offset(tile),
          .output_stride = output_.row_stride};
}

kernels::NormTarget Tiles::target(const Call& call, const Tile& tile, float* buffer) const {
  if (finisher_) return {buffer, tile.columns.count};
  return direct_target<float>(call, tile);
}

kernels::MatrixOf<BFloat16> Tiles::narrow_values(const Call& call, const Tile& tile) const {
  return {call.input<BFloat16>(0) + input_.offset(tile), tile.rows.count, tile.columns.count,
          input_.row_stride};
}

void Tiles::store(const Call& call, const Tile& tile, float* buffer) const {
  if (!finisher_) return;
  const loops::Finisher& finisher = *finisher_;
  matrices_.for_each_box(tile, tile.columns.count, DataType::float32,
                         [&](const loops::Box& box, Index offset, const Layout& layout) {
                           if (finisher.buffered()) {
                             finisher.finish(call, box, buffer + offset, layout);
                           } else {
                             finisher.finish(call, box, {buffer + offset, layout},
                                             finisher.target(call, box.origin, nullptr).values,
                                             finisher.output());
                           }
                         });
}

}  // namespace ranvier::ops::norm
