#include "ops/norm/line_gradient.h"

#include <algorithm>

#include "kernels/copy.h"
#include "loops/copy.h"

namespace ranvier::ops::norm {
namespace {

/// Each pass reads two tensors, which share the caches.
runtime::Cpu with_half_caches(const runtime::Cpu& cpu) {
  return {cpu.isa, cpu.l1_bytes / 2, cpu.l2_bytes / 2};
}

}  // namespace

LineGradient::LineGradient(const Problem& problem, const Norm& lines, const Work& work,
                           const runtime::Cpu& cpu, runtime::ScratchLayout& shared)
    : work_(work),
      matrices_(Frame(problem.inputs[values], lines), problem.inputs[values].rank(), cpu.isa),
      tensors_(tensors_of(problem)),
      bands_(frame(), lines, stages(), stages(), with_half_caches(cpu)),
      kernels_(kernels::line_gradient_kernels(cpu.isa, work.rule, tensors_[values].seen,
                                              frame().lines_are_rows)),
      moments_(kernels::moments_kernels(cpu.isa)),
      rule_(true, lines.eps),
      shares_state_(work.keeps_sums || bands_.parts > 1),
      state_lines_(odd_lines(shares_state_ ? bands_.matrices * bands_.lines : bands_.band_lines)) {
  runtime::ScratchLayout scratch;
  runtime::ScratchLayout& holder = shares_state_ ? shared : scratch;
  terms_ = holder.reserve<float>(kernels::GradientTerms::count * state_lines_);
  sums_ = holder.reserve<double>(2 * bands_.parts * state_lines_);
  for (auto& room : rooms_) {
    room = scratch.reserve<std::byte>(stages() ? 4 * bands_.tile_lines * bands_.tile_length : 0);
  }
  const auto count = static_cast<double>(problem.inputs[values].element_count());
  const auto bytes = static_cast<double>(size_of(tensors_[values].seen)) * count;
  needs_ = {.cycles = loops::traffic_cycles(4 * bytes) +
                      (stages() ? 12 : 6) * count / kernels::copy_lanes(cpu.isa) +
                      10 * count / static_cast<double>(bands_.length),
            .worker_bytes = scratch.bytes()};
}

LineGradient::Tensors LineGradient::tensors_of(const Problem& problem) const {
  std::array<TensorDesc, roles> descs{problem.inputs[gradient], problem.inputs[values]};
  descs[result] = problem.outputs[0];
  if (work_.gate_input != Norm::none) descs[gate] = problem.inputs[work_.gate_input];
  if (work_.gated_output != Norm::none) descs[gated] = problem.outputs[work_.gated_output];
  const bool narrow =
      kernels::takes_bfloat16(work_.rule) && std::ranges::all_of(descs, [](const TensorDesc& desc) {
        return !desc.present() || desc.type() == DataType::bfloat16;
      });
  Tensors tensors;
  std::ranges::transform(descs, tensors.begin(), [&](const TensorDesc& desc) {
    return matrices_.tensor(desc, narrow ? DataType::bfloat16 : DataType::float32);
  });
  // Only columns can be measured in bfloat16.
  if (work_.measures)
    tensors[measured] = frame().lines_are_rows ? matrices_.tensor(descs[values]) : tensors[values];
  return tensors;
}

bool LineGradient::stages() const {
  return !std::ranges::all_of(tensors_, &Matrices::Tensor::in_matrices);
}

bool LineGradient::needs_sums_first() const {
  return work_.rule != kernels::LineRule::fixed_norm && work_.rule != kernels::LineRule::prelu;
}

LineGradient::State LineGradient::state(const Call& call, const Band& band, Index part,
                                        std::byte* scratch) const {
  std::byte* const memory = shares_state_ ? call.shared : scratch;
  const Index first = shares_state_ ? band.matrix * bands_.lines + band.lines.first : 0;
  double* const sums = sums_.in(memory) + 2 * part * state_lines_ + first;
  return {{terms_.in(memory) + first, state_lines_}, {sums, sums + state_lines_}};
}

kernels::Strided<const void> LineGradient::read(const void* data, Role role, const Tile& tile,
                                                std::byte* room, bool there) const {
  const Matrices::Tensor& tensor = tensors_[role];
  if (tensor.in_matrices) {
    return {static_cast<const std::byte*>(data) + tensor.offset(tile) * size_of(tensor.seen),
            tensor.row_stride};
  }
  if (!there) matrices_.gather(data, tensor, tile, room, tile.columns.count);
  return {room, tile.columns.count};
}

kernels::GradientTile LineGradient::read(const Call& call, const Tile& tile, std::byte* scratch,
                                         bool there) const {
  const auto of = [&](Role role, int input) {
    return read(call.input(input), role, tile, rooms_[role].in(scratch), there);
  };
  return {work_.rule,
          tile.rows.count,
          tile.columns.count,
          of(gradient, 0),
          of(values, 1),
          tensors_[gate].present() ? of(gate, work_.gate_input) : kernels::Strided<const void>(),
          work_.bounds,
          {}};
}

void LineGradient::write(void* data, Role role, const Tile& tile, std::byte* scratch,
                         FunctionRef<void(kernels::Strided<void>)> fill) const {
  const Matrices::Tensor& tensor = tensors_[role];
  if (tensor.in_matrices) {
    fill({static_cast<std::byte*>(data) + tensor.offset(tile) * size_of(tensor.seen),
          tensor.row_stride});
    return;
  }
  std::byte* const room = rooms_[gradient].in(scratch);  // NOLINT(misc-const-correctness)
  fill({room, tile.columns.count});
  matrices_.scatter(data, tensor, tile, room, tile.columns.count);
}

void LineGradient::measure(const Call& call, const Band& band, Index part,
                           std::byte* scratch) const {
  const kernels::Moments moments = state(call, band, part, scratch).moments();
  const auto extend = frame().lines_are_rows ? moments_.of_rows : moments_.of_columns;
  bands_.for_each_tile(band, bands_.slices_of(part), [&](const Tile& tile, Index line, Index seen) {
    const auto [data, stride] =
        read(call.input(values), measured, tile, rooms_[values].in(scratch), false);
    if (tensors_[measured].seen == DataType::bfloat16) {
      moments_.of_narrow_columns(
          {static_cast<const BFloat16*>(data), tile.rows.count, tile.columns.count, stride}, rule_,
          seen, moments.from(line));
      return;
    }
    extend({static_cast<const float*>(data), tile.rows.count, tile.columns.count, stride}, rule_,
           seen, moments.from(line));
  });
}

void LineGradient::sum(const Call& call, const Band& band, Index part, std::byte* scratch) const {
  const State own = state(call, band, part, scratch);
  std::fill_n(own.sums.first, band.lines.count, 0);
  std::fill_n(own.sums.second, band.lines.count, 0);
  bands_.for_each_tile(band, bands_.slices_of(part), [&](const Tile& tile, Index line, Index) {
    const auto add_up = [&](kernels::Strided<void> target) {
      kernels::GradientTile given = read(call, tile, scratch, false);
      given.result = target;
      kernels_.sum(given, own.terms.from(line), own.sums.from(line));
    };
    if (tensors_[gated].present()) {
      write(call.output(work_.gated_output), gated, tile, scratch, add_up);
    } else if (work_.sums) {
      add_up({});
    }
    if (!needs_sums_first()) apply(call, tile, own.terms.from(line), scratch, work_.sums);
  });
}

void LineGradient::apply(const Call& call, const Tile& tile, kernels::GradientTerms terms,
                         std::byte* scratch, bool there) const {
  write(call.output(), result, tile, scratch, [&](kernels::Strided<void> target) {
    kernels::GradientTile given{work_.rule, tile.rows.count, tile.columns.count, {}, {}, {}, {},
                                {}};
    if (tensors_[gated].present()) {
      // That one tensor now stands for both the gradient and the gate.
      given.gradient =
          read(call.output(work_.gated_output), gated, tile, rooms_[gradient].in(scratch), there);
      given.values = read(call.input(values), values, tile, rooms_[values].in(scratch), there);
    } else {
      given = read(call, tile, scratch, there);
    }
    given.result = target;
    kernels_.apply(given, terms);
  });
}

void LineGradient::run_bands(const Job& job, const runtime::Team& team, loops::Range some) const {
  const Call& call = job.call;
  const Index parts = bands_.parts;
  const Index tasks = some.count * parts;
  const auto band_of = [&](Index index) { return job.deal[some.first + index]; };
  if (work_.measures) {
    team.for_each(tasks, [&](Index task, runtime::Worker& worker) {
      measure(call, band_of(task / parts), task % parts, worker.scratch);
    });
  }
  team.for_each(some.count, [&](Index index, runtime::Worker& worker) {
    const Band band = band_of(index);
    const State whole = state(call, band, 0, worker.scratch);
    if (work_.measures) {
      bands_.merge_parts(
          moments_, band.lines.count,
          [&](Index part) { return state(call, band, part, worker.scratch).moments(); },
          whole.moments());
    }
    job.start(band, whole);
  });
  team.for_each(tasks, [&](Index task, runtime::Worker& worker) {
    sum(call, band_of(task / parts), task % parts, worker.scratch);
  });
  team.for_each(some.count, [&](Index index, runtime::Worker& worker) {
    const Band band = band_of(index);
    const State whole = state(call, band, 0, worker.scratch);
    for (Index part = 1; part < parts; ++part) {
      const kernels::LineSums more = state(call, band, part, worker.scratch).sums;
      kernels_.add(more.first, band.lines.count, whole.sums.first);
      kernels_.add(more.second, band.lines.count, whole.sums.second);
    }
    if (needs_sums_first()) job.settle(band, whole);
  });
  if (!needs_sums_first()) return;
  team.for_each(tasks, [&](Index turn, runtime::Worker& worker) {
    // NOLINTNEXTLINE(readability-suspicious-call-argument)
    const Index task = retraced(turn, tasks, team.size());
    const Band band = band_of(task / parts);
    const kernels::GradientTerms terms = state(call, band, 0, worker.scratch).terms;
    bands_.for_each_tile(
        band, bands_.slices_of(task % parts), [&](const Tile& tile, Index line, Index /*seen*/) {
          apply(call, tile, terms.from(line), worker.scratch, bands_.is_one_tile());
        });
  });
}

void LineGradient::run(const Call& call, Hook start, Hook settle) const {
  const Job job{call, start, settle, bands_.deal(call.team.size())};
  if (bands_.parts > 1 && job.deal.count < call.team.wanted_tasks()) {
    run_bands(job, call.team, {0, job.deal.count});
    return;
  }
  call.team.for_each(job.deal.count, [&](Index index, runtime::Worker& worker) {
    run_bands(job, {nullptr, 1, worker.scratch, 0}, {index, 1});
  });
}

}  // namespace ranvier::ops::norm
