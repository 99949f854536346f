// The gradient of 3x3 weights at stride 1 by Winograd. Both operands are transformed a tile at a
// time, and each of the 36 points sums its products over the tiles. Only those sums are transformed
// back, once for each task.

#include "kernels/winograd_gradient.h"
#include "loops/panels.h"
#include "loops/product.h"
#include "ops/conv/winograd_tiles.h"
#include "ops/conv_backward/accumulation.h"

namespace ranvier::ops::conv_backward {
namespace {

using conv::channel_dim;
using conv::column_dim;
using conv::first_axis_dim;
using conv::row_dim;
using conv::TileAxis;
using loops::Box;
using loops::Range;

constexpr kernels::WinogradAxis axis_form{4, 3};
constexpr Index side = axis_form.points();
constexpr Index points = side * side;
constexpr Index taps = 9;
constexpr Index float_bytes = sizeof(float);
// Smaller ones would fit L2, but repeat the transforms and reload the sums more often, which costs
// more than streaming these from the shared cache.
constexpr Index block_channels = 128;
constexpr Index box_tiles = 64;

class WinogradSums final : public Accumulation {
 public:
  WinogradSums(const Problem& problem, const runtime::Cpu& cpu, const Correlation& c,
               const kernels::Winograd& form)
      : Accumulation(problem, cpu, c),
        tile_(kernels::strided_tile(cpu.isa)),
        transform_image_(form.transform_inputs),
        kernels_(kernels::winograd_gradient(cpu.isa)),
        tiles_{{c.geometry.windows[1], axis_form}, {c.geometry.windows[2], axis_form}},
        blocks_(grouped_shape(), {1, block_channels, block_channels, 1, 3, 3},
                {1, 16, 16, 1, 1, 1}),
        grid_(tiles_.grid(c.geometry.pixel_shape(), box_tiles)),
        patch_(c.geometry, cpu.isa, {DataType::float32}, tiles_.positions_of(grid_.box(0)).extent,
               blocks_.largest()[2]) {
    const Index filters = blocks_.largest()[1];
    const Index inputs = blocks_.largest()[2];
    const Index tiles = tiles_per_box_ = product(grid_.largest());
    filters_stride_ = odd_lines(filters);
    inputs_stride_ = round_up(inputs, 16);
    width_ = loops::panel_width(tile_, inputs);
    factors_point_ = odd_lines(tiles * filters_stride_);
    image_point_ = odd_lines(tiles * inputs_stride_);
    products_point_ = odd_lines(filters * inputs_stride_);

    runtime::ScratchLayout scratch;
    factor_points_ = scratch.reserve<float>(points * factors_point_);
    image_points_ = scratch.reserve<float>(points * image_point_);
    products_ = scratch.reserve<float>(points * products_point_);
    sums_ = scratch.reserve<float>(taps * filters * inputs_stride_);
    zeros_ = scratch.reserve<float>(std::max(filters, inputs));
    plain_factors_ = scratch.reserve<float>(16 * filters_stride_);
    plain_image_ = scratch.reserve<float>(points * inputs_stride_);
    a_rows_ = scratch.reserve<Index>(filters);
    c_rows_ = scratch.reserve<Index>(filters);
    stage_ = scratch.reserve<std::byte>(patch_.buffer_bytes());
    factors_ = Factors(c, cpu.isa, tiles_.positions_of(grid_.box(0)).extent, filters, scratch);

    const Index panels = ceil_div(inputs, width_);
    const double products =
        static_cast<double>(points * panels) *
        loops::multiply_cycles(tile_, static_cast<double>(filters), ceil_div(inputs, panels),
                               static_cast<double>(tiles));
    const Index vectors = ceil_div(filters + inputs, tile_.lanes);
    const auto transforms = static_cast<double>(tiles * (150 + 4 * points * vectors));
    const auto ending = static_cast<double>(4 * points * filters * ceil_div(inputs, tile_.lanes));
    set_work({blocks_, grid_, tiles, scratch.bytes(),
              static_cast<double>(blocks_.count()) *
                  (ending + static_cast<double>(grid_.count()) *
                                (500 + products + transforms + patch_.cycles())),
              /*note_bytes=*/tiles});
  }

 private:
  struct Task {
    const Call& call;
    const Box& block;
    std::byte* scratch;

    Index filters() const { return block.extent[0]; }
    Index inputs() const { return block.extent[channel_dim]; }
  };

  /// Returns whether Winograd suits the tile at this place in its box, given the kernels' verdict.
  using Judge = FunctionRef<bool(Index place, bool verdict)>;

  Sums sum(const Call& call, const Box& block, Range range, std::byte* scratch) const override {
    return sum_piece(call, block, range, nullptr, scratch);
  }

  /// Whether a tile is finite, and whether a pixel dwarfs the others, depends on all the channels.
  void take_notes(const Call& call, const Box& block, Index box, std::byte* notes,
                  std::byte* scratch) const override {
    std::fill_n(zeros_.in(scratch), std::max(block.extent[0], block.extent[channel_dim]), 0.0F);
    transform({call, block, scratch}, grid_.box(box), [&](Index place, bool verdict) {
      notes[place] = std::byte{verdict};
      return true;
    });
  }

  Sums sum_piece(const Call& call, const Box& block, Range range, const std::byte* notes,
                 std::byte* scratch) const override {
    const Task task{call, block, scratch};
    const Index tap_stride = task.filters() * inputs_stride_;
    std::fill_n(sums_.in(scratch), taps * tap_stride, 0.0F);
    std::fill_n(zeros_.in(scratch), std::max(task.filters(), task.inputs()), 0.0F);
    loops::list_offsets({task.filters()}, {1}, float_bytes, 0, a_rows_.in(scratch));
    loops::list_offsets({task.filters()}, {inputs_stride_}, 1, 0, c_rows_.in(scratch));

    for (Index index = range.first; index < range.end(); ++index) {
      const Index first_note = (index - range.first) * tiles_per_box_;
      const Index tiles = transform(task, grid_.box(index), [&](Index place, bool verdict) {
        return notes == nullptr ? verdict : notes[first_note + place] != std::byte{0};
      });
      kernels::Lookahead lookahead;
      if (index + 1 < range.end())
        foresee(lookahead, call, block, tiles_.positions_of(grid_.box(index + 1)));
      kernels::Lookahead* const paced = loops::paced(lookahead, tile_, task.filters(), tiles,
                                                     points * ceil_div(task.inputs(), width_));
      for (Index point = 0; point < points; ++point) {
        multiply(task, factor_points_.in(scratch) + point * factors_point_,
                 image_points_.in(scratch) + point * image_point_, {.run_steps = tiles},
                 products_.in(scratch) + point * products_point_, index > range.first, paced);
      }
    }
    for (Index row = 0; row < tap_stride; row += inputs_stride_)
      kernels_.add_taps(products_.in(scratch) + row, products_point_, task.inputs(),
                        sums_.in(scratch) + row, tap_stride);
    return {sums_.in(scratch),
            Layout(DataType::float32, {inputs_stride_, 1, 0, 3 * tap_stride, tap_stride})};
  }

  /// `sums` gets the filters by the inputs. Spare lanes are written too, as the transform reads
  /// them.
  void multiply(const Task& task, const float* factors, const float* image,
                const loops::Depth& depth, float* sums, bool adds,
                kernels::Lookahead* lookahead = nullptr) const {
    kernels::TileArguments arguments{.a = reinterpret_cast<const std::byte*>(factors),
                                     .a_rows = a_rows_.in(task.scratch),
                                     .b_stride = inputs_stride_ * float_bytes,
                                     .b_padded = true,
                                     .c_rows = c_rows_.in(task.scratch),
                                     .rows = task.filters(),
                                     .lookahead = lookahead,
                                     .a_stride = filters_stride_ * float_bytes};
    for (Index first = 0; first < task.inputs(); first += width_) {
      arguments.b = reinterpret_cast<const std::byte*>(image + first);
      arguments.columns = std::min(width_, round_up(task.inputs() - first, tile_.lanes));
      arguments.c = sums + first;
      arguments.finish.addend = adds ? arguments.c : nullptr;
      loops::multiply(tile_, depth, arguments);
    }
  }

  /// Returns how many tiles it transformed. It adds the others' products directly.
  Index transform(const Task& task, const Box& tiles, Judge suits) const {
    const Box box = tiles_.positions_of(tiles);
    const Range channels = channels_of(task.block);
    const std::byte* const image = task.call.input(correlation().image_input);
    if (patch_.staged()) patch_.stage(geometry(), image, box, channels, stage_.in(task.scratch));
    const conv::Patch::Corner corner =
        patch_.corner(image, box, channels.first, stage_.in(task.scratch));
    const float* const factors = factors_.read(task.call, task.block, box, task.scratch);
    const float* const zeros = zeros_.in(task.scratch);
    const Index slice = task.block.origin[first_axis_dim];

    kernels::WinogradInputs window{.pixels = {},
                                   .witnesses = {},
                                   .channels = task.inputs(),
                                   .transformed = nullptr,
                                   .point_stride = image_point_};
    kernels::WinogradFactors square{.pixels = {},
                                    .channels = task.filters(),
                                    .transformed = nullptr,
                                    .point_stride = factors_point_};
    Index count = 0;
    Index place = 0;
    for_each_index(tiles.extent, [&](Dims at) {
      if (!geometry().windows[0].taps(box.origin[first_axis_dim] + at[first_axis_dim]).holds(slice))
        return;
      const TileAxis::Tile row = tiles_.down.tile(tiles.origin[row_dim] + at[row_dim]);
      const TileAxis::Tile column = tiles_.across.tile(tiles.origin[column_dim] + at[column_dim]);
      at[row_dim] = row.first_output - box.origin[row_dim];
      at[column_dim] = column.first_output - box.origin[column_dim];
      tiles_.point_at(window, patch_, corner.data,
                      corner.offset + dot(at, patch_.output_steps()) + slice * patch_.tap_step(0),
                      row, column, zeros);
      const float* const first = factors + dot(at, factors_.strides());
      const Index row_step = factors_.strides()[row_dim] * tiles_.down.window.dilation;
      const Index column_step = factors_.strides()[column_dim] * tiles_.across.window.dilation;
      for (Index i = 0; i < 4; ++i) {
        for (Index j = 0; j < 4; ++j)
          square.pixels[4 * i + j] = i < row.outputs && j < column.outputs
                                         ? first + i * row_step + j * column_step
                                         : zeros;
      }
      window.transformed = image_points_.in(task.scratch) + count * inputs_stride_;
      square.transformed = factor_points_.in(task.scratch) + count * filters_stride_;
      const bool image_suits = transform_image_(window);
      if (suits(place++, kernels_.transform_factors(square) && image_suits)) {
        ++count;
      } else {
        add_directly(task, window, square, row.outputs, column.outputs);
      }
    });
    return count;
  }

  [[gnu::noinline]] void add_directly(const Task& task, const kernels::WinogradInputs& window,
                                      const kernels::WinogradFactors& square, Index rows,
                                      Index columns) const {
    float* const factors = plain_factors_.in(task.scratch);
    float* const image = plain_image_.in(task.scratch);
    for (Index i = 0; i < std::ssize(square.pixels); ++i)
      std::copy_n(square.pixels[i], task.filters(), factors + i * filters_stride_);
    std::fill_n(image, points * inputs_stride_, 0.0F);
    for (Index i = 0; i < points; ++i)
      std::copy_n(window.pixels[i], task.inputs(), image + i * inputs_stride_);
    loops::Depth depth{.run_steps = columns};
    depth.loops[2] = {rows, 4 * filters_stride_ * float_bytes, side * inputs_stride_ * float_bytes};
    for (Index tap = 0; tap < taps; ++tap) {
      multiply(task, factors, image + (tap / 3 * side + tap % 3) * inputs_stride_, depth,
               sums_.in(task.scratch) + tap * task.filters() * inputs_stride_, true);
    }
  }

  kernels::Tile tile_;
  bool (*transform_image_)(const kernels::WinogradInputs& tile);
  kernels::WinogradGradient kernels_;
  conv::TilePlane tiles_;
  loops::Grid blocks_;
  loops::Grid grid_;  // Of tiles.
  conv::Patch patch_;
  Factors factors_;
  Index width_ = 0;
  Index tiles_per_box_ = 0;
  // In floats: between tiles, and between points.
  Index filters_stride_ = 0;
  Index inputs_stride_ = 0;
  Index factors_point_ = 0;
  Index image_point_ = 0;
  Index products_point_ = 0;
  runtime::Slot<float> factor_points_, image_points_, products_, sums_, zeros_;
  runtime::Slot<float> plain_factors_, plain_image_;
  runtime::Slot<Index> a_rows_, c_rows_;
  runtime::Slot<std::byte> stage_;
};

}  // namespace

Offer plan_winograd(const Problem& problem, const runtime::Cpu& cpu) {
  const Correlation c(problem);
  const auto form = kernels::winograd(cpu.isa, axis_form, axis_form);
  for (const loops::Window& window : std::span(c.geometry.windows).last(2)) {
    if (window.kernel != 3 || window.stride != 1 || !form)
      return refuse("it needs a 3x3 kernel at stride 1");
  }
  if (c.geometry.windows[1].dilation * c.geometry.windows[2].dilation > loops::max_chain_steps)
    return refuse("the dilation interleaves too many tiles");
  return offer<WinogradSums>(problem, cpu, c, *form);  // NOLINT(bugprone-unchecked-optional-access)
}

}  // namespace ranvier::ops::conv_backward
