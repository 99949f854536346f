// Depthwise convolution, a row of outputs at a time.

#include "kernels/depthwise.h"

#include <array>

#include "loops/copy.h"
#include "loops/product.h"
#include "ops/conv/conv.h"
#include "ops/conv/patch.h"
#include "runtime/scratch.h"

namespace ranvier::ops::conv {
namespace {

using kernels::DepthwiseRow;
using loops::Box;
using loops::max_chain_steps;
using loops::Range;

class Depthwise final : public Computation {
 public:
  Depthwise(const Problem& problem, const runtime::Cpu& cpu, const Geometry& geometry)
      : g_(geometry),
        kernel_(kernels::depthwise_kernel(cpu.isa, g_.windows[2].kernel, g_.windows[2].stride)),
        finisher_(problem, cpu.isa, g_.frame()),
        panels_(
            kernels::lanewise_tile(cpu.isa, {}), cpu.isa,
            {g_.weights, g_.weights_shape, filter_dim, channel_dim, 1, problem.constant_weights}),
        grid_(choose_grid(cpu)),
        patch_(g_, cpu.isa, grid_.largest(), grid_.largest()[channel_dim]),
        values_(finisher_.values_layout(grid_.largest())) {
    panels_.read_as_one_array();
    // Strips read in an order that the CPU's prefetcher follows from the shared cache, but not from
    // memory.
    from_memory_ =
        !patch_.staged() &&
        problem.inputs[0].byte_count() + problem.outputs[0].byte_count() > 8 * cpu.l2_bytes;
    runtime::ScratchLayout scratch;
    stage_ = scratch.reserve<float>(patch_.buffer_size());
    if (finisher_.buffered()) buffer_ = scratch.reserve<float>(product(grid_.largest()));

    const auto outputs = static_cast<double>(product(g_.output_shape));
    const auto rows =
        static_cast<double>(product(g_.pixel_shape())) / static_cast<double>(g_.windows[2].output);
    const double taps = g_.windows[0].mean_taps() * g_.windows[1].mean_taps() *
                        static_cast<double>(g_.windows[2].kernel);
    const double vectors =
        rows * static_cast<double>(round_up(g_.windows[2].output, 8) *
                                   ceil_div(g_.groups, kernels::copy_lanes(cpu.isa)));
    const double cycles = 50 * rows + vectors * (1 + 0.5 * taps) + finisher_.cycles(outputs) +
                          static_cast<double>(grid_.count()) * (150 + patch_.cycles()) +
                          (problem.constant_weights ? 0 : panels_.pack_cycles());
    needs_ = {cycles, scratch.bytes(), panels_.packed_bytes(), panels_.form(),
              finisher_.heap_bytes()};
  }

  void pack(const std::byte* weights, std::byte* packed, const runtime::Team& team) const override {
    panels_.pack_ahead(weights, packed, team);
  }

  void run(const Call& call) const override {
    const loops::Grid grid = grid_.refined(call.team.wanted_tasks(), first_axis_dim);
    call.team.for_each(grid.count(), [&](Index task, runtime::Worker& worker) {
      run_box(call, grid.box(task), worker.scratch);
    });
  }

 private:
  /// A box has few enough channels for its rows of inputs to stay in L1 from one row of outputs to
  /// the next, unless the image is too large for L2 and is best read in order. Copies and passes
  /// also want the whole box in cache, and do best on long rows.
  loops::Grid choose_grid(const runtime::Cpu& cpu) const {
    const bool planar = !g_.channels_last() || finisher_.buffered();
    const Index window_bytes =
        (g_.windows[1].kernel + 1) * std::max<Index>(g_.windows[2].input, 1) * Index{sizeof(float)};
    const Index image = g_.windows[1].input * g_.windows[2].input * g_.groups;
    const Index wanted = planar ? 0
                         : image * g_.output_shape[batch_dim] > cpu.l2_bytes / 4
                             ? g_.groups
                             : cpu.l1_bytes / 2 / window_bytes;
    const Index channels = std::min(g_.groups, std::max(wanted, panels_.width()));
    const bool one_pass = !planar && finisher_.passes() == 0;
    const Index pixels =
        std::max<Index>((one_pass ? cpu.l2_bytes : cpu.l2_bytes / 32) / channels, 8);
    Dims shape = g_.pixel_shape();
    if (planar)
      shape.back() = std::min(
          shape.back(), std::max<Index>(pixels / std::min<Index>(g_.windows[1].output, 8), 64));
    Dims block = loops::trailing_block(shape, pixels);
    block[channel_dim] = channels;
    return {g_.output_shape, block, {1, panels_.width(), 1, 1, 1}};
  }

  void run_box(const Call& call, const Box& box, std::byte* scratch) const {
    const Range channels{box.origin[channel_dim], box.extent[channel_dim]};
    if (patch_.staged()) patch_.stage(g_, call.input<float>(0), box, channels, stage_.in(scratch));
    const Patch::Corner corner =
        patch_.corner(call.input<float>(0), box, channels.first, stage_.in(scratch));
    const loops::Finisher::Target target = finisher_.target(call, box.origin, buffer_.in(scratch));
    kernels::TileArguments panel;
    panels_.select(channels.first / panels_.width(),
                   {call.input(weights_input), call.packed, nullptr}, panel);

    const loops::Window& across = g_.windows[2];
    const Index start = across.start(box.origin.back());
    DepthwiseRow row{};
    row.input = corner.data;
    row.pixel_stride = patch_.tap_step(2);
    row.first_inside = -start;
    row.end_inside = across.input - start;
    row.weights = reinterpret_cast<const float*>(panel.b);
    row.panel_width = panels_.width();
    row.panel_stride = panels_.panel_stride_bytes() / kernels::step_bytes;
    row.tap_stride = weights_stride(2);
    row.kernel_width = across.kernel;
    row.channels = channels.count;
    row.output_stride = values_.strides.back();
    row.outputs = box.extent.back();

    const loops::Window& down = g_.windows[1];
    // Where chains are cut must not depend on which rows go together.
    const bool in_pairs =
        kernel_.takes_two_rows && down.dilation == 1 && down.kernel > down.stride &&
        g_.windows[0].kernel * (down.kernel + down.stride) * across.kernel <= max_chain_steps;
    const Index step = in_pairs ? 2 : 1;
    for_each_index({box.extent[batch_dim], 1, box.extent[first_axis_dim]}, [&](const Dims& at) {
      const Range slices = g_.windows[0].taps(box.origin[first_axis_dim] + at[first_axis_dim]);
      for (Index y = 0; y < box.extent[row_dim]; y += step) {
        const auto [values, finish] =
            target.moved(dot(at, values_.strides) + y * values_.strides[row_dim], 0);
        kernels::Lookahead lookahead;
        if (from_memory_) row.lookahead = foresee_rows(lookahead, call, box, at, y + step, step);
        row.output = values;
        row.second_row = in_pairs && y + 1 < box.extent[row_dim] ? values_.strides[row_dim] : 0;
        run_rows(
            row, finish,
            corner.offset + dot(at, patch_.output_steps()) + y * patch_.output_steps()[row_dim],
            slices, box.origin[row_dim] + y);
      }
    });
    finisher_.finish(call, box, target.values, values_);
  }

  /// Adds what `count` rows of outputs from `y` read and the rows before them do not, and those
  /// rows.
  kernels::Lookahead* foresee_rows(kernels::Lookahead& lookahead, const Call& call, Box box,
                                   const Dims& at, Index y, Index count) const {
    for (int dim = 0; dim < row_dim; ++dim) {
      box.origin[dim] += at[dim];
      box.extent[dim] = dim == channel_dim ? box.extent[dim] : 1;
    }
    box.origin[row_dim] += y;
    box.extent[row_dim] = std::min(count, g_.windows[1].output - box.origin[row_dim]);
    if (box.extent[row_dim] <= 0) return nullptr;
    g_.foresee_inputs(lookahead, call.input<float>(0), box,
                      {box.origin[channel_dim], box.extent[channel_dim]}, true);
    finisher_.foresee(lookahead, call, box);
    lookahead.pace(ceil_div(box.extent.back(), 8) * ceil_div(box.extent[channel_dim], 16));
    return &lookahead;
  }

  Index weights_stride(int axis) const {
    return panels_.stride_bytes(first_axis_dim + axis) / kernels::step_bytes;
  }

  /// Output row `y`, and the next if `row` has a second. `input` is the offset of the first tap.
  void run_rows(DepthwiseRow row, const kernels::Finish& finish, Index input, Range slices,
                Index y) const {
    const loops::Window& down = g_.windows[1];
    const Index shift = row.second_row == 0 ? 0 : down.stride;
    const Range upper = down.taps(y);
    const Range lower = row.second_row == 0 ? Range{0, 0} : down.taps(y + 1);
    const Index line_stride = weights_stride(1);
    std::array<DepthwiseRow::Taps, max_chain_steps> taps;  // NOLINT(*-member-init)
    row.taps = taps.data();
    row.finish.addend = finish.addend;
    for (Index slice = slices.first; slice < slices.end(); ++slice) {
      for (Index line = 0; line < down.kernel + shift; ++line) {
        const std::array used{upper.holds(line), lower.holds(line - shift)};
        if (!used[0] && !used[1]) continue;
        // A long sum goes in chains, each added to the one before.
        if ((row.tap_rows + 1) * row.kernel_width > max_chain_steps) {
          kernel_.run(row);
          row.finish.addend = row.output;
          row.tap_rows = 0;
        }
        const Index weights = slice * weights_stride(0) + line * line_stride;
        taps[row.tap_rows++] = {input + slice * patch_.tap_step(0) + line * patch_.tap_step(1),
                                used,
                                {weights, weights - shift * line_stride}};
      }
    }
    row.finish = {finish.bias, row.finish.addend, finish.clamps, finish.lower, finish.upper};
    kernel_.run(row);
  }

  Geometry g_;
  kernels::DepthwiseKernel kernel_;
  loops::Finisher finisher_;
  loops::Panels panels_;
  loops::Grid grid_;
  Patch patch_;
  Layout values_;
  bool from_memory_ = false;

  runtime::Slot<float> stage_;
  runtime::Slot<float> buffer_;
};

}  // namespace

Offer plan_depthwise(const Problem& problem, const runtime::Cpu& cpu) {
  const TensorDesc& weights = problem.inputs[weights_input];
  const Index groups = std::get<ConvOptions>(problem.options).groups;
  if (groups == 1 || weights.size(0) != groups || weights.size(1) != 1)
    return refuse("it needs groups of one input and one output");
  const Geometry geometry(problem);
  const loops::Window& across = geometry.windows[2];
  if (across.kernel == 1 || across.stride > 2 || across.dilation > 1)
    return refuse("windows do not slide over each other along the width");
  if (across.kernel > max_chain_steps ||
      geometry.taps() / across.kernel > max_chain_steps / across.kernel * loops::max_float_chains) {
    return refuse("the kernel is too large to sum in float32");
  }
  return offer<Depthwise>(problem, cpu, geometry);
}

}  // namespace ranvier::ops::conv
