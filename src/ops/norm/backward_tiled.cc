// The gradients of layer norm and RMS norm, a tile of rows at a time.
//
// A tile of whole rows is measured and finished while it is in cache. The rows are dealt into a
// fixed number of parts, each with its own sums for the parameters. Rows that are too long for that
// are all measured first, and then each task finishes a slice of the columns.

#include <algorithm>
#include <array>
#include <utility>

#include "kernels/copy.h"
#include "kernels/norm_backward.h"
#include "loops/copy.h"
#include "ops/norm/backward.h"
#include "ops/norm/matrices.h"
#include "ops/norm/parameters.h"

namespace ranvier::ops::norm {
namespace {

using kernels::RowTerms;

/// Cuts the row-major order of a shape into ranges, each of which is a box of that shape.
class Cut {
 public:
  Cut() = default;
  /// No range has more than `most` elements.
  Cut(const Dims& shape, Index most) {
    for (int dim = shape.size() - 1; dim >= 0 && run_ <= most; --dim) {
      step_ = run_ * std::min(most / run_, shape[dim]);
      run_ *= shape[dim];
    }
    per_run_ = ceil_div(run_, step_);
    count_ = product(shape) / run_ * per_run_;
  }

  Index count() const { return count_; }
  Index longest() const { return step_; }
  loops::Range operator[](Index index) const {
    const Index within = index % per_run_ * step_;
    return {index / per_run_ * run_ + within, std::min(step_, run_ - within)};
  }

 private:
  Index run_ = 1;  // No range crosses a multiple of this.
  Index step_ = 1;
  Index per_run_ = 1;
  Index count_ = 1;
};

/// Room for the terms of some rows.
struct RowTermSlots {
  RowTermSlots() = default;
  RowTermSlots(runtime::ScratchLayout& layout, Index rows) {
    for (auto* slot : {&centre, &scale, &shift}) *slot = layout.reserve<float>(rows);
    for (auto* slot : {&sum_g, &sum_gz}) *slot = layout.reserve<double>(rows);
  }

  RowTerms in(std::byte* memory) const {
    return {{centre.in(memory), scale.in(memory), shift.in(memory)},
            sum_g.in(memory),
            sum_gz.in(memory)};
  }

  runtime::Slot<float> centre, scale, shift;
  runtime::Slot<double> sum_g, sum_gz;
};

class TiledBackward final : public Computation {
 public:
  TiledBackward(const Problem& problem, const runtime::Cpu& cpu);

  void run(const Call& call) const override;

 private:
  /// What one task works with.
  struct Task {
    const Call& call;
    const float* weight;
    std::byte* scratch;
  };

  /// The rows that add to the parameters' sums in float32, before those move to float64.
  static constexpr Index chain_rows = 64;

  bool any_tensor(const auto& test) const {
    return std::ranges::any_of(inputs_, test) || test(outputs_[Backward::grad_input]);
  }
  bool stages() const {
    return any_tensor([](const Matrices::Tensor& each) { return !each.in_matrices; });
  }
  void choose_sizes(const runtime::Cpu& cpu);
  void run_whole_rows(const Call& call, const float* weight) const;
  void run_long_rows(const Call& call, const float* weight) const;

  kernels::Matrix read(const Task& task, Backward::Input input, const Tile& tile,
                       runtime::Slot<float> room) const {
    return matrices_.read(task.call.input(input), inputs_[input], tile,
                          {room.in(task.scratch), tile.columns.count});
  }
  /// Where a kernel puts a tile's results: in place, or in `room`. Then `store` must follow.
  static Staging target_in(void* data, const Matrices::Tensor& tensor, const Tile& tile,
                           float* room) {
    if (!tensor.in_matrices) return {room, tile.columns.count};
    return {static_cast<float*>(data) + tensor.offset(tile), tensor.row_stride};
  }
  void store(void* data, const Matrices::Tensor& tensor, const Tile& tile,
             const float* room) const {
    if (!tensor.in_matrices) matrices_.scatter(data, tensor, tile, room, tile.columns.count);
  }
  kernels::Matrix read_values(const Task& task, const Tile& tile) const;
  kernels::GradientRows with_gradient(const Task& task, const Tile& tile,
                                      const kernels::Matrix& values) const {
    return {values, read(task, Backward::grad_output, tile, gradient_),
            task.weight == nullptr ? nullptr : task.weight + tile.columns.first};
  }
  kernels::Moments moments(const Task& task) const {
    return {mean_.in(task.scratch), squares_.in(task.scratch)};
  }
  /// Turns the task's moments into coefficients, and starts the sums.
  void start_terms(const Task& task, Index rows, const RowTerms& terms) const;
  /// Writes a tile of grad_input, and adds to the recent sums. `next` may be null.
  void finish_tile(const Task& task, const Tile& tile, const Tile* next) const;
  /// Does that for some columns of some tiles. `totals` gets the parameters' sums.
  void finish(const Task& task, loops::Range tiles, loops::Range columns, double* totals) const;
  void store_parameters(const Task& task, loops::Range columns, const double* totals) const;

  Isa isa_;
  Backward backward_;
  Matrices matrices_;
  Index length_;
  double share_;  // Of one element in its row's mean.
  kernels::NormBackwardKernels kernels_;
  kernels::NormalizeKernels forward_;
  kernels::MomentsKernels::Extend measure_;
  kernels::MomentsRule rule_;
  runtime::ScratchLayout shared_;
  Parameter weight_;
  std::array<Matrices::Tensor, 5> inputs_;  // But for the weight.
  std::array<Matrices::Tensor, 3> outputs_;

  bool whole_rows_ = true;
  bool fetches_ = false;  // Each tile fetches the next.
  Cut tiles_;
  Cut measured_;  // The long rows that one task measures.
  Cut slices_;
  Index parts_ = 1;
  Index stride_ = 0;  // Between the weight's sums and the bias's. Zero if there are none.

  RowTermSlots terms_;            // A worker's own for whole rows, and else shared.
  runtime::Slot<double> totals_;  // The other way round.
  runtime::Slot<double> mean_, squares_;
  runtime::Slot<float> values_, gradient_, addend_, recent_;
};

TiledBackward::TiledBackward(const Problem& problem, const runtime::Cpu& cpu)
    : isa_(cpu.isa),
      backward_(problem),
      matrices_(Frame::of_rows(problem.inputs[Backward::input], backward_.norm),
                problem.inputs[Backward::input].rank(), isa_),
      length_(matrices_.frame().columns.size()),
      share_(1 / static_cast<double>(length_)),
      kernels_(kernels::norm_backward_kernels(isa_)),
      forward_(kernels::normalize_kernels(isa_)),
      measure_(kernels::moments_kernels(isa_).of_rows),
      rule_(backward_.norm.centered, backward_.norm.eps),
      weight_(problem, backward_.norm,
              backward_.norm.weight == Norm::none ? Norm::none : int{Backward::weight},
              matrices_.frame().columns, shared_) {
  double tensors = 1;
  for (const int input :
       {Backward::grad_output, Backward::input, Backward::skip, Backward::grad_sum}) {
    inputs_[input] = matrices_.tensor(problem.inputs[input]);
    tensors += problem.inputs[input].present() ? 1 : 0;
  }
  std::ranges::transform(problem.outputs, outputs_.begin(),
                         [&](const TensorDesc& desc) { return matrices_.tensor(desc); });
  choose_sizes(cpu);

  runtime::ScratchLayout scratch;
  const Index width = whole_rows_ ? length_ : slices_.longest();
  for (auto* slot : {&mean_, &squares_}) *slot = scratch.reserve<double>(tiles_.longest());
  terms_ = whole_rows_ ? RowTermSlots(scratch, tiles_.longest())
                       : RowTermSlots(shared_, matrices_.frame().rows.size());
  if (backward_.norm.skip != Norm::none || stages()) {
    for (auto* slot : {&values_, &gradient_, &addend_})
      *slot = scratch.reserve<float>(tiles_.longest() * width);
  }
  if (backward_.parameter_gradients) {
    stride_ = odd_lines(width);
    recent_ = scratch.reserve<float>(2 * stride_);
    totals_ = (whole_rows_ ? shared_ : scratch).reserve<double>(parts_ * 2 * stride_);
  }
  const auto rows = static_cast<double>(matrices_.frame().rows.size());
  const double elements = rows * static_cast<double>(length_);
  // Fetching what is near already only costs time.
  fetches_ = 4 * tensors * elements > 8 * static_cast<double>(cpu.l2_bytes);
  needs_ = {.cycles = loops::traffic_cycles(2 * tensors * elements) +
                      4 * elements / kernels::copy_lanes(isa_) + 20 * rows,
            .worker_bytes = scratch.bytes(),
            .shared_bytes = shared_.bytes()};
}

void TiledBackward::choose_sizes(const runtime::Cpu& cpu) {
  constexpr Index group = kernels::NormBackwardKernels::row_group;
  constexpr Index line_elements = 16;
  constexpr Index most_parts = 64;
  const Index rows = matrices_.frame().rows.size();
  // A group of rows of three tensors, and the parameters' sums, should stay in L2.
  const Index longest_row = cpu.l2_bytes / 64;
  whole_rows_ = length_ <= longest_row;
  slices_ = {matrices_.frame().columns.sizes, whole_rows_ ? 512 : 2048};

  const Index width = whole_rows_ ? length_ : slices_.longest();
  Index height = std::clamp(cpu.l1_bytes / 16 / width / group * group, group, chain_rows);
  // Across a tensor's unit stride, fewer rows would use only a part of each cache line.
  const bool transposes = any_tensor([&](const Matrices::Tensor& each) {
    return each.present() &&
           (each.layout.blocked() || matrices_.frame().columns.stride(each.layout, 1) != 1);
  });
  if (transposes) height = std::max(height, std::min(line_elements, longest_row * group / width));
  const Dims sizes = stages() ? matrices_.frame().rows.sizes : Dims{rows};
  tiles_ = {sizes, height};
  measured_ = {sizes, transposes ? height : 1};

  // A part's sums cost as much as a few rows.
  const Index part_rows = std::max<Index>(32, 16384 / length_);
  if (whole_rows_) parts_ = std::min({ceil_div(rows, part_rows), tiles_.count(), most_parts});
}

void TiledBackward::run(const Call& call) const {
  const float* const weight = weight_.stage(call, isa_);
  if (whole_rows_) {
    run_whole_rows(call, weight);
  } else {
    run_long_rows(call, weight);
  }
}

void TiledBackward::run_whole_rows(const Call& call, const float* weight) const {
  const bool sums = backward_.parameter_gradients;
  const Index parts = sums ? parts_ : std::min(tiles_.count(), call.team.wanted_tasks());
  double* const totals = totals_.in(call.shared);
  call.team.for_each(parts, [&](Index part, runtime::Worker& worker) {
    finish({call, weight, worker.scratch}, loops::even_part(tiles_.count(), parts, part),
           {0, length_}, totals + part * 2 * stride_);
  });
  if (!sums) return;
  call.team.for_each(slices_.count(), [&](Index slice, runtime::Worker& worker) {
    const loops::Range columns = slices_[slice];
    store_parameters({call, weight, worker.scratch}, columns, totals + columns.first);
  });
}

void TiledBackward::run_long_rows(const Call& call, const float* weight) const {
  call.team.for_each(measured_.count(), [&](Index index, runtime::Worker& worker) {
    const Task task{call, weight, worker.scratch};
    const loops::Range rows = measured_[index];
    for (Index slice = 0; slice < slices_.count(); ++slice) {
      const Tile tile{0, rows, slices_[slice]};
      measure_(read_values(task, tile), rule_, tile.columns.first, moments(task));
    }
    const RowTerms terms = terms_.in(call.shared).from(rows.first);
    start_terms(task, rows.count, terms);
    for (Index slice = 0; slice < slices_.count(); ++slice) {
      const Tile tile{0, rows, slices_[slice]};
      kernels_.sum_rows(with_gradient(task, tile, read_values(task, tile)), terms, {});
    }
  });
  call.team.for_each(slices_.count(), [&](Index slice, runtime::Worker& worker) {
    const Task task{call, weight, worker.scratch};
    double* const totals = totals_.in(task.scratch);
    finish(task, {0, tiles_.count()}, slices_[slice], totals);
    if (backward_.parameter_gradients) store_parameters(task, slices_[slice], totals);
  });
}

kernels::Matrix TiledBackward::read_values(const Task& task, const Tile& tile) const {
  const kernels::Matrix input = read(task, Backward::input, tile, values_);
  if (backward_.norm.skip == Norm::none) return input;
  float* const sum = values_.in(task.scratch);
  forward_.add(input, read(task, Backward::skip, tile, addend_), sum, input.columns);
  return {sum, input.rows, input.columns, input.columns};
}

void TiledBackward::start_terms(const Task& task, Index rows, const RowTerms& terms) const {
  const auto [mean, squares] = moments(task);
  forward_.from_computed(rows, {mean, squares, share_, backward_.norm.eps}, {}, terms.coefficients);
  std::fill_n(terms.sum_g, rows, 0);
  std::fill_n(terms.sum_gz, rows, 0);
}

void TiledBackward::finish_tile(const Task& task, const Tile& tile, const Tile* next) const {
  void* const output = task.call.output(Backward::grad_input);
  const Matrices::Tensor& grad_input = outputs_[Backward::grad_input];
  const auto ahead = [&](const void* data, const Matrices::Tensor& tensor) {
    if (next == nullptr || !tensor.in_matrices) return kernels::Matrix{};
    return matrices_.read(data, tensor, *next, {});
  };
  const auto upcoming = [&](Backward::Input input) {
    if (!inputs_[input].present()) return kernels::Matrix{};
    return ahead(task.call.input(input), inputs_[input]);
  };

  const kernels::GradientRows rows = with_gradient(task, tile, read_values(task, tile));
  const RowTerms terms =
      whole_rows_ ? terms_.in(task.scratch) : terms_.in(task.call.shared).from(tile.rows.first);
  if (whole_rows_) {
    measure_(rows.values, rule_, 0, moments(task));
    start_terms(task, tile.rows.count, terms);
    kernels_.sum_rows(rows, terms, {upcoming(Backward::input), upcoming(Backward::skip)});
  }

  float* const room = values_.in(task.scratch);
  const Staging results = target_in(output, grad_input, tile, room);
  kernels::GradientTarget target{.share = share_,
                                 .mean_share = backward_.norm.centered ? share_ : 0,
                                 .data = results.data,
                                 .stride = results.stride};
  if (inputs_[Backward::grad_sum].present())
    target.addend = read(task, Backward::grad_sum, tile, addend_);
  if (backward_.parameter_gradients) {
    target.grad_weight = recent_.in(task.scratch);
    target.grad_bias = target.grad_weight + stride_;
  }
  kernels_.apply(rows, terms, target, {upcoming(Backward::grad_output), ahead(output, grad_input)});
  store(output, grad_input, tile, room);
}

void TiledBackward::finish(const Task& task, loops::Range tiles, loops::Range columns,
                           double* totals) const {
  float* const recent = recent_.in(task.scratch);
  std::fill_n(recent, 2 * stride_, 0);
  Index undrained = 0;
  bool first_drain = true;
  Tile next{0, tiles_[tiles.first], columns};
  for (Index index = tiles.first; index < tiles.end(); ++index) {
    const Tile tile = next;
    const bool last = index + 1 == tiles.end();
    if (!last) next.rows = tiles_[index + 1];
    finish_tile(task, tile, fetches_ && !last ? &next : nullptr);
    undrained += tile.rows.count;
    if (backward_.parameter_gradients && (undrained >= chain_rows || last)) {
      kernels_.drain(recent, totals, 2 * stride_, std::exchange(first_drain, false));
      undrained = 0;
    }
  }
}

void TiledBackward::store_parameters(const Task& task, loops::Range columns,
                                     const double* totals) const {
  const Tile tile{0, {0, 1}, columns};
  float* const room = recent_.in(task.scratch);
  for (const int index : {Backward::grad_weight, Backward::grad_bias}) {
    void* const output = task.call.output(index);
    kernels_.merge(totals + (index == Backward::grad_bias ? stride_ : 0), parts_, 2 * stride_,
                   columns.count, target_in(output, outputs_[index], tile, room).data);
    store(output, outputs_[index], tile, room);
  }
}

}  // namespace

Offer plan_tiled_backward(const Problem& problem, const runtime::Cpu& cpu) {
  if (problem.outputs[0].element_count() == 0) return refuse("there are no rows");
  return offer<TiledBackward>(problem, cpu);
}

}  // namespace ranvier::ops::norm
