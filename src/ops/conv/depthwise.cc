// Depthwise convolution, a row of outputs at a time.

#include "kernels/depthwise.h"

#include <array>

#include "loops/copy.h"
#include "loops/product.h"
#include "ops/conv/depthwise_boxes.h"

namespace ranvier::ops::conv {
namespace {

using kernels::DepthwiseRow;
using loops::Box;
using loops::max_chain_steps;
using loops::Range;

class Depthwise final : public DepthwiseBoxes {
 public:
  Depthwise(const Problem& problem, const runtime::Cpu& cpu, const Geometry& geometry)
      : DepthwiseBoxes(problem, cpu, geometry, DataType::float32,
                       [&](bool one_pass) { return choose_block(geometry, cpu, one_pass); }),
        kernel_(kernels::depthwise_kernel(cpu.isa, g_.windows[2].kernel, g_.windows[2].stride)) {
    const auto rows =
        static_cast<double>(product(g_.pixel_shape())) / static_cast<double>(g_.windows[2].output);
    const double taps = g_.windows[0].mean_taps() * g_.windows[1].mean_taps() *
                        static_cast<double>(g_.windows[2].kernel);
    const double vectors =
        rows * static_cast<double>(round_up(g_.windows[2].output, 8) *
                                   ceil_div(g_.groups, kernels::copy_lanes(cpu.isa)));
    needs_.cycles += 50 * rows + vectors * (1.5 + 0.6 * taps);
  }

 private:
  /// A box has few enough channels for its rows of inputs to stay in L1 from one row of outputs to
  /// the next, unless the image is too large for L2 and is best read in order. Passes also want the
  /// whole box in cache.
  static Dims choose_block(const Geometry& g, const runtime::Cpu& cpu, bool one_pass) {
    const Index window_bytes =
        (g.windows[1].kernel + 1) * std::max<Index>(g.windows[2].input, 1) * Index{sizeof(float)};
    const Index image = g.windows[1].input * g.windows[2].input * g.groups;
    const Index channels =
        image * g.output_shape[batch_dim] > cpu.l2_bytes / 4
            ? g.groups
            : std::min(g.groups, std::max<Index>(cpu.l1_bytes / 2 / window_bytes, 64));
    // Two rows' inputs stay in L2, beside those that are fetched for the next two.
    const Index column_bytes = (g.windows[1].kernel + 3 * g.windows[1].stride) *
                               g.windows[2].stride * channels * Index{sizeof(float)};
    Dims shape = g.pixel_shape();
    shape.back() = std::min(shape.back(), std::max<Index>(cpu.l2_bytes / 2 / column_bytes, 16));
    Dims block = loops::trailing_block(
        shape, std::max<Index>((one_pass ? cpu.l2_bytes : cpu.l2_bytes / 32) / channels, 8));
    block[channel_dim] = channels;
    return block;
  }

  void convolve(const Call& call, const Box& box, const Operands& operands) const override {
    const loops::Window& across = g_.windows[2];
    const Index start = across.start(box.origin.back());
    DepthwiseRow row{};
    row.input = reinterpret_cast<const float*>(operands.inputs.data);
    row.pixel_stride = patch_.tap_step(2);
    row.first_inside = -start;
    row.end_inside = across.input - start;
    row.weights = operands.weights;
    row.panel_width = panels_.width();
    row.panel_stride = panel_stride();
    row.tap_stride = weights_stride(2);
    row.kernel_width = across.kernel;
    row.channels = box.extent[channel_dim];
    row.output_stride = values_.strides.back();
    row.outputs = box.extent.back();

    const loops::Window& down = g_.windows[1];
    // Where chains are cut must not depend on which rows go together.
    const bool in_pairs =
        kernel_.takes_two_rows && down.dilation == 1 && down.kernel > down.stride &&
        g_.windows[0].kernel * (down.kernel + down.stride) * across.kernel <= max_chain_steps;
    const Index step = in_pairs ? 2 : 1;
    const loops::Finisher::Target target{reinterpret_cast<float*>(operands.values),
                                         operands.finish};
    for_each_index({box.extent[batch_dim], 1, box.extent[first_axis_dim]}, [&](const Dims& at) {
      const Range slices = g_.windows[0].taps(box.origin[first_axis_dim] + at[first_axis_dim]);
      for (Index y = 0; y < box.extent[row_dim]; y += step) {
        const auto [values, finish] =
            target.moved(dot(at, values_.strides) + y * values_.strides[row_dim], 0);
        kernels::Lookahead lookahead;
        if (from_memory_) row.lookahead = foresee_rows(lookahead, call, box, at, y + step, step);
        row.output = values;
        row.second_row = in_pairs && y + 1 < box.extent[row_dim] ? values_.strides[row_dim] : 0;
        run_rows(row, finish,
                 operands.inputs.offset + dot(at, patch_.output_steps()) +
                     y * patch_.output_steps()[row_dim],
                 slices, box.origin[row_dim] + y);
      }
    });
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
    g_.foresee_inputs(lookahead, call.input(0), box,
                      {box.origin[channel_dim], box.extent[channel_dim]}, true);
    finisher_.foresee(lookahead, call, box);
    lookahead.pace(ceil_div(box.extent.back(), 8) * ceil_div(box.extent[channel_dim], 16));
    return &lookahead;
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

  kernels::DepthwiseKernel kernel_;
};

}  // namespace

Offer offer_depthwise(const Problem& problem, const runtime::Cpu& cpu, const Geometry& geometry) {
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
