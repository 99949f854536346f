#include "ops/conv_backward/accumulation.h"

#include <array>
#include <cmath>

#include "kernels/copy.h"
#include "loops/copy.h"
#include "loops/foresee.h"
#include "loops/product.h"

namespace ranvier::ops::conv_backward {
namespace {

/// Enough to keep a large machine busy.
constexpr Index wanted_tasks = 64;
/// Fewer steps in a part would not repay adding it to the others.
constexpr Index min_part_steps = 2048;

/// Pieces of a block are whole vectors of filters and of inputs.
Index piece_granule(Isa isa) { return std::max<Index>(kernels::copy_lanes(isa), 16); }

Problem bias_problem(const Problem& problem, const Dims& image_dims) {
  ReduceOptions options;
  for (int dim = 0; dim < problem.inputs[0].rank(); ++dim) {
    if (dim != image_dims[conv::channel_dim]) options.dim.values.push_back(dim);
  }
  return {Operator::sum, options, {problem.inputs[0]}, {problem.outputs[1]}};
}

}  // namespace

Factors::Factors(const Correlation& correlation, Isa isa, const Dims& largest, Index filters,
                 runtime::ScratchLayout& scratch)
    : input_(correlation.factors_input), isa_(isa), given_(correlation.factors), read_(given_) {
  if (given_.type == DataType::float32 && !given_.blocked() &&
      given_.strides[conv::channel_dim] == 1)
    return;
  Dims extent = largest;
  extent[conv::channel_dim] = filters;
  read_ = Layout::dense(DataType::float32, extent, conv::channel_dim);
  stage_ = scratch.reserve<float>(product(extent));
}

const float* Factors::read(const Call& call, const loops::Box& block, const loops::Box& box,
                           std::byte* scratch) const {
  const auto [origin, extent] = with_filters(box, block);
  if (!stage_) return call.input<float>(input_) + given_.offset(origin);
  loops::copy(isa_, extent, {call.input(input_), given_, origin}, {stage_->in(scratch), read_});
  return stage_->in(scratch);
}

Accumulation::Accumulation(const Problem& problem, const runtime::Cpu& cpu,
                           const Correlation& correlation)
    : c_(correlation), isa_(cpu.isa) {
  const TensorDesc& output = problem.outputs[0];
  output_ = Layout(output).select(loops::image_dims(output.rank(), output.rank() - 2));
  partial_ = Layout::dense(DataType::float32, geometry().weights_shape, conv::channel_dim);
  if (problem.outputs.size() > 1)
    bias_.emplace(reduce_family, bias_problem(problem, geometry().image_dims), cpu);
}

void Accumulation::set_work(const Work& work) {
  blocks_ = work.blocks;
  boxes_ = work.boxes;
  // A box is one chain, and float32 has room for this many more additions: see `loops::multiply`.
  const Index most_boxes = loops::max_float_chains + loops::max_chain_steps -
                           std::min(work.box_steps, loops::max_chain_steps);
  const Index wanted_parts = ceil_div(wanted_tasks, blocks_.count());
  const Index affordable =
      blocks_.count() >= wanted_tasks / 4 ? 1 : boxes_.count() * work.box_steps / min_part_steps;
  parts_ = std::max(ceil_div(boxes_.count(), most_boxes), std::min(wanted_parts, affordable));
  parts_at_once_ = std::min(parts_, wanted_parts);

  const Index weights = product(geometry().weights_shape);
  runtime::ScratchLayout shared;
  if (parts_ > 1) partials_ = shared.reserve<float>(checked_product(parts_at_once_, weights));
  if (parts_ > parts_at_once_) totals_ = shared.reserve<double>(weights);
  if (parts_at_once_ * blocks_.count() < wanted_tasks) {
    note_bytes_ = work.note_bytes;
    const Index part_bytes = ceil_div(boxes_.count(), parts_) * note_bytes_;
    notes_ = shared.reserve<std::byte>(parts_at_once_ * blocks_.count() * part_bytes);
  }
  needs_ = {.cycles = work.cycles + static_cast<double>(parts_) * static_cast<double>(weights),
            .worker_bytes = work.worker_bytes,
            .shared_bytes = shared.bytes()};
  if (!bias_) return;
  needs_.cycles += bias_->needs().cycles;
  needs_.worker_bytes = std::max(needs_.worker_bytes, bias_->needs().worker_bytes);
  needs_.shared_bytes = std::max(needs_.shared_bytes, bias_->needs().shared_bytes);
  needs_.heap_bytes = bias_->heap_bytes();
}

Dims Accumulation::grouped_shape() const {
  const Dims& shape = geometry().weights_shape;
  return {geometry().groups, geometry().group_outputs(), shape[1], shape[2], shape[3], shape[4]};
}

loops::Range Accumulation::channels_of(const loops::Box& block) const {
  const loops::Range groups = geometry().inputs_of({block.origin[0], block.extent[0]});
  if (groups.count > geometry().group_inputs()) return groups;
  return {groups.first + block.origin[conv::channel_dim], block.extent[conv::channel_dim]};
}

void Accumulation::foresee(kernels::Lookahead& lookahead, const Call& call, const loops::Box& block,
                           const loops::Box& box) const {
  geometry().foresee_inputs(lookahead, call.input(c_.image_input), box, channels_of(block));
  const auto [origin, extent] = with_filters(box, block);
  loops::foresee(lookahead, extent, {call.input(c_.factors_input), c_.factors, origin});
}

void Accumulation::run(const Call& call) const {
  if (bias_) {
    void* const gradient = call.output(1);  // NOLINT(misc-const-correctness)
    Call of_bias = call;
    of_bias.outputs = runtime::Pointers<void>(&gradient);
    (*bias_)->run(of_bias);
  }
  for (Index first = 0; first < parts_; first += parts_at_once_) {
    const loops::Range parts{first, std::min(parts_at_once_, parts_ - first)};
    sum_parts(call, parts);
    if (parts_ > 1) add_parts(call, parts);
  }
}

loops::Box Accumulation::block_at(Index index) const {
  const auto [at, size] = blocks_.box(index);
  return {{at[0] * geometry().group_outputs() + at[1], at[2], at[3], at[4], at[5]},
          {size[0] * size[1], size[2], size[3], size[4], size[5]}};
}

/// Along the filters and the inputs. Square pieces repeat the least of their operands' copies.
Dims Accumulation::count_pieces(Index wanted) const {
  if (wanted < 2 || parts_at_once_ * blocks_.count() >= wanted_tasks) return {1, 1};
  const Dims largest = blocks_.largest();
  const Dims most{ceil_div(largest[0] * largest[1], piece_granule(isa_)),
                  ceil_div(largest[2], piece_granule(isa_))};
  const auto even = static_cast<Index>(std::sqrt(wanted * most[1] / most[0]));
  const Index filters =
      std::min(wanted / std::clamp<Index>(even, 1, std::min(most[1], wanted)), most[0]);
  return {filters, std::min(wanted / filters, most[1])};
}

void Accumulation::sum_parts(const Call& call, loops::Range parts) const {
  // Neighbouring jobs share a part, and so find its images in cache.
  const Index jobs = parts.count * blocks_.count();
  const auto boxes_of = [&](Index job) {
    return loops::even_part(boxes_.count(), parts_, parts.first + job / blocks_.count());
  };
  const Index most_boxes = ceil_div(boxes_.count(), parts_);
  const auto notes_of = [&](Index job, Index box) {
    return notes_.in(call.shared) + (job * most_boxes + box) * note_bytes_;
  };
  const Dims pieces = count_pieces(call.team.size() / jobs);
  const bool cuts = product(pieces) > 1;
  if (cuts && note_bytes_ > 0) {
    call.team.for_each(jobs * most_boxes, [&](Index task, runtime::Worker& worker) {
      const Index job = task / most_boxes;
      const Index box = task % most_boxes;
      if (box >= boxes_of(job).count) return;
      take_notes(call, block_at(job % blocks_.count()), boxes_of(job).first + box,
                 notes_of(job, box), worker.scratch);
    });
  }

  call.team.for_each(jobs * product(pieces), [&](Index task, runtime::Worker& worker) {
    const Index job = task / product(pieces);
    const Index part = job / blocks_.count();
    loops::Box block = block_at(job % blocks_.count());
    for (int dim = 0; cuts && dim < pieces.size(); task /= pieces[dim++]) {
      const Index granule = piece_granule(isa_);
      const loops::Range own =
          loops::even_part(ceil_div(block.extent[dim], granule), pieces[dim], task % pieces[dim]);
      if (own.count == 0) return;
      block.origin[dim] += own.first * granule;
      block.extent[dim] = std::min(own.end() * granule, block.extent[dim]) - own.first * granule;
    }
    const Sums sums = cuts ? sum_piece(call, block, boxes_of(job), notes_of(job, 0), worker.scratch)
                           : sum(call, block, boxes_of(job), worker.scratch);
    if (parts_ == 1) {
      loops::copy(isa_, block.extent, {sums.values, sums.layout},
                  {call.output(), output_, block.origin});
    } else {
      float* const partial = partials_.in(call.shared) + part * product(geometry().weights_shape);
      loops::copy(isa_, block.extent, {sums.values, sums.layout},
                  {partial, partial_, block.origin});
    }
  });
}

void Accumulation::add_parts(const Call& call, loops::Range parts) const {
  constexpr Index piece = 1024;
  Dims shape = geometry().weights_shape;
  const Index weights = product(shape);
  const Index filters = shape[0];
  const Index filter_size = weights / filters;
  const Index tasks = std::min(filters, call.team.wanted_tasks());
  const bool last = parts.end() == parts_;
  float* const partials = partials_.in(call.shared);
  call.team.for_each(tasks, [&](Index task, runtime::Worker&) {
    const loops::Range own = loops::even_part(filters, tasks, task);
    for (Index first = own.first * filter_size; first < own.end() * filter_size; first += piece) {
      const Index count = std::min(piece, own.end() * filter_size - first);
      std::array<double, piece> sums{};
      if (parts.first > 0) std::copy_n(totals_.in(call.shared) + first, count, sums.begin());
      for (Index part = 0; part < parts.count; ++part) {
        const float* const partial = partials + part * weights + first;
        for (Index i = 0; i < count; ++i) sums[i] += partial[i];
      }
      if (last) {
        for (Index i = 0; i < count; ++i) partials[first + i] = static_cast<float>(sums[i]);
      } else {
        std::copy_n(sums.begin(), count, totals_.in(call.shared) + first);
      }
    }
    if (!last) return;
    Dims extent = shape;
    extent[0] = own.count;
    const Dims origin{own.first, 0, 0, 0, 0};
    loops::copy(isa_, extent, {partials, partial_, origin}, {call.output(), output_, origin});
  });
}

}  // namespace ranvier::ops::conv_backward
