// Depthwise convolution with a square kernel, a band of rows at a time.
//
// With dilation, outputs that are a period apart read the same lattice of inputs, on which they are
// a convolution with none.

#include "kernels/depthwise_square.h"

#include "loops/copy.h"
#include "ops/conv/depthwise_boxes.h"

namespace ranvier::ops::conv {
namespace {

using kernels::DepthwiseRectangle;
using loops::Box;
using loops::Window;

class SquareDepthwise final : public DepthwiseBoxes {
 public:
  SquareDepthwise(const Problem& problem, const runtime::Cpu& cpu, const Geometry& geometry,
                  const kernels::SquareDepthwiseKernel& kernel)
      : DepthwiseBoxes(problem, cpu, geometry, kernel.type,
                       [&](bool /*one_pass*/) { return choose_block(geometry, cpu, kernel); }),
        kernel_(kernel),
        periods_{period(g_.windows[1]), period(g_.windows[2])},
        fetches_ahead_(from_memory_ && values_.type == kernel.type && writes_output_ &&
                       g_.windows[1].dilation == 1 && periods_[1] == 1) {
    const Dims largest = grid_.largest();
    const Index lattices =
        std::min(periods_[0], largest[row_dim]) * std::min(periods_[1], largest[column_dim]);
    const Index bands = ceil_div(ceil_div(largest[row_dim], periods_[0]), kernel.band_rows);
    const Index sweeps = grid_.count() * largest[batch_dim] * largest[first_axis_dim] *
                         ceil_div(largest[channel_dim], kernels::copy_lanes(cpu.isa));
    const auto taps = static_cast<double>(g_.taps());
    const auto pixels = static_cast<double>(largest[row_dim] * largest[column_dim]);
    // A sweep takes one line of each pixel. Pixels half a page apart share two cache sets, and the
    // CPU's prefetcher does not bring those so far apart from memory. A strided band also has too
    // many rows for one set. Larger kernels hide all this.
    constexpr Index page = 4096;
    const Index pixel_stride = patch_.tap_step(2) * patch_.element_bytes();
    const Index row_stride = patch_.tap_step(1) * patch_.element_bytes();
    const bool stalls =
        g_.taps() < 25 &&
        (pixel_stride % (page / 2) == 0 || (from_memory_ && pixel_stride >= page / 2) ||
         (lattice_stride(g_.windows[1]) > 1 && row_stride % page == 0));
    needs_.cycles += static_cast<double>(sweeps) *
                     (pixels * ((stalls ? 5 : 0.5) + 0.5 * taps) +
                      static_cast<double>(lattices) * (taps + 10 * static_cast<double>(bands)));
  }

 private:
  /// Each vector of channels passes over a box in turn, so what the CPU's prefetcher brings for the
  /// next one must stay in L2, and so must the values for any later pass.
  static Dims choose_block(const Geometry& g, const runtime::Cpu& cpu,
                           const kernels::SquareDepthwiseKernel& kernel) {
    const Index stride = g.windows[1].stride;
    Index fitting = cpu.l2_bytes / 2 / size_of(kernel.type) / g.groups;
    // A 16-bit vector uses only part of each line, which should still be in L1 for the next.
    if (kernel.type != DataType::float32)
      fitting = std::min(fitting, cpu.l1_bytes / kernels::Lookahead::line_bytes);
    const Index pixels = fitting / (1 + stride * stride);
    const Index rows = std::min(kernel.band_rows * period(g.windows[1]), g.windows[1].output);
    // Whole rows can be fetched ahead, which a strided sweep does not do.
    const Index shortest = kernel.type != DataType::float32 && stride > 1 ? 16 : 512;
    Dims shape = g.pixel_shape();
    shape.back() =
        std::min(shape.back(), std::max<Index>(pixels / rows, shortest * period(g.windows[2])));
    Dims block = loops::trailing_block(shape, std::max(pixels, rows * shape.back()));
    if (block[row_dim] < shape[row_dim]) block[row_dim] -= block[row_dim] % rows;
    block[channel_dim] = g.groups;
    return block;
  }

  /// Output `first` of a box along an axis, and those whole periods after it.
  DepthwiseRectangle::Axis lattice(const Box& box, int axis, Index first) const {
    const int dim = first_axis_dim + axis;
    const Window& window = g_.windows[axis];
    const Index start = window.start(box.origin[dim] + first);
    const auto inputs_before = [&](Index input) {
      return ceil_div(std::max<Index>(input - start, 0), window.dilation);
    };
    const Index step = periods_[axis - 1];
    return {ceil_div(box.extent[dim] - first, step), step * values_.strides[dim],
            patch_.tap_step(axis), inputs_before(0), inputs_before(window.input)};
  }

  void convolve(const Call& /*call*/, const Box& box, const Operands& operands) const override {
    DepthwiseRectangle rectangle{};
    rectangle.input = operands.inputs.data;
    rectangle.weights = operands.weights;
    rectangle.panel_width = panels_.width();
    rectangle.panel_stride = panel_stride();
    rectangle.tap_row_stride = weights_stride(1);
    rectangle.tap_stride = weights_stride(2);
    rectangle.channels = box.extent[channel_dim];
    rectangle.rounds = rounds_in_kernel();

    const Index rows = box.extent[row_dim];
    const Dims lattices{box.extent[batch_dim], 1, box.extent[first_axis_dim],
                        std::min(periods_[0], rows), std::min(periods_[1], box.extent[column_dim])};
    for_each_index(lattices, [&](const Dims& at) {
      rectangle.down = lattice(box, 1, at[row_dim]);
      rectangle.across = lattice(box, 2, at[column_dim]);
      rectangle.first_tap = operands.inputs.offset + dot(at, patch_.output_steps());
      const Index offset = dot(at, values_.strides);
      rectangle.output = operands.values + offset * size_of(values_.type);
      rectangle.finish = operands.finish.moved(offset, 0);
      if (fetches_ahead_ && box.extent[column_dim] == g_.windows[2].output) {
        const Window& down = g_.windows[1];
        rectangle.next_inputs =
            rectangle.first_tap + ((rows - 1) * down.stride + down.kernel) * patch_.tap_step(1);
        rectangle.next_outputs = rows * values_.strides[row_dim];
      }
      kernel_.run(rectangle);
    });
  }

  kernels::SquareDepthwiseKernel kernel_;
  std::array<Index, 2> periods_;  // Down and across.
  bool fetches_ahead_;
};

}  // namespace

Offer offer_depthwise_square(const Problem& problem, const runtime::Cpu& cpu,
                             const Geometry& geometry) {
  const auto& [slices, down, across] = geometry.windows;
  if (slices.kernel > 1 || slices.before > 0 || slices.after > 0 || down.kernel != across.kernel ||
      lattice_stride(down) != lattice_stride(across)) {
    return refuse("the kernel is not a square with one stride");
  }
  if (std::max(down.before, down.after) > down.span() / 2)
    return refuse("the rows of padding are more than half the kernel");
  // Inputs that must be copied are widened on the way.
  const DataType type = geometry.channels_last() ? geometry.input.type : DataType::float32;
  const auto kernel =
      kernels::square_depthwise_kernel(cpu.isa, type, down.kernel, lattice_stride(down));
  if (!kernel) return refuse("there is no kernel for this side and stride");
  return offer<SquareDepthwise>(problem, cpu, geometry, *kernel);
}

}  // namespace ranvier::ops::conv
