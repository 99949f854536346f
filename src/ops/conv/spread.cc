// 8-bit convolution that is depthwise, or has narrow square groups. Each panel of channels sweeps
// down a strip of the image, whose last rows of inputs stay in L1 as a ring of lines of cells.
//
// Padding is spread as the input's zero point. So a window of nothing but padding gives the term
// that this zero point adds to every sum.
//
// The commonest depthwise cases need no ring: `kernels::ByteSquare` keeps its window in registers.

#include "kernels/spread.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <numeric>

#include "kernels/byte_square.h"
#include "ops/conv/depthwise_boxes.h"

namespace ranvier::ops::conv {
namespace {

using kernels::SpreadKernels;
using kernels::SpreadLine;
using kernels::SpreadRow;
using kernels::step_bytes;
using loops::Box;
using loops::Window;

/// Where the cells for a strip of outputs lie in a line. An output reads one cell for each bundle
/// of taps. Bundles share one run of cells, unless a run for each makes fewer.
struct LinePlan {
  Index bundle_taps;
  Index bundles;
  Index runs = 1;
  Index spacing;      ///< Pixels between the cells of a run.
  Index output_step;  ///< Cells between outputs.
  Index bundle_step;  ///< Cells between bundles.

  LinePlan(const Window& across, bool depthwise, Index outputs)
      : bundle_taps(depthwise ? std::min(across.kernel, step_bytes) : 1),
        bundles(ceil_div(across.kernel, bundle_taps)),
        spacing(std::gcd(across.stride, bundle_taps * across.dilation)),
        output_step(across.stride / spacing),
        bundle_step(bundle_taps * across.dilation / spacing) {
    if (run_cells(outputs) < bundles * outputs) return;
    runs = bundles;
    spacing = across.stride;
    output_step = 1;
    bundle_step = outputs;
  }

  Index run_cells(Index outputs) const {
    return (outputs - 1) * output_step + (bundles - runs) * bundle_step + 1;
  }
};

kernels::ByteSquare find_square(const Geometry& g, Isa isa) {
  const auto& [slices, down, across] = g.windows;
  if (g.group_inputs() > 1 || slices.kernel > 1 || slices.before > 0 || slices.after > 0 ||
      down.kernel != across.kernel || down.dilation > 1 || across.dilation > 1) {
    return nullptr;
  }
  return kernels::byte_square_kernel(isa, across.kernel, across.stride);
}

/// Whether the sums can go from registers to the output.
bool ends_in_registers(const kernels::IntegerEnding& ending) {
  return ending.bytes != nullptr && !ending.steps.continues && ending.weight_zeros == nullptr;
}

/// The same ending, from a later channel on.
kernels::IntegerEnding from_channel(const kernels::IntegerEnding& whole, Index channel) {
  kernels::IntegerEnding ending = whole.moved(channel);
  if (ending.weight_zeros != nullptr) ending.weight_zeros += channel;
  if (ending.multipliers != nullptr) {
    ending.multipliers += channel;
    ending.biases += channel;
  }
  return ending;
}

class Spread final : public DepthwiseBoxes {
 public:
  Spread(const Problem& problem, const runtime::Cpu& cpu, const Geometry& geometry,
         const SpreadKernels& kernels)
      : DepthwiseBoxes(
            problem, cpu, geometry, geometry.input.type,
            [&](bool one_pass) { return choose_block(geometry, cpu, one_pass); }, kernels.tile()),
        kernels_(kernels),
        square_(find_square(g_, cpu.isa)),
        depthwise_(g_.group_inputs() == 1),
        cell_steps_(ceil_div(g_.group_inputs(), step_bytes)),
        lines_(g_.windows[0].kernel * g_.windows[1].kernel),
        period_(period(g_.windows[1])),
        new_lines_(std::min(lattice_stride(g_.windows[1]), g_.windows[1].kernel)),
        strip_(choose_strip(cpu)),
        line_(g_.windows[2], depthwise_, strip_),
        line_cells_(line_.runs * line_.run_cells(strip_)),
        step_count_(lines_ * line_.bundles * cell_steps_) {
    runtime::ScratchLayout scratch;
    scratch.reserve<std::byte>(needs_.worker_bytes);
    ring_ = scratch.reserve<std::byte>(checked_product(
        checked_product(lines_, line_cells_) + kernels::max_spread_outputs * line_.output_step,
        cell_bytes()));
    steps_ = scratch.reserve<Index>(step_count_);
    ones_ = scratch.reserve<std::int32_t>(step_count_ * panels_.width());
    if (!depthwise_) regrouped_ = scratch.reserve<std::int32_t>(step_count_ * panels_.width());
    sums_ = scratch.reserve<std::int32_t>(2 * strip_ * kernels.max_channels());
    offsets_ = scratch.reserve<std::int32_t>(2 * kernels.max_channels());
    output_offsets_ = scratch.reserve<Index>(strip_);
    needs_.worker_bytes = scratch.bytes();

    needs_.cycles += estimate_cycles();
  }

 private:
  /// Each panel takes part of every pixel, so the box should stay in L2 for the next panel.
  static Dims choose_block(const Geometry& g, const runtime::Cpu& cpu, bool one_pass) {
    const Index channels = g.output_shape[channel_dim];
    const auto step = [&](int axis) { return std::min(g.windows[axis].stride, cpu.l2_bytes); };
    const Index channel_bytes = step(1) * step(2) + (one_pass ? 1 : 4);
    const Index pixels = std::max<Index>(cpu.l2_bytes / 2 / channels / channel_bytes, 256);
    Dims shape = g.pixel_shape();
    shape.back() = std::min(shape.back(), pixels / std::min<Index>(g.windows[1].output, 16));
    Dims block = loops::trailing_block(shape, pixels);
    block[channel_dim] = channels;
    return block;
  }

  Index cell_bytes() const {
    return cell_steps_ * kernels_.cell_step_bytes(panels_.columns(0).count);
  }

  Index choose_strip(const runtime::Cpu& cpu) const {
    const Index outputs = grid_.largest().back();
    const LinePlan whole(g_.windows[2], depthwise_, outputs);
    const Index fitting = cpu.l1_bytes * 5 / 8 / lines_ / cell_bytes() * outputs /
                          (whole.runs * whole.run_cells(outputs));
    const Index even = ceil_div(outputs, ceil_div(outputs, std::max<Index>(fitting, 16)));
    return std::min(round_up(even, kernels::max_spread_outputs), outputs);
  }

  double estimate_cycles() const {
    const Index outputs = g_.windows[2].output;
    const Index rows = product(g_.pixel_shape()) / outputs * ceil_div(outputs, strip_);
    const auto spread_steps =
        static_cast<double>(g_.windows[0].kernel * new_lines_ * line_cells_ * cell_steps_);
    // Each depthwise product has a load of its own.
    const double per_spread = depthwise_ ? 2 : 0.5;
    const double per_step = depthwise_ ? 0.9 : 0.6;
    const double per_vector =
        kernels_.parts *
            (per_spread * spread_steps + per_step * static_cast<double>(strip_ * step_count_)) +
        3 * static_cast<double>(strip_);
    const auto vectors = static_cast<double>(panels_.count() * SpreadKernels::max_vectors);
    return static_cast<double>(rows) *
           (60 * static_cast<double>(panels_.count()) + vectors * per_vector) *
           (square_ != nullptr && requantizer_.stores_output() ? 0.5 : 1);
  }

  /// What a panel's sweeps share.
  struct Sweep {
    SpreadLine line;
    SpreadRow row;
    kernels::IntegerEnding ending;
    kernels::Finish finish;
    std::byte* values;
    std::byte* scratch;
    Index cell_bytes;
  };

  void convolve(const Call& /*call*/, const Box& box, const Operands& operands) const override {
    if (square_ != nullptr && ends_in_registers(operands.ending)) {
      slide(box, operands);
      return;
    }
    std::byte* const scratch = operands.scratch;
    if (operands.ending.weight_zeros != nullptr) mark_taps(ones_.in(scratch));
    for (Index output = 0; output < strip_; ++output)
      output_offsets_.in(scratch)[output] = output * values_.strides.back();
    const Dims sweeps{box.extent[batch_dim], 1, box.extent[first_axis_dim],
                      std::min(period_, box.extent[row_dim]), ceil_div(box.extent.back(), strip_)};
    for (Index panel = 0; panel * panels_.width() < box.extent[channel_dim]; ++panel) {
      Sweep sweep = start_panel(box, operands, panel);
      for_each_index(sweeps, [&](Dims at) {
        at.back() *= strip_;
        sweep_strip(sweep, box, at, operands.inputs.offset + dot(at, patch_.output_steps()));
      });
    }
  }

  std::uint8_t flip() const { return g_.input.type == DataType::int8 ? 0x80 : 0; }

  void slide(const Box& box, const Operands& operands) const {
    const auto axis = [&](int index) -> kernels::ByteRectangle::Axis {
      const int dim = first_axis_dim + index;
      const Window& window = g_.windows[index];
      return {box.extent[dim], window.stride,          window.start(box.origin[dim]),
              window.input,    patch_.tap_step(index), values_.strides[dim]};
    };
    kernels::ByteRectangle rectangle{};
    rectangle.flip = flip();
    rectangle.down = axis(1);
    rectangle.across = axis(2);
    for_each_index({box.extent[batch_dim], 1, box.extent[first_axis_dim]}, [&](const Dims& at) {
      rectangle.offset = operands.inputs.offset + dot(at, patch_.output_steps());
      const kernels::IntegerEnding image = operands.ending.moved(dot(at, values_.strides));
      const float* weights = operands.weights;
      for (Index first = 0; first < box.extent[channel_dim]; first += panels_.width()) {
        const kernels::IntegerEnding ending = from_channel(image, first);
        rectangle.input = reinterpret_cast<const std::uint8_t*>(operands.inputs.data) + first;
        rectangle.weights = reinterpret_cast<const std::int32_t*>(weights);
        rectangle.channels = std::min(panels_.width(), box.extent[channel_dim] - first);
        rectangle.ending = &ending;
        square_(rectangle);
        weights += panel_stride();
      }
    });
  }

  /// Weights of one, with which each sum is that of its inputs.
  void mark_taps(std::int32_t* ones) const {
    for (Index step = 0; step < step_count_; ++step) {
      const Index taps = depthwise_ ? g_.windows[2].kernel - step % line_.bundles * step_bytes : 4;
      std::fill_n(ones + step * panels_.width(), panels_.width(),
                  0x01010101 >> (8 * std::max<Index>(step_bytes - taps, 0)));
    }
  }

  Sweep start_panel(const Box& box, const Operands& operands, Index panel) const {
    const Index first = panel * panels_.width();
    const Index channels = std::min(panels_.width(), box.extent[channel_dim] - first);
    const Index cell_bytes = cell_steps_ * kernels_.cell_step_bytes(channels);
    const Window& across = g_.windows[2];
    std::byte* const scratch = operands.scratch;
    std::int32_t* const offsets = offsets_.in(scratch);
    std::fill_n(offsets, 2 * kernels_.max_channels(), 0);

    Sweep sweep{{},
                {},
                from_channel(operands.ending, first),
                operands.finish.moved(0, first),
                operands.values + first * size_of(values_.type),
                scratch,
                cell_bytes};
    sweep.line.input = reinterpret_cast<const std::uint8_t*>(operands.inputs.data) + first;
    sweep.line.cell_step = patch_.output_steps().back() / line_.output_step;
    sweep.line.tap_step = patch_.tap_step(2);
    sweep.line.ahead = period_ * patch_.output_steps()[row_dim];
    sweep.line.spacing = line_.spacing;
    sweep.line.dilation = across.dilation;
    sweep.line.taps = line_.bundle_taps;
    sweep.line.group_width = g_.group_inputs();
    sweep.line.channels = channels;
    sweep.line.flip = flip();
    sweep.line.zero = static_cast<std::uint8_t>(operands.ending.input_zero);
    sweep.row.cells = ring_.in(scratch);
    sweep.row.steps = steps_.in(scratch);
    sweep.row.step_count = step_count_;
    sweep.row.weights =
        reinterpret_cast<const std::int32_t*>(operands.weights + panel * panel_stride());
    if (!depthwise_) {
      kernels_.regroup(sweep.row.weights, step_count_, regrouped_.in(scratch));
      sweep.row.weights = regrouped_.in(scratch);
    }
    sweep.row.channels = channels;
    sweep.row.offsets = offsets;
    sweep.row.bytes_stride = values_.strides.back();
    sweep.row.sums = sums_.in(scratch);

    kernels::IntegerEnding& ending = sweep.ending;
    ending.offsets = offsets + kernels_.max_channels();
    if (ending.input_zero != 0) {
      sum_padding(sweep);
      std::transform(sweep.row.sums, sweep.row.sums + channels, offsets, std::negate());
    }
    sweep.row.output_step = line_.output_step * cell_bytes;
    return sweep;
  }

  void sum_padding(Sweep& sweep) const {
    sweep.line.cells = ring_.in(sweep.scratch);
    sweep.line.count = sweep.row.outputs = 1;
    kernels_.spread(sweep.line);
    std::fill_n(steps_.in(sweep.scratch), step_count_, 0);
    sum_row(sweep);
  }

  /// The outputs of the strip that starts `at` a place in the box, in the rows that are whole
  /// periods apart. `first_tap` is the offset of that place's window.
  void sweep_strip(Sweep& sweep, const Box& box, const Dims& at, Index first_tap) const {
    const auto& [slices, down, across] = g_.windows;
    const Index outputs = std::min(strip_, box.extent.back() - at.back());
    // A staged patch holds nothing beyond these windows, but a cell may have taps to spare.
    const Index start = across.start(box.origin.back() + at.back());
    const Index inside =
        std::min(across.input, start + (outputs - 1) * across.stride + across.span());
    const loops::Range slices_inside = slices.taps(box.origin[first_axis_dim] + at[first_axis_dim]);
    const Index line_bytes = line_cells_ * sweep.cell_bytes;
    sweep.line.count = line_.run_cells(outputs);
    sweep.row.outputs = outputs;

    Index output = dot(at, values_.strides);
    Index oldest = 0;  // The ring's line for the first row of taps.
    Index first_new = 0;
    for (Index y = at[row_dim]; y < box.extent[row_dim]; y += period_) {
      const Index top = down.start(box.origin[row_dim] + y);
      Index* step = steps_.in(sweep.scratch);
      for (Index slice = 0; slice < slices.kernel; ++slice) {
        for (Index tap = 0; tap < down.kernel; ++tap) {
          const Index line = slice * down.kernel + wrapped(oldest + tap);
          step = list_steps(step, line * line_bytes, sweep.cell_bytes);
          if (tap < first_new) continue;
          const Index row = top + tap * down.dilation;
          sweep.line.inside =
              slices_inside.holds(slice) && row >= 0 && row < down.input ? inside : 0;
          spread_line(sweep, start,
                      first_tap + slice * patch_.tap_step(0) + tap * patch_.tap_step(1),
                      ring_.in(sweep.scratch) + line * line_bytes);
        }
      }
      finish_row(sweep, output);
      oldest = wrapped(oldest + new_lines_);
      first_new = down.kernel - new_lines_;
      first_tap += sweep.line.ahead;
      output += period_ * values_.strides[row_dim];
    }
  }

  Index wrapped(Index line) const {
    return line < g_.windows[1].kernel ? line : line - g_.windows[1].kernel;
  }

  Index* list_steps(Index* step, Index line, Index cell_bytes) const {
    const Index bytes = cell_bytes >> std::countr_zero(static_cast<unsigned>(cell_steps_));
    for (Index bundle = 0; bundle < line_.bundles; ++bundle) {
      for (Index within = 0; within < cell_bytes; within += bytes)
        *step++ = line + bundle * line_.bundle_step * cell_bytes + within;
    }
    return step;
  }

  void spread_line(Sweep& sweep, Index start, Index offset, std::byte* cells) const {
    SpreadLine& line = sweep.line;
    for (Index run = 0; run < line_.runs; ++run) {
      const Index tap = run * line_.bundle_taps;
      line.first = start + tap * line.dilation;
      line.offset = offset + tap * line.tap_step;
      line.cells = cells + run * line_.bundle_step * sweep.cell_bytes;
      kernels_.spread(line);
    }
  }

  void sum_row(const Sweep& sweep) const {
    kernels_.multiply(sweep.row);
    if (sweep.ending.weight_zeros == nullptr) return;
    SpreadRow inputs = sweep.row;
    inputs.weights = ones_.in(sweep.scratch);
    inputs.offsets = sweep.ending.offsets;
    inputs.sums += strip_ * kernels_.max_channels();
    kernels_.multiply(inputs);
    kernels_.subtract_scaled(sweep.row, inputs.sums, sweep.ending.weight_zeros);
  }

  void finish_row(Sweep& sweep, Index output) const {
    const kernels::IntegerEnding ending = sweep.ending.moved(output);
    if (ends_in_registers(ending) && sweep.row.channels == panels_.width()) {
      sweep.row.ending = &ending;
      kernels_.multiply(sweep.row);
      sweep.row.ending = nullptr;
      return;
    }
    sum_row(sweep);
    ending.requantize(sweep.row.sums, kernels_.max_channels(),
                      {.c = reinterpret_cast<float*>(sweep.values + output * size_of(values_.type)),
                       .c_rows = output_offsets_.in(sweep.scratch),
                       .rows = sweep.row.outputs,
                       .columns = sweep.row.channels,
                       .finish = sweep.finish.moved(output, 0),
                       .integers = &ending});
  }

  SpreadKernels kernels_;
  kernels::ByteSquare square_;  // It takes over where there is one, if the ending suits it.
  bool depthwise_;
  Index cell_steps_;
  Index lines_;
  Index period_;
  Index new_lines_;  // Of each slice, for each row of outputs but the first.
  Index strip_;
  LinePlan line_;
  Index line_cells_;
  Index step_count_;
  runtime::Slot<std::byte> ring_;
  runtime::Slot<Index> steps_;
  runtime::Slot<std::int32_t> ones_;
  runtime::Slot<std::int32_t> regrouped_;
  runtime::Slot<std::int32_t> sums_;     // A row's, then those of its inputs.
  runtime::Slot<std::int32_t> offsets_;  // A panel's, then as many zeros.
  runtime::Slot<Index> output_offsets_;
};

}  // namespace

Offer plan_spread(const Problem& problem, const runtime::Cpu& cpu) {
  const Geometry g(problem);
  const SpreadKernels kernels = kernels::spread_kernels(cpu.isa, g.group_inputs() > 1);
  const Index width = g.group_inputs();
  if (g.groups == 1 || g.group_outputs() != width || width == 2 || width > kernels.max_channels() ||
      !std::has_single_bit(static_cast<std::uint64_t>(width))) {
    return refuse("it needs square groups of 1, or of a power of two from 4 to a vector's bytes");
  }
  return offer<Spread>(problem, cpu, g, kernels);
}

}  // namespace ranvier::ops::conv
