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
        kernel_(kernels::correlate_kernel(cpu.isa)),
        square_(is_square(c.geometry)
                    ? kernels::correlate_square_kernel(cpu.isa, c.geometry.windows[2].stride)
                    : nullptr),
        blocks_(choose_blocks()),
        filters_(blocks_.largest()[0] * c.geometry.group_outputs()),
        box_(loops::Grid(c.geometry.pixel_shape(), choose_box()).largest()),
        patch_(c.geometry, cpu.isa, {DataType::float32}, box_,
               c.geometry.inputs_of({0, filters_}).count) {
    const conv::Geometry& g = c.geometry;
    const Index positions = product(box_);
    runtime::ScratchLayout scratch;
    sums_ = scratch.reserve<float>(2 * sum_count());
    if (square_ == nullptr) {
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
  Dims choose_box() const {
    Dims shape = geometry().pixel_shape();
    shape.back() =
        std::min(shape.back(), loops::max_chain_steps / std::min<Index>(shape[conv::row_dim], 2));
    return loops::trailing_block(shape, loops::max_chain_steps);
  }

  Index row_stride() const { return round_up(filters_, 16); }
  Index sum_count() const { return geometry().taps() * geometry().group_inputs() * row_stride(); }

  Sums sum(const Call& call, const Box& block, Range range, std::byte* scratch) const override {
    float* const totals = sums_.in(scratch);
    float* const recent = totals + sum_count();
    std::fill_n(totals, 2 * sum_count(), 0.0F);
    for (Index index = range.first; index < range.end(); ++index) {
      kernels::Lookahead lookahead;
      if (index + 1 < range.end() && square_ == nullptr)
        foresee(lookahead, call, block, boxes().box(index + 1));
      // A box's regions must be one chain.
      add_box(call, block, boxes().box(index), recent, lookahead, scratch);
      for (Index i = 0, count = sum_count(); i < count; ++i)
        totals[i] += std::exchange(recent[i], 0.0F);
    }
    const Index tap = geometry().group_inputs() * row_stride();
    const Dims& size = block.extent;
    return {totals, Layout(DataType::float32,
                           {1, row_stride(), size[3] * size[4] * tap, size[4] * tap, tap})};
  }

  void add_box(const Call& call, const Box& block, const Box& box, float* sums,
               kernels::Lookahead& lookahead, std::byte* scratch) const {
    const conv::Geometry& g = geometry();
    const Range channels = channels_of(block);
    const std::byte* const image = call.input(correlation().image_input);
    if (patch_.staged()) patch_.stage(g, image, box, channels, stage_.in(scratch));
    const conv::Patch::Corner corner =
        patch_.corner(image, box, channels.first, stage_.in(scratch));
    if (square_ != nullptr) {
      add_rows(corner, factors_.read(call, block, box, scratch), with_filters(box, block), sums);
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
    constexpr Index stretch = 16;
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

  /// The CPU's own prefetcher follows these rows.
  void add_rows(const conv::Patch::Corner& corner, const float* factors, const Box& box,
                float* sums) const {
    const loops::Window& across = geometry().windows[2];
    const Index start = across.start(box.origin.back());
    kernels::CorrelateRow row{
        .rows = {},
        .padding = std::max<Index>(-start, 0),
        .pixels = std::max<Index>(across.input - std::max<Index>(start, 0), 0),
        .pixel_stride = patch_.tap_step(2),
        .factors = nullptr,
        .factor_stride = factors_.strides().back(),
        .positions = box.extent.back(),
        .filters = box.extent[conv::channel_dim],
        .sums = sums,
        .tap_stride = row_stride()};
    const Dims& steps = patch_.output_steps();
    for (Index image = 0; image < box.extent[0]; ++image) {
      for (Index y = 0; y < box.extent[conv::row_dim]; ++y) {
        const Index first = corner.offset + image * steps[0] + y * steps[conv::row_dim] +
                            row.padding * row.pixel_stride;
        const Range taps = geometry().windows[1].taps(box.origin[conv::row_dim] + y);
        for (int i = 0; i < 3; ++i)
          row.rows[i] = taps.holds(i) ? reinterpret_cast<const float*>(corner.data) +
                                            (first + i * patch_.tap_step(1))
                                      : nullptr;
        row.factors =
            factors + image * factors_.strides()[0] + y * factors_.strides()[conv::row_dim];
        square_(row);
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

  kernels::Correlate kernel_;
  kernels::CorrelateSquare square_;  // In its place, if not null.
  loops::Grid blocks_;
  Index filters_;  // In the largest block.
  Dims box_;
  conv::Patch patch_;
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
