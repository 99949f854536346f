// Runs a rearrangement a box of the output at a time, so that copies which share its cache lines
// find them in cache.

#include <algorithm>
#include <array>
#include <bit>

#include "kernels/copy.h"
#include "kernels/join.h"
#include "loops/copy.h"
#include "loops/grid.h"
#include "ops/movement/permutation.h"
#include "ops/movement/rearrangement.h"

namespace ranvier::ops {
namespace {

/// A box meets about this many spans of an axis at most. More would leave each copy too little.
constexpr Index spans_per_box = 32;

/// The part of a box that lies within one span of each axis so far.
struct Piece {
  loops::Box box;
  Dims first;
  Dims step;
};

/// What the copies cost beyond their traffic. Each span of the innermost axis is a loop of its own.
double loop_cycles(const std::vector<Axis>& axes, double elements) {
  const Axis& innermost = axes.back();
  double row = 0;
  for (const Span& span : innermost.spans) {
    const auto count = static_cast<double>(span.count);
    const auto along = std::ranges::find_if(
        axes, [&](const Axis& axis) { return axis.strides[span.source] == 1; });
    const bool transposes = along < axes.end() - 1;
    const bool whole_squares = transposes && along->size() >= 8 && span.count >= 8;
    const bool dealt_to_four_rows =
        transposes && innermost.strides[span.source] == 4 && span.count >= 32;
    if (along == axes.end() - 1 && span.step == 1) {
      row += 2 + count / 16;
    } else if (whole_squares || dealt_to_four_rows) {
      row += count / 4;
    } else {
      row += std::min(count, 8 + count / 2);
    }
  }
  return elements / static_cast<double>(innermost.size()) * row;
}

/// Whether to write each row of the output whole, not one span of all rows after another. Memory
/// streams better that way, but each span of each row takes a few cycles.
bool joins_rows(const std::vector<Axis>& axes, const Problem& problem) {
  const Axis& columns = axes.back();
  const Index spans = std::ssize(columns.spans);
  const DataType type = problem.outputs[0].type();
  const auto is_run = [&](const Span& span) {
    const Index stride = columns.strides[span.source];
    return span.count >= 16 ? stride * span.step == 1 : span.count <= 4 && std::abs(stride) <= 1;
  };
  return axes.size() > 1 && spans > 1 && spans <= spans_per_box && columns.output_stride == 1 &&
         columns.size() >= 16 * spans && std::ranges::all_of(columns.spans, is_run) &&
         type == DataType::float32 &&
         std::ranges::all_of(problem.inputs, [&](const auto& in) { return in.type() == type; });
}

class Copies final : public Computation {
 public:
  Copies(Rearrangement rearrangement, std::optional<Permutation> permutation,
         const Problem& problem, const runtime::Cpu& cpu)
      : problem_(problem),
        isa_(cpu.isa),
        axes_(std::move(rearrangement.axes)),
        permutation_(std::move(permutation)),
        permute_(kernels::permute_kernel(cpu.isa).run),
        join_(!permutation_ && joins_rows(axes_, problem) ? kernels::join_kernel(cpu.isa)
                                                          : nullptr),
        constant_source_(static_cast<int>(problem.inputs.size())),
        output_(problem.outputs[0].type(), {}) {
    constant_.fill(rearrangement.constant);
    if (size_of(problem.inputs[0].type()) == 4) {
      const auto words = std::bit_cast<std::array<std::uint32_t, 2>>(rearrangement.constant);
      constant_.fill(std::bit_cast<Index>(std::array{words[0], words[0]}));
    }
    for (const Axis& axis : axes_) {
      shape_.push_back(axis.size());
      output_.strides.push_back(axis.output_stride);
      needs_.heap_bytes += static_cast<Index>(sizeof(Axis) + axis.spans.capacity() * sizeof(Span) +
                                              axis.strides.capacity() * sizeof(Index));
    }
    grid_ = choose_grid(cpu.l2_bytes / 16 / size_of(output_.type));

    const auto elements = static_cast<double>(product(shape_));
    const double bytes = elements * static_cast<double>(size_of(output_.type));
    needs_.cycles = loops::traffic_cycles(2 * bytes);
    if (permutation_) {
      constexpr double step_cycles = 1.25;
      needs_.cycles += step_cycles * bytes / 4 / static_cast<double>(permutation_->period_words) *
                       static_cast<double>(permutation_->steps.size());
      needs_.heap_bytes +=
          static_cast<Index>(permutation_->steps.capacity() * sizeof(kernels::PermuteStep) +
                             permutation_->lanes.capacity() * sizeof(std::int32_t));
    } else if (join_ != nullptr) {
      needs_.cycles += elements / 16;
    } else {
      needs_.cycles += loop_cycles(axes_, elements);
    }
  }

  void run(const Call& call) const override {
    const loops::Grid grid = grid_.refined(call.team.size());
    call.team.for_each(grid.count(), [&](Index task, runtime::Worker&) {
      const loops::Box box = grid.box(task);
      Piece piece{box, box.origin, box.origin};
      copy_from_axis(call, 0, 0, piece);
    });
  }

 private:
  loops::Grid choose_grid(Index elements) const {
    if (permutation_) {
      // Rows stay whole. One pass writes them, so the boxes need not fit a cache.
      Dims granule = shape_;
      std::fill_n(granule.begin(), permutation_->row_axis, 1);
      granule[permutation_->row_axis] = 4 * permutation_->period_rows;
      return {shape_, loops::trailing_block(shape_, 4 * elements), granule};
    }
    if (join_ != nullptr) return {shape_, loops::trailing_block(shape_, elements)};
    Dims clipped = shape_;
    Layout source(output_.type, {});
    int typical = 0;
    for (const Axis& axis : axes_)
      typical = std::max(typical, std::ranges::max(axis.spans, {}, &Span::count).source);
    for (int dim = 0; const Axis& axis : axes_) {
      source.strides.push_back(axis.strides[typical]);
      clipped[dim] = ceil_div(clipped[dim], ceil_div(std::ssize(axis.spans), spans_per_box));
      ++dim;
    }
    const loops::Grid grid = loops::streaming_grid(clipped, source, output_, elements);
    return clipped == shape_ ? grid : loops::Grid(shape_, grid.largest());
  }

  /// Cuts `piece` at the spans of axis `dim` and of those after it.
  void copy_from_axis(const Call& call, int dim, int source, Piece& piece) const {
    if (dim == shape_.size() || source == constant_source_) {
      copy(call, source, piece);
      return;
    }
    if (permutation_ && dim == permutation_->row_axis + 1 && permute(call, piece)) return;
    if (join_ != nullptr && dim == shape_.size() - 1 && piece.box.extent[dim] == shape_[dim]) {
      join(call, source, piece);
      return;
    }
    const std::vector<Span>& spans = axes_[dim].spans;
    const loops::Range range{piece.box.origin[dim], piece.box.extent[dim]};
    auto span = std::ranges::upper_bound(spans, range.first, {}, &Span::start) - 1;
    for (; span != spans.end() && span->start < range.end(); ++span) {
      const Index start = std::max(span->start, range.first);
      piece.box.origin[dim] = start;
      piece.box.extent[dim] = std::min(span->start + span->count, range.end()) - start;
      piece.first[dim] = span->first + (start - span->start) * span->step;
      piece.step[dim] = span->step;
      copy_from_axis(call, dim + 1, std::max(source, span->source), piece);
    }
    piece.box.origin[dim] = range.first;
    piece.box.extent[dim] = range.count;
  }

  const std::byte* data_of(const Call& call, int source) const {
    return source == constant_source_ ? reinterpret_cast<const std::byte*>(constant_.data())
                                      : call.input(source);
  }

  DataType type_of(int source) const {
    return problem_.inputs[source == constant_source_ ? 0 : source].type();
  }

  /// The rows of a matrix go straight to the leaf. Sorting out their loops would cost more than a
  /// small tensor's copy. False if the piece is anything else.
  bool copy_rows(const Call& call, int source, const Piece& piece) const {
    const int column = shape_.size() - 1;
    const Axis& columns = axes_.back();
    if (column > 1 || piece.box.extent[column] == 1 || columns.output_stride != 1 ||
        columns.strides[source] * piece.step[column] != 1) {
      return false;
    }
    const Index row_stride = column == 0 ? 0 : axes_[0].strides[source];
    const Index from = piece.first[0] * row_stride + piece.first[column] * columns.strides[source];
    const Index to = dot(piece.box.origin, output_.strides);
    kernels::copy_kernel(isa_, type_of(source), output_.type)(
        {{column == 0 ? 1 : piece.box.extent[0], piece.box.extent[column],
          data_of(call, source) + from * size_of(type_of(source)), row_stride * piece.step[0], 1,
          call.output() + to * size_of(output_.type), output_.strides[0], 1}});
    return true;
  }

  void copy(const Call& call, int source, const Piece& piece) const {
    if (copy_rows(call, source, piece)) return;
    Layout layout(type_of(source), piece.step);
    Index offset = 0;
    for (int dim = 0; const Axis& axis : axes_) {
      offset += piece.first[dim] * axis.strides[source];
      layout.strides[dim++] *= axis.strides[source];
    }
    loops::copy(isa_, piece.box.extent,
                {data_of(call, source) + offset * size_of(layout.type), layout},
                {call.output(), output_, piece.box.origin});
  }

  /// Where the source's element is for `index` into the first dimensions of a piece.
  Index source_offset(int source, const Piece& piece, const Dims& index) const {
    Index offset = 0;
    for (int dim = 0; dim < index.size(); ++dim)
      offset += (piece.first[dim] + index[dim] * piece.step[dim]) * axes_[dim].strides[source];
    return offset;
  }

  void join(const Call& call, int least_source, const Piece& piece) const {
    const int row_axis = shape_.size() - 2;
    const Axis& columns = axes_.back();
    std::array<kernels::JoinRun, spans_per_box> runs;  // NOLINT(*-init)
    float* const corner = call.output<float>() + dot(piece.box.origin, output_.strides);
    const Dims outer(piece.box.extent.begin(), piece.box.extent.begin() + row_axis);
    for_each_index(outer, [&](const Dims& index) {
      for (int i = 0; const Span& span : columns.spans) {
        const int source = std::max(least_source, span.source);
        const Index row_stride = axes_[row_axis].strides[source];
        const Index offset = source_offset(source, piece, index) +
                             piece.first[row_axis] * row_stride +
                             span.first * columns.strides[source];
        runs[i++] = {reinterpret_cast<const float*>(data_of(call, source)) + offset,
                     piece.step[row_axis] * row_stride, span.step * columns.strides[source],
                     span.count};
      }
      join_({runs.data(), columns.spans.size()}, piece.box.extent[row_axis],
            corner + dot(index, output_.strides), output_.strides[row_axis]);
    });
  }

  /// False if the piece's rows do not follow the permutation.
  bool permute(const Call& call, const Piece& piece) const {
    const Permutation& permutation = *permutation_;  // NOLINT(bugprone-unchecked-optional-access)
    const int row_axis = permutation.row_axis;
    const Index rows = piece.box.extent[row_axis];
    if (rows < permutation.period_rows || piece.step[row_axis] != 1) return false;

    const Index size = size_of(output_.type);
    std::array<kernels::PermuteSource, kernels::max_permute_sources> sources;  // NOLINT(*-init)
    kernels::PermuteJob job{.steps = permutation.steps,
                            .lanes = permutation.lanes.data(),
                            .period_rows = permutation.period_rows,
                            .rows = rows,
                            .sources = sources.data(),
                            .destination = nullptr,
                            .destination_row_bytes = axes_[row_axis].output_stride * size};
    std::byte* const corner = call.output() + dot(piece.box.origin, output_.strides) * size;
    const Dims outer(piece.box.extent.begin(), piece.box.extent.begin() + row_axis);
    for_each_index(outer, [&](const Dims& index) {
      for (int source = 0; source <= constant_source_; ++source) {
        const Index row_stride = axes_[row_axis].strides[source];
        const Index offset =
            source_offset(source, piece, index) + piece.first[row_axis] * row_stride;
        sources[source] = {data_of(call, source) + offset * size, row_stride * size};
      }
      job.destination = corner + dot(index, output_.strides) * size;
      permute_(job);
    });
    return true;
  }

  const Problem& problem_;
  Isa isa_;
  std::vector<Axis> axes_;
  std::optional<Permutation> permutation_;
  void (*permute_)(const kernels::PermuteJob&);
  kernels::JoinKernel join_;  // Null unless rows are written whole.
  int constant_source_;
  std::array<Index, 8> constant_{};  // Repeated, to fill the widest vector.
  Dims shape_;
  Layout output_;
  loops::Grid grid_;
};

constexpr std::string_view too_many_axes = "more than 12 dimensions remain after merging";

}  // namespace

Offer plan_strided(Rearrangement rearrangement, const Problem& problem, const runtime::Cpu& cpu) {
  simplify(rearrangement, static_cast<int>(problem.inputs.size()) + 1);
  if (rearrangement.axes.size() > max_rank) return refuse(too_many_axes);
  return offer<Copies>(std::move(rearrangement), std::nullopt, problem, cpu);
}

Offer plan_permuted(Rearrangement rearrangement, const Problem& problem, const runtime::Cpu& cpu) {
  const int lanes = kernels::permute_kernel(cpu.isa).lanes;
  if (lanes == 0) return refuse("the instruction set cannot permute lanes");
  simplify(rearrangement, static_cast<int>(problem.inputs.size()) + 1);
  if (rearrangement.axes.size() > max_rank) return refuse(too_many_axes);
  std::optional<Permutation> permutation = find_permutation(rearrangement.axes, problem, lanes);
  if (!permutation) return refuse("it needs short, dense rows of one 32-bit or 64-bit type");
  return offer<Copies>(std::move(rearrangement), std::move(permutation), problem, cpu);
}

}  // namespace ranvier::ops
