// The weights' gradient as a product whose depth is the positions. A box's factors and its windows
// are matrices with a row for each position, and either may be the broadcast one. Float32 windows
// that are broadcast are read where they lie in the patch; any others are copied.

#include <array>

#include "kernels/pairs.h"
#include "loops/copy.h"
#include "loops/panels.h"
#include "loops/product.h"
#include "ops/conv/patch.h"
#include "ops/conv_backward/accumulation.h"

namespace ranvier::ops::conv_backward {
namespace {

using conv::channel_dim;
using conv::first_axis_dim;
using loops::Box;
using loops::Range;

/// The tile for these operands. One of pairs takes A with a row for each of its own rows instead.
kernels::Tile tile_for(Isa isa, DataType type) {
  const kernels::Tile own = kernels::broadcast_tile(isa, type);
  return own.type == DataType::float32 ? kernels::strided_tile(isa) : own;
}

bool has_padding(const conv::Geometry& g) {
  return std::ranges::any_of(g.windows, [](const loops::Window& window) {
    return window.before > 0 || window.start(window.output - 1) + window.span() > window.input;
  });
}

/// The distance between an image's pixels, if they are a float32 matrix with a row for each.
std::optional<Index> row_stride(const Layout& image, const Dims& pixels) {
  if (image.type != DataType::float32 || image.blocked() || image.strides[channel_dim] != 1)
    return {};
  const Index stride = image.strides.back();
  Index next = stride;
  for (int dim = pixels.size() - 1; dim >= 0; next *= pixels[dim--]) {
    if (pixels[dim] > 1 && image.strides[dim] != next) return {};
  }
  return stride > 0 ? std::optional(stride) : std::nullopt;
}

class DirectSums final : public Accumulation {
 public:
  DirectSums(const Problem& problem, const runtime::Cpu& cpu, const Correlation& c, bool swapped)
      : Accumulation(problem, cpu, c), tile_(tile_for(cpu.isa, c.factors.type)), swapped_(swapped) {
    const conv::Geometry& g = c.geometry;
    const loops::Grid boxes(
        g.pixel_shape(),
        loops::trailing_block(g.pixel_shape(), loops::max_chain_steps * tile_.step_elements()));
    const loops::Grid blocks = choose_blocks(cpu);
    const Dims block = blocks.largest();
    // Windows that overlap would otherwise each be converted or transposed anew.
    if (has_padding(g) || g.input.blocked() || (g.taps() > 1 && !g.channels_last()))
      patch_.emplace(g, cpu.isa, conv::Patch::Format{tile_.type}, boxes.largest(), block[2], true);

    const Index filters = block[1];
    const Index weights = product(block) / filters;
    const Index rows = swapped ? weights : filters;
    const Index columns = swapped ? filters : weights;
    const Index steps = ceil_div(product(boxes.largest()), tile_.step_elements());
    a_stride_ = paired() ? 2 * odd_lines(steps) : odd_lines(rows);
    b_stride_ = odd_lines(ceil_div(columns, tile_.step_elements())) * tile_.step_elements();
    c_stride_ = round_up(columns, 16);
    width_ = loops::panel_width(tile_, columns);

    choose_in_place(rows);
    if (swapped && !paired() && !a_in_place_)
      read_windows_in_patch(cpu.isa, boxes.largest(), block[2]);

    runtime::ScratchLayout scratch;
    a_ = scratch.reserve<std::byte>(
        a_in_place_ ? 0 : (paired() ? rows : steps) * a_stride_ * size_of(tile_.type));
    b_ = scratch.reserve<std::byte>(b_in_place_ ? 0 : steps * b_stride_ * kernels::step_bytes);
    c_ = scratch.reserve<float>(rows * c_stride_);
    a_rows_ = scratch.reserve<Index>(rows);
    c_rows_ = scratch.reserve<Index>(rows);
    if (paired()) panel_ = scratch.reserve<std::byte>(steps * width_ * kernels::step_bytes);
    if (patch_) stage_ = scratch.reserve<std::byte>(patch_->buffer_bytes());

    const auto positions = static_cast<double>(product(boxes.largest()));
    // In the patch, starting each row of positions costs about half a step.
    const double starts =
        in_patch_ ? positions / static_cast<double>(2 * boxes.largest().back()) : 0;
    const double products = static_cast<double>(ceil_div(columns, width_)) *
                            loops::multiply_cycles(tile_, static_cast<double>(rows),
                                                   ceil_div(columns, ceil_div(columns, width_)),
                                                   static_cast<double>(steps) + starts);
    // Each run of channels costs at least a vector.
    const Index runs = weights / block[2] / (block[2] == g.group_inputs() ? block[5] : 1);
    const bool copies_factors = !(swapped ? b_in_place_ : a_in_place_);
    const bool copies_windows = !(swapped ? a_in_place_ : b_in_place_);
    const double copies =
        positions * static_cast<double>((copies_factors ? 2 + filters / 4 : 0) +
                                        (copies_windows ? 2 * runs + weights / 4 : 0));
    set_work({blocks, boxes, steps, scratch.bytes(),
              static_cast<double>(blocks.count() * boxes.count()) *
                  (800 + products + copies + (patch_ ? patch_->cycles() : 0))});
  }

 private:
  /// Short rows that are read in place come from memory in order. The tile then fetches the next B
  /// a little at each step, and the CPU follows A.
  bool streams() const {
    return a_in_place_ && !in_patch_ && b_in_place_ && b_stride_ <= Index{8} * tile_.lanes;
  }
  bool paired() const { return tile_.step_elements() == 2; }

  /// An operand that is a matrix already is read where it lies, unless it is a B whose rows would
  /// share few cache sets, and which many rows of A meet.
  void choose_in_place(Index rows) {
    const conv::Geometry& g = geometry();
    const auto is_one_to_one = [](const loops::Window& window) {
      return window.kernel == 1 && window.stride == 1;
    };
    const auto factors = row_stride(correlation().factors, g.pixel_shape());
    const auto windows = !patch_ && std::ranges::all_of(g.windows, is_one_to_one)
                             ? row_stride(g.input, g.pixel_shape())
                             : std::nullopt;
    if (const auto a = swapped_ ? windows : factors) {
      a_in_place_ = true;
      a_stride_ = *a;
    }
    const Index columns = swapped_ ? g.group_outputs() : g.group_inputs();
    if (const auto b = swapped_ ? factors : windows;
        b && columns % tile_.lanes == 0 && (*b % 128 != 0 || rows <= 64)) {
      b_in_place_ = true;
      b_stride_ = *b;
    }
  }

  void read_windows_in_patch(Isa isa, const Dims& largest, Index channels) {
    const conv::Geometry& g = geometry();
    const conv::Patch::Format format{tile_.type};
    if (!patch_) {
      if (!format.fits(g) || g.input.strides.back() <= 0) return;
      patch_.emplace(g, isa, format, largest, channels);
    }
    a_in_place_ = in_patch_ = true;
    a_stride_ = patch_->output_steps().back();
  }

  /// The sums and both matrices stay in L2, beside the next box.
  loops::Grid choose_blocks(const runtime::Cpu& cpu) const {
    const Dims shape = grouped_shape();
    const Index side = cpu.l2_bytes >= Index{1} << 20 ? 256 : 192;
    const Index filters = std::min(shape[1], side);
    const Index weights = std::min(side * side * 5 / 4 / filters, 5 * side / 2);
    const Dims taps = loops::trailing_block({shape[3], shape[4], shape[5]},
                                            weights / std::min<Index>(shape[2], 32));
    const Index granule = tile_.max_columns() / (product(taps) > 1 ? 2 : 1);
    const Index inputs = std::max(weights / product(taps) / granule * granule, granule);
    return {shape,
            {1, side, inputs, taps[0], taps[1], taps[2]},
            {1, tile_.max_columns(), granule, 1, 1, 1}};
  }

  /// One of the two matrices, as the distances between its positions and between its channels.
  struct Matrix {
    std::byte* data;  ///< Null if it is read in place.
    Index position_stride;
    Index channel_stride;
  };

  /// The strides of a box of positions, without its channels.
  static Dims position_strides(const Box& box, Index stride) {
    const Dims& size = box.extent;
    return {size[2] * size[3] * size[4] * stride, 0, size[3] * size[4] * stride, size[4] * stride,
            stride};
  }

  const std::byte* factors_at(const Call& call, const Box& block, const Box& box,
                              const Matrix& to) const {
    const std::byte* const data = call.input(correlation().factors_input);
    const Layout& from = correlation().factors;
    const auto [origin, extent] = with_filters(box, block);
    if (to.data == nullptr) return data + from.offset(origin) * size_of(from.type);
    Layout layout(tile_.type, position_strides(box, to.position_stride));
    layout.strides[channel_dim] = to.channel_stride;
    loops::copy(isa(), extent, {data, from, origin}, {to.data, layout});
    return to.data;
  }

  /// Its channels are (taps..., inputs).
  const std::byte* windows_at(const Call& call, const Box& block, const Box& box, const Matrix& to,
                              std::byte* scratch) const {
    const conv::Geometry& g = geometry();
    const Range channels = channels_of(block);
    const std::byte* data = call.input(correlation().image_input);
    Layout from = g.input;
    Dims origin = box.origin;
    origin[channel_dim] = channels.first;
    if (patch_ && in_patch_) {
      if (patch_->staged()) patch_->stage(g, data, box, channels, stage_.in(scratch));
      const auto corner = patch_->corner(data, box, channels.first, stage_.in(scratch));
      return corner.data + corner.offset * patch_->element_bytes();
    }
    if (to.data == nullptr) return data + from.offset(origin) * size_of(from.type);
    if (patch_) {
      patch_->stage(g, data, box, channels, stage_.in(scratch));
      data = stage_.in(scratch);
      from = Layout(tile_.type, patch_->output_steps());
      origin = Dims::filled(origin.size(), 0);
    }
    Dims extent = box.extent;
    extent[channel_dim] = channels.count;
    Layout layout(tile_.type, position_strides(box, to.position_stride));
    layout.strides[channel_dim] = to.channel_stride;
    Index tap_stride = channels.count * to.channel_stride;
    for (int axis = 2; axis >= 0; --axis) {
      const int dim = first_axis_dim + axis;
      from.strides.push_back(patch_ ? patch_->tap_step(axis)
                                    : from.strides[dim] * g.windows[axis].dilation);
      if (!patch_) from.strides[dim] *= g.windows[axis].stride;
      origin.push_back(block.origin[dim]);
      extent.push_back(block.extent[dim]);
      layout.strides.push_back(tap_stride);
      tap_stride *= block.extent[dim];
    }
    loops::copy(isa(), extent, {data, from, origin}, {to.data, layout});
    return to.data;
  }

  /// A block's (taps..., inputs), as offsets from a window's first tap.
  static void list_taps(const conv::Patch& patch, const Box& block, Index* offsets) {
    const Dims& size = block.extent;
    const Dims steps{patch.tap_step(0), patch.tap_step(1), patch.tap_step(2), 1};
    const Index first = dot({block.origin[2], block.origin[3], block.origin[4], 0}, steps);
    const Index bytes = patch.element_bytes();
    loops::list_offsets({size[2], size[3], size[4], size[channel_dim]}, steps, bytes, first * bytes,
                        offsets);
  }

  loops::Depth depth_of(const Box& box) const {
    if (!patch_ || !in_patch_)
      return {.run_steps = ceil_div(product(box.extent), tile_.step_elements())};
    loops::Depth depth{.run_steps = box.extent.back()};
    const Dims b_strides = position_strides(box, b_stride_ * kernels::step_bytes);
    for (int level = 0; const int dim : {conv::batch_dim, first_axis_dim, conv::row_dim}) {
      depth.loops[level++] = {
          box.extent[dim], patch_->output_steps()[dim] * patch_->element_bytes(), b_strides[dim]};
    }
    return depth;
  }

  Sums sum(const Call& call, const Box& block, Range range, std::byte* scratch) const override {
    const Index filters = block.extent[0];
    const Index weights = product(block.extent) / filters;
    const Index rows = swapped_ ? weights : filters;
    const Index columns = swapped_ ? filters : weights;
    const Matrix a{a_in_place_ ? nullptr : a_.in(scratch), paired() ? 1 : a_stride_,
                   paired() ? a_stride_ : 1};
    const Matrix b{b_in_place_ ? nullptr : b_.in(scratch), b_stride_, 1};
    if (patch_ && in_patch_) {
      list_taps(*patch_, block, a_rows_.in(scratch));
    } else {
      loops::list_offsets({rows}, {a.channel_stride}, size_of(tile_.type), 0, a_rows_.in(scratch));
    }
    loops::list_offsets({rows}, {c_stride_}, 1, 0, c_rows_.in(scratch));
    // Spare lanes are never stored, but subnormals in them would be slow.
    if (!paired() && columns % tile_.lanes != 0)
      std::fill(b.data, reinterpret_cast<std::byte*>(c_.in(scratch)), std::byte{0});

    for (Index index = range.first; index < range.end(); ++index) {
      const Box box = boxes().box(index);
      const std::byte* const factors = factors_at(call, block, box, swapped_ ? b : a);
      const std::byte* const windows = windows_at(call, block, box, swapped_ ? a : b, scratch);
      kernels::Lookahead lookahead;
      if (index + 1 < range.end() && !streams())
        foresee(lookahead, call, block, boxes().box(index + 1));
      multiply({swapped_ ? windows : factors, swapped_ ? factors : windows, rows, columns,
                product(box.extent), depth_of(box)},
               index > range.first, lookahead, scratch);
    }

    Dims one_filter = block.extent;
    one_filter[0] = 1;
    Layout layout = Layout::dense(DataType::float32, one_filter, channel_dim);
    for (Index& stride : layout.strides) stride *= swapped_ ? c_stride_ : 1;
    layout.strides[0] = swapped_ ? 1 : c_stride_;
    return {c_.in(scratch), layout};
  }

  struct Operands {
    const std::byte* a;
    const std::byte* b;
    Index rows;
    Index columns;
    Index positions;
    loops::Depth depth;
  };

  void multiply(const Operands& given, bool adds, kernels::Lookahead& lookahead,
                std::byte* scratch) const {
    const Index steps = given.depth.steps();
    const Index bytes = size_of(tile_.type);
    for (Index row = 0; given.positions % tile_.step_elements() != 0 && row < given.rows; ++row)
      std::fill_n(a_.in(scratch) + (row * a_stride_ + given.positions) * bytes, bytes,
                  std::byte{0});
    kernels::TileArguments arguments{
        .a = given.a,
        .a_rows = a_rows_.in(scratch),
        .b_stride = (paired() ? width_ : b_stride_) * kernels::step_bytes,
        .b_padded = true,
        .c_rows = c_rows_.in(scratch),
        .rows = given.rows,
        .lookahead =
            loops::paced(lookahead, tile_, given.rows, steps, ceil_div(given.columns, width_)),
        .a_stride = paired() ? 0 : a_stride_ * bytes};
    for (Index first = 0; first < given.columns; first += width_) {
      arguments.columns = std::min(width_, given.columns - first);
      arguments.b = given.b + first * bytes;
      arguments.next_b = streams() && first == 0
                             ? reinterpret_cast<std::uintptr_t>(given.b) +
                                   static_cast<std::uintptr_t>(steps * arguments.b_stride)
                             : 0;
      if (paired()) {
        kernels::pair_rows_kernel(
            isa(), tile_.type)({given.positions, arguments.columns, arguments.b, b_stride_, 1,
                                panel_.in(scratch), 2 * width_, 2});
        arguments.b = panel_.in(scratch);
      }
      arguments.c = c_.in(scratch) + first;
      arguments.finish.addend = adds ? arguments.c : nullptr;
      loops::multiply(tile_, given.depth, arguments);
    }
  }

  kernels::Tile tile_;
  bool swapped_;
  std::optional<conv::Patch> patch_;
  // In elements, between the rows of each matrix as it is stored.
  Index a_stride_;
  Index b_stride_;
  Index c_stride_;
  Index width_;
  bool a_in_place_ = false;
  bool b_in_place_ = false;
  bool in_patch_ = false;  // A is in place, and is the windows there.
  runtime::Slot<std::byte> a_;
  runtime::Slot<std::byte> b_;
  runtime::Slot<float> c_;
  runtime::Slot<Index> a_rows_;
  runtime::Slot<Index> c_rows_;
  runtime::Slot<std::byte> panel_;
  runtime::Slot<std::byte> stage_;
};

}  // namespace

Offer plan_direct(const Problem& problem, const runtime::Cpu& cpu) {
  return offer<DirectSums>(problem, cpu, Correlation(problem), false);
}

Offer plan_direct_swapped(const Problem& problem, const runtime::Cpu& cpu) {
  return offer<DirectSums>(problem, cpu, Correlation(problem), true);
}

}  // namespace ranvier::ops::conv_backward
