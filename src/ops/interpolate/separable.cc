// Resampling an axis at a time, on boxes whose intermediate images stay in cache.

#include <algorithm>
#include <span>

#include "loops/copy.h"
#include "loops/finisher.h"
#include "ops/checks.h"
#include "ops/interpolate/interpolate.h"
#include "ops/interpolate/lane_table.h"
#include "runtime/scratch.h"

namespace ranvier::ops {
namespace {

/// The order of the dimensions in the loops: NCHW, or channels-last.
struct Frame {
  Frame(const Problem& problem, int axes, Index lanes) : dims(all_dims(problem.inputs[0].rank())) {
    const TensorDesc& input = problem.inputs[0];
    const TensorDesc& output = problem.outputs[0];
    // Where the two layouts differ, the smaller tensor is the one to transpose.
    const TensorDesc& larger = input.element_count() > output.element_count() ? input : output;
    const int channel_dim = input.rank() - axes - 1;
    channels_last = larger.size(channel_dim) > 1 && std::abs(larger.offset(channel_dim, 1)) == 1;
    if (channels_last)
      std::rotate(dims.begin() + channel_dim, dims.begin() + channel_dim + 1, dims.end());
    shape = select(output.shape(), dims);
    first_axis = channel_dim + (channels_last ? 0 : 1);
    last_axis = first_axis + axes - 1;
    if (channels_last) channels = input.size(channel_dim);
    in_lanes =
        !channels_last || (channels < lanes && has_packed_pixels(Layout(output).select(dims)));
  }

  bool has_packed_pixels(const Layout& layout) const {
    return layout.strides[last_axis] == channels;
  }

  Dims dims;
  Dims shape;  ///< The output's.
  bool channels_last;
  int first_axis;
  int last_axis;
  Index channels = 1;  ///< Of a pixel: those that lie inside the last axis.
  /// Whether the last axis runs along the lanes of a vector, and not from one run to the next.
  bool in_lanes;
};

/// The kernels have no bias, which a broadcast operand could become.
bool kernel_can_finish(const Problem& problem, const Frame& frame) {
  const TensorDesc& output = problem.outputs[0];
  return output.element_count() > frame.shape.back() &&
         std::ranges::all_of(std::span(problem.inputs).subspan(1), [&](const TensorDesc& operand) {
           return operand.shape() == output.shape() &&
                  std::ranges::count(operand.strides(), 0) == 0;
         });
}

/// Zeroes the floats that lie `offset` on from the plane's destination.
void clear_plane(const kernels::Plane& plane, Index offset) {
  const Index step = plane.destination_column_stride;
  for (Index row = 0; row < plane.rows; ++row) {
    float* const to =
        static_cast<float*>(plane.destination) + offset + row * plane.destination_row_stride;
    if (step == 1) {
      std::fill_n(to, plane.columns, 0.0F);
    } else {
      for (Index column = 0; column < plane.columns; ++column) to[column * step] = 0;
    }
  }
}

struct Axis {
  explicit Axis(Taps given)
      : taps(std::move(given)), weights(taps.weights.begin(), taps.weights.end()) {}

  Taps taps;
  std::vector<float> weights;
};

/// Resamples along `dim`, and along `outer_dim` too unless that is -1.
struct Pass {
  int dim = 0;
  int outer_dim = -1;
};

class Separable final : public Computation {
 public:
  Separable(const Problem& problem, const runtime::Cpu& cpu, const Frame& frame,
            std::vector<Axis> axes)
      : isa_(cpu.isa),
        lanes_(kernels::copy_lanes(isa_)),
        frame_(frame),
        axes_(std::move(axes)),
        input_(Layout(problem.inputs[0]).select(frame.dims)),
        finisher_(problem, isa_,
                  {.dims = frame.dims,
                   .column_dim = frame.dims.size() - 1,
                   .kernel_finishes = kernel_can_finish(problem, frame)}) {
    order_passes();
    if (problem.inputs[0].size(static_cast<int>(frame.dims.back())) == 1) input_.strides.back() = 1;
    staged_ = input_.type != DataType::float32 || input_.blocked() || input_.strides.back() != 1;
    if (std::ranges::any_of(passes_, [&](const Pass& pass) { return is_in_lanes(pass); })) {
      table_ = {taps_of(frame.last_axis), frame.channels, lanes_};
      staged_ |= !frame.has_packed_pixels(input_);
    }
    cut_into_boxes(cpu);
    count_needs();
  }

  void run(const Call& call) const override {
    const loops::Grid grid = grid_.refined(call.team.size());
    call.team.for_each(grid.count(), [&](Index task, runtime::Worker& worker) {
      resample_box(call, grid.box(task), worker.scratch);
    });
  }

 private:
  /// Windows reach past the ends of a buffer's rows, for lanes that nothing picks.
  static constexpr Index margin = Index{kernels::max_window_vectors} * 16;

  /// A box of the input or the output, or of an image between them.
  template <class T>
  struct Image {
    T* data;  // At the box's origin.
    Layout layout;
    loops::Box box;
  };

  const Taps& taps_of(int dim) const { return axes_[dim - frame_.first_axis].taps; }
  bool is_axis(int dim) const { return dim >= frame_.first_axis && dim <= frame_.last_axis; }
  bool is_in_lanes(const Pass& pass) const {
    return frame_.in_lanes && pass.dim == frame_.last_axis;
  }
  bool shrinks(int dim) const { return taps_of(dim).outputs < taps_of(dim).inputs; }

  /// Passes that shrink come first, and the last axis, which costs most, sees the smallest image.
  void order_passes() {
    // Wide pixels with few taps take one pass for two axes. It reads only the pixels that it needs.
    const int last = frame_.last_axis;
    const bool pairs = !frame_.in_lanes && last > frame_.first_axis && taps_of(last).count <= 2 &&
                       taps_of(last - 1).count == taps_of(last).count &&
                       (frame_.channels >= lanes_ || shrinks(last));
    const auto add = [&](int dim) {
      if (pairs && dim == last) {
        passes_.push_back({dim, dim - 1});
      } else if ((!pairs || dim != last - 1) && !taps_of(dim).is_identity()) {
        passes_.push_back({dim});
      }
    };
    for (int dim = frame_.first_axis; dim <= last; ++dim) {
      if (shrinks(dim)) add(dim);
    }
    // After a pair, the third axis would read an image that is far larger than the pair's own
    // input.
    for (int turn = 0; turn <= last - frame_.first_axis; ++turn) {
      const int dim = pairs ? frame_.first_axis + turn : last - turn;
      if (!shrinks(dim)) add(dim);
    }
    if (passes_.empty()) passes_.push_back({frame_.first_axis});
  }

  /// Calls `visit(elements, pass)` for what each pass reads, in a box with this extent.
  void for_each_source(const Dims& extent, const auto& span_of, const auto& visit) const {
    Dims image = extent;
    for (int i = passes_.size() - 1; i >= 0; --i) {
      for (const int dim : {passes_[i].dim, passes_[i].outer_dim}) {
        if (dim >= 0) image[dim] = span_of(taps_of(dim), extent[dim]);
      }
      visit(product(image), i);
    }
  }

  /// The elements in each buffer for such a box.
  Index buffered_elements(const Dims& extent, const auto& span_of) const {
    Index most = 0;
    for_each_source(extent, span_of, [&](Index elements, int pass) {
      if (pass > 0 || staged_) most = std::max(most, elements);
    });
    return most;
  }

  void cut_into_boxes(const runtime::Cpu& cpu) {
    const int rank = frame_.shape.size();
    const auto rough_span = [](const Taps& taps, Index outputs) {
      const double step = static_cast<double>(taps.inputs) / static_cast<double>(taps.outputs);
      const auto between = static_cast<Index>(step * static_cast<double>(outputs - 1));
      return std::min(between + taps.count, taps.inputs);
    };
    Dims granule = Dims::filled(rank, 1);
    granule.back() = lanes_;
    if (frame_.in_lanes) granule[frame_.last_axis] = lanes_;
    Dims block = frame_.shape;
    const bool output_is_reread = finisher_.buffered() || finisher_.passes() > 0;
    const auto shrink = [&](Index bytes, const auto& least) {
      const auto fits = [&] {
        return buffered_elements(block, rough_span) + product(block) / (output_is_reread ? 1 : 8) <=
               bytes / Index{sizeof(float)};
      };
      for (int dim = 0; dim < rank; ++dim) {
        while (block[dim] >= 2 * std::max(least(dim), granule[dim]) && !fits())
          block[dim] = round_up(ceil_div(block[dim], 2), granule[dim]);
      }
    };
    // L1 is worth no cut that repeats much of a pass or that shortens the runs. L2 is worth any.
    shrink(cpu.l1_bytes / 2, [&](int dim) -> Index {
      if (dim > frame_.last_axis) return max_size;
      if (dim == frame_.last_axis) return std::max<Index>(1024 / frame_.channels, 16);
      if (!is_axis(dim) || dim == passes_[0].dim || dim == passes_[0].outer_dim) return 1;
      return shrinks(dim) ? 4 : 16;
    });
    shrink(cpu.l2_bytes / 2, [](int) { return Index{1}; });
    grid_ = {frame_.shape, block, granule};
  }

  void count_needs() {
    const auto longest_span = [](const Taps& taps, Index outputs) {
      return taps.longest_span(outputs);
    };
    const Dims largest = grid_.largest();
    values_ = finisher_.values_layout(largest);
    runtime::ScratchLayout scratch;
    const Index elements = buffered_elements(largest, longest_span);
    for (int i = staged_ ? 0 : 1; i < std::min(passes_.size(), 3); ++i)
      buffers_[i % 2] = scratch.reserve<float>(elements + 2 * margin);
    if (finisher_.buffered()) finished_ = scratch.reserve<float>(product(largest));

    const auto outputs = static_cast<double>(product(frame_.shape));
    double moved = outputs;
    for_each_source(
        frame_.shape, [](const Taps& taps, Index) { return taps.inputs; },
        [&](Index read, int) { moved += static_cast<double>(read); });
    needs_ = {.cycles = finisher_.cycles(outputs) + loops::traffic_cycles(sizeof(float) * moved),
              .worker_bytes = scratch.bytes(),
              .heap_bytes = finisher_.heap_bytes() + table_.heap_bytes()};
    constexpr Index tap_bytes = sizeof(Index) + sizeof(double) + sizeof(float);
    for (const Axis& axis : axes_) needs_.heap_bytes += std::ssize(axis.weights) * tap_bytes;
  }

  void resample_box(const Call& call, const loops::Box& box, std::byte* scratch) const {
    const auto buffer = [&](int pass, const loops::Box& part) {
      return Image<float>{buffers_[pass % 2].in(scratch) + margin,
                          Layout::dense(DataType::float32, part.extent, part.extent.size() - 1),
                          part};
    };
    Image<const float> source{nullptr, input_, box};
    for (int dim = frame_.first_axis; dim <= frame_.last_axis; ++dim) {
      const loops::Range span = taps_of(dim).span({box.origin[dim], box.extent[dim]});
      source.box.origin[dim] = span.first;
      source.box.extent[dim] = span.count;
    }
    if (staged_) {
      const Image<float> copy = buffer(0, source.box);
      loops::copy(isa_, copy.box.extent, {call.input(0), input_, copy.box.origin},
                  {copy.data, copy.layout});
      source = {copy.data, copy.layout, copy.box};
    } else {
      source.data = call.input<float>(0) + input_.offset(source.box.origin);
    }

    for (int i = 0; i + 1 < passes_.size(); ++i) {
      loops::Box part = source.box;
      for (const int dim : {passes_[i].dim, passes_[i].outer_dim}) {
        if (dim < 0) continue;
        part.origin[dim] = box.origin[dim];
        part.extent[dim] = box.extent[dim];
      }
      const Image<float> next = buffer(i + 1, part);
      apply(passes_[i], source, next, {});
      source = {next.data, next.layout, next.box};
    }
    const loops::Finisher::Target target =
        finisher_.target(call, box.origin, finished_.in(scratch));
    apply(passes_.back(), source, {target.values, values_, box}, target.finish);
    clear_unreached(box, target.values);
    finisher_.finish(call, box, target.values, values_);
  }

  /// Weights of zero would leave NaN there, if their taps found an infinity.
  void clear_unreached(const loops::Box& box, float* values) const {
    for (int dim = frame_.first_axis; dim <= frame_.last_axis; ++dim) {
      const std::vector<Index>& unreached = taps_of(dim).unreached;
      const std::span own(std::ranges::lower_bound(unreached, box.origin[dim]),
                          std::ranges::lower_bound(unreached, box.origin[dim] + box.extent[dim]));
      if (own.empty()) continue;
      Dims slice = box.extent;
      slice[dim] = 1;
      loops::for_each_plane(
          slice, {values, values_}, {values, values_}, [&](const kernels::Plane& plane) {
            for (const Index position : own) {
              clear_plane(plane, (position - box.origin[dim]) * values_.strides[dim]);
            }
          });
    }
  }

  kernels::RunTaps run_taps(int dim, const Image<const float>& from, const Image<float>& to) const {
    if (dim < 0) return {};
    const Axis& axis = axes_[dim - frame_.first_axis];
    const Index first = to.box.origin[dim] * axis.taps.count;
    return {.outputs = to.box.extent[dim],
            .count = axis.taps.count,
            .indices = axis.taps.indices.data() + first,
            .weights = axis.weights.data() + first,
            .origin = from.box.origin[dim],
            .source_stride = from.layout.strides[dim],
            .destination_stride = to.layout.strides[dim]};
  }

  void apply(const Pass& pass, const Image<const float>& from, const Image<float>& to,
             const kernels::Finish& finish) const {
    Dims others = to.box.extent;
    others[pass.dim] = 1;
    if (pass.outer_dim >= 0) others[pass.outer_dim] = 1;
    // Calls `leaf` on planes that cover the other dimensions. With `columns`, those are all rows.
    const auto cover = [&](Index columns, const auto& leaf) {
      const auto visit = [&](const kernels::Plane& plane) {
        leaf(plane, finish.moved(static_cast<float*>(plane.destination) - to.data, 0));
      };
      loops::for_each_plane(
          others, {from.data, from.layout}, {to.data, to.layout}, [&](const kernels::Plane& plane) {
            const bool runs =
                plane.source_column_stride == 1 && plane.destination_column_stride == 1;
            if (columns == 0 && runs) {
              visit(plane);
              return;
            }
            for (Index row = 0; row < plane.rows; ++row) {
              visit({plane.columns, std::max<Index>(columns, 1),
                     static_cast<const float*>(plane.source) + row * plane.source_row_stride,
                     plane.source_column_stride, 1,
                     static_cast<float*>(plane.destination) + row * plane.destination_row_stride,
                     plane.destination_column_stride, 1});
            }
          });
    };
    if (is_in_lanes(pass)) {
      others.back() = 1;
      const kernels::LaneTaps taps =
          table_.from(to.box.origin[pass.dim], from.box.origin[pass.dim]);
      const kernels::LanesKernel kernel = kernels::lanes_kernel(isa_, taps.vectors, taps.length);
      cover(to.box.extent[pass.dim] * frame_.channels,
            [&](const auto& plane, const auto& steps) { kernel(plane, taps, steps); });
      return;
    }
    const kernels::RunTaps outer = run_taps(pass.outer_dim, from, to);
    const kernels::RunTaps inner = run_taps(pass.dim, from, to);
    const kernels::RunsKernel kernel = kernels::runs_kernel(isa_, outer.count, inner.count);
    cover(0, [&](const auto& plane, const auto& steps) { kernel(plane, outer, inner, steps); });
  }

  Isa isa_;
  Index lanes_;
  Frame frame_;
  std::vector<Axis> axes_;
  Layout input_;
  loops::Finisher finisher_;
  InlineVector<Pass, 3> passes_;
  bool staged_ = false;
  LaneTable table_;
  loops::Grid grid_;
  Layout values_;
  runtime::Slot<float> buffers_[2];  // Pass i reads buffer i % 2.
  runtime::Slot<float> finished_;
};

}  // namespace

Offer plan_separable(const Problem& problem, const runtime::Cpu& cpu) {
  if (!Taps::fit(problem)) return refuse(table_too_large);
  std::vector<Taps> taps;
  taps.reserve(3);
  for (int axis = 0; axis < problem.inputs[0].rank() - 2; ++axis) taps.emplace_back(problem, axis);
  return plan_with_taps(problem, std::move(taps), cpu);
}

Offer plan_with_taps(const Problem& problem, std::vector<Taps> taps, const runtime::Cpu& cpu) {
  const Index lanes = kernels::copy_lanes(cpu.isa);
  const Frame frame(problem, static_cast<int>(taps.size()), lanes);
  std::vector<Axis> axes;
  for (Taps& axis : taps) {
    if (axes.emplace_back(std::move(axis)).taps.count > kernels::max_taps)
      return refuse("an output has too many taps along one axis for float32 sums");
  }
  if (!LaneTable::reaches(axes.back().taps, frame.channels, lanes))
    return refuse("neighbouring outputs are too far apart in the input");
  return offer<Separable>(problem, cpu, frame, std::move(axes));
}

}  // namespace ranvier::ops
