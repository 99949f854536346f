// The weights' gradient for depthwise convolution and narrow groups. Positions whose windows have
// the same taps inside the image are summed together, where they lie.

#include "kernels/copy.h"
#include "kernels/correlate.h"
#include "ops/conv/regions.h"
#include "ops/conv_backward/accumulation.h"

namespace ranvier::ops::conv_backward {
namespace {

using loops::Box;
using loops::Range;

bool is_square(const conv::Geometry& g) {
  const auto& [slices, rows, columns] = g.windows;
  return g.group_outputs() == 1 && slices.kernel == 1 && slices.input == 1 && slices.before == 0 &&
         slices.output == 1 && rows.kernel == 3 && columns.kernel == 3 && columns.dilation == 1 &&
         columns.stride <= 2;
}

class LanewiseSums final : public Accumulation {
 public:
  LanewiseSums(const Problem& problem, const runtime::Cpu& cpu, const Correlation& c)
      : Accumulation(problem, cpu, c),
        groups_kernel_(kernels::correlate_groups_kernel(cpu.isa, c.geometry.lanes())),
        kernel_(groups_kernel_ != nullptr ? groups_kernel_ : kernels::correlate_kernel(cpu.isa)),
        square_(is_square(c.geometry) ? std::optional(kernels::correlate_square_kernel(
                                            cpu.isa, c.geometry.windows[2].stride))
                                      : std::nullopt),
        blocks_(choose_blocks()),
        filters_(blocks_.largest()[0] * c.geometry.group_outputs()),
        box_(loops::Grid(c.geometry.pixel_shape(), choose_box(cpu)).largest()),
        patch_(c.geometry, cpu.isa, {DataType::float32}, box_,
               c.geometry.inputs_of({0, filters_}).count),
        fetches_bands_(fetches_bands(problem, cpu)) {
    const conv::Geometry& g = c.geometry;
    const Index positions = product(box_);
    runtime::ScratchLayout scratch;
    sums_ = scratch.reserve<float>(2 * sum_count());
    if (!square_) {
      regions_ = scratch.reserve<conv::Region>(positions + 1);
      offsets_ = {scratch.reserve<Index>(positions), scratch.reserve<Index>(positions)};
    }
    stage_ = scratch.reserve<std::byte>(patch_.buffer_bytes());
    factors_ = Factors(c, cpu.isa, box_, filters_, scratch);
    const loops::Grid boxes(g.pixel_shape(), box_);
    const Index vectors = ceil_div(filters_, kernels::copy_lanes(cpu.isa));
    const double products =
        0.7 * static_cast<double>(positions * vectors * g.group_inputs() * g.taps());
    set_work({blocks_, boxes, positions, scratch.bytes(),
              static_cast<double>(blocks_.count() * boxes.count()) *
                  (500 + products + patch_.cycles())});
  }

 private:
  loops::Grid choose_blocks() const {
    Dims block = grouped_shape();
    Dims granule = Dims::filled(block.size(), 1);
    granule[0] = 16 / geometry().group_outputs();
    block[0] = 16 * granule[0];
    return {grouped_shape(), block, granule};
  }

  /// A box of several rows reads each pixel from memory once.
  Dims choose_box(const runtime::Cpu& cpu) const {
    const conv::Geometry& g = geometry();
    Dims shape = g.pixel_shape();
    shape.back() =
        std::min(shape.back(), loops::max_chain_steps / std::min<Index>(shape[conv::row_dim], 2));
    if (!square_) return loops::trailing_block(shape, loops::max_chain_steps);
    // Each band is summed by itself, so a chain has one band's additions and one for each row.
    const Index band = square_->max_rows;
    const Index widest = (loops::max_chain_steps - 16) / std::max<Index>(band, 2);
    const Index width = ceil_div(g.windows[2].output, ceil_div(g.windows[2].output, widest));
    const Index most = width * (loops::max_chain_steps - band * width);
    shape.back() = width;
    const Index stride = g.windows[2].stride;
    const Index fitting = cpu.l2_bytes / (filters_ * (1 + stride * stride) * Index{sizeof(float)});
    return loops::trailing_block(
        shape, std::min({std::max(fitting, 2 * band * width), most, Index{1024}}));
  }

  /// Whether the operands come from memory, and two bands of them fit L2.
  bool fetches_bands(const Problem& problem, const runtime::Cpu& cpu) const {
    if (!square_ || patch_.staged()) return false;
    const Index stride = geometry().windows[2].stride;
    const Index band_floats = square_->max_rows * box_.back() * stride * stride * filters_;
    return problem.inputs[0].byte_count() + problem.inputs[1].byte_count() > 8 * cpu.l2_bytes &&
           2 * band_floats * Index{sizeof(float)} <= cpu.l2_bytes / 2;
  }

  Index row_stride() const { return round_up(filters_, 16); }
  Index sum_count() const { return geometry().taps() * geometry().group_inputs() * row_stride(); }

  Sums sum(const Call& call, const Box& block, Range range, std::byte* scratch) const override {
    float* const totals = sums_.in(scratch);
    float* const recent = totals + sum_count();
    std::fill_n(totals, 2 * sum_count(), 0.0F);
    for (Index index = range.first; index < range.end(); ++index) {
      kernels::Lookahead lookahead;
      if (index + 1 < range.end() && !square_)
        foresee(lookahead, call, block, boxes().box(index + 1));
      // A box's regions must be one chain.
      add_box(call, block, boxes().box(index), recent, lookahead, scratch);
      for (Index i = 0, count = sum_count(); i < count; ++i)
        totals[i] += std::exchange(recent[i], 0.0F);
    }
    const Index tap = geometry().group_inputs() * row_stride();
    const Dims& size = block.extent;
    Layout layout(DataType::float32,
                  {1, row_stride(), size[3] * size[4] * tap, size[4] * tap, tap});
    if (groups_kernel_ != nullptr) {
      const Index width = geometry().group_outputs();
      layout.digits.push_back({conv::filter_dim, width, row_stride()});
      layout.strides[conv::filter_dim] = width;
      layout.strides[conv::channel_dim] = 1;
    }
    return {totals, layout};
  }

  void add_box(const Call& call, const Box& block, const Box& box, float* sums,
               kernels::Lookahead& lookahead, std::byte* scratch) const {
    const conv::Geometry& g = geometry();
    const Range channels = channels_of(block);
    const std::byte* const image = call.input(correlation().image_input);
    if (patch_.staged()) patch_.stage(g, image, box, channels, stage_.in(scratch));
    const conv::Patch::Corner corner =
        patch_.corner(image, box, channels.first, stage_.in(scratch));
    if (square_) {
      add_bands(*square_, corner, factors_.read(call, block, box, scratch),
                with_filters(box, block), sums);
      return;
    }
    const conv::PixelRows rows{regions_.in(scratch), offsets_[0].in(scratch),
                               offsets_[1].in(scratch)};
    conv::list_regions(g.windows, patch_, corner.offset, box, factors_.strides(), rows);

    kernels::CorrelateArguments arguments{};
    arguments.image = corner.data;
    arguments.factors = factors_.read(call, block, box, scratch);
    arguments.filters = block.extent[0];
    arguments.groups = g.lanes();
    arguments.input_stride = row_stride();
    arguments.lookahead = lookahead.empty() ? nullptr : &lookahead;
    // A few positions at a time stay in L1 through all the filters, and so are read in order.
    // Groups have more sums to load and store.
    const Index stretch = groups_kernel_ != nullptr ? 64 : 16;
    lookahead.pace(ceil_div(product(box.extent), stretch) * ceil_div(arguments.filters, 16));
    for (const conv::Region* region = rows.regions; region->rows.count > 0; ++region) {
      const Index parts = ceil_div(region->rows.count, stretch);
      for (Index part = 0; part < parts; ++part) {
        const Range positions = loops::even_part(region->rows.count, parts, part);
        arguments.image_offsets = rows.input_offsets + region->rows.first + positions.first;
        arguments.factor_offsets = rows.output_offsets + region->rows.first + positions.first;
        arguments.positions = positions.count;
        add_region(*region, sums, arguments);
      }
    }
  }

  void add_bands(const kernels::CorrelateSquare& square, const conv::Patch::Corner& corner,
                 const float* factors, const Box& box, float* sums) const {
    const auto axis = [&](int index, Index first, Index count) -> kernels::CorrelateBand::Axis {
      const int dim = conv::first_axis_dim + index;
      const loops::Window& window = geometry().windows[index];
      const Index start = window.start(box.origin[dim] + first);
      const auto pixels_before = [&](Index input) {
        return ceil_div(std::max<Index>(input - start, 0), window.dilation);
      };
      return {count, factors_.strides()[dim], patch_.tap_step(index), pixels_before(0),
              pixels_before(window.input)};
    };
    kernels::CorrelateBand band{};
    band.image = reinterpret_cast<const float*>(corner.data);
    band.across = axis(2, 0, box.extent.back());
    band.filters = box.extent[conv::channel_dim];
    band.sums = sums;
    band.tap_stride = row_stride();
    // The CPU's prefetcher does not follow so many rows. The next vector of filters is soon enough
    // to ask the shared cache for, but memory needs a whole band's notice.
    const auto ahead = [&](const Dims& strides) {
      return fetches_bands_ ? square.max_rows * strides[conv::row_dim] : Index{16};
    };
    band.pixels_ahead = ahead(patch_.output_steps());
    band.factors_ahead = ahead(factors_.strides());
    const loops::Window& down = geometry().windows[1];
    const bool shares_rows = down.dilation == 1 && down.stride == geometry().windows[2].stride;
    const Index rows = box.extent[conv::row_dim];
    for (Index image = 0; image < box.extent[0]; ++image) {
      for (Index y = 0; y < rows; y += band.down.positions) {
        const Index left = rows - y;
        band.down = axis(1, y, ceil_div(left, ceil_div(left, square.max_rows)));
        const Index last_line = (band.down.positions - 1) * down.stride + 2;
        if (!shares_rows || band.down.first_inside > 1 || band.down.end_inside < last_line)
          band.down.positions = 1;
        const Dims at{image, 0, 0, y, 0};
        band.first_tap = corner.offset + dot(at, patch_.output_steps());
        band.factors = factors + dot(at, factors_.strides());
        square.run(band);
      }
    }
  }

  /// The taps go in runs of nearly equal length.
  void add_region(const conv::Region& region, float* sums,
                  kernels::CorrelateArguments& arguments) const {
    const Dims counts{region.taps[0].count, region.taps[1].count, region.taps[2].count};
    Index left = product(counts);
    if (left == 0) return;
    const Index run = ceil_div(left, ceil_div(left, kernels::max_correlated_taps));
    for_each_index(counts, [&](const Dims& at) {
      Index offset = 0;
      Index tap = 0;
      for (int axis = 0; axis < 3; ++axis) {
        offset += at[axis] * patch_.tap_step(axis);
        tap = tap * geometry().windows[axis].kernel + region.taps[axis].first + at[axis];
      }
      arguments.tap_offsets[arguments.taps] = offset * Index{sizeof(float)};
      arguments.sums[arguments.taps] = sums + tap * geometry().group_inputs() * row_stride();
      --left;
      if (++arguments.taps < run && left > 0) return;
      kernel_(arguments);
      arguments.taps = 0;
    });
  }

  kernels::Correlate groups_kernel_;  // It is `kernel_`, if not null.
  kernels::Correlate kernel_;
  std::optional<kernels::CorrelateSquare> square_;  // In its place.
  loops::Grid blocks_;
  Index filters_;  // In the largest block.
  Dims box_;
  conv::Patch patch_;
  bool fetches_bands_;
  Factors factors_;
  runtime::Slot<float> sums_;
  runtime::Slot<conv::Region> regions_;
  std::array<runtime::Slot<Index>, 2> offsets_;  // Of the image and of the factors.
  runtime::Slot<std::byte> stage_;
};

}  // namespace

Offer plan_lanewise(const Problem& problem, const runtime::Cpu& cpu) {
  const Correlation c(problem);
  const conv::Geometry& g = c.geometry;
  if (!conv::lane_groups(g.groups, g.group_inputs(), g.group_outputs(), cpu.isa) ||
      g.group_outputs() > kernels::copy_lanes(cpu.isa))
    return refuse("the groups do not fit evenly within a vector");
  return offer<LanewiseSums>(problem, cpu, c);
}

}  // namespace ranvier::ops::conv_backward
