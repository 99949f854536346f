// Every norm that subtracts a mean and divides by a deviation.

#include <algorithm>
#include <utility>

#include "ops/norm/bands.h"
#include "ops/norm/parameters.h"
#include "ops/norm/tiles.h"

namespace ranvier::ops::norm {
namespace {

using kernels::Moments;
using loops::Range;

class Standardize final : public Computation {
 public:
  Standardize(const Problem& problem, const runtime::Cpu& cpu);

  void run(const Call& call) const override;

 private:
  /// What the tasks of one run share.
  struct Job {
    const Call& call;
    kernels::Affine affine;
    const float* running_mean;
    const float* running_var;
  };

  const Axis& parameter_axis() const {
    return affine_along_lines() ? tiles_.frame().along_lines() : tiles_.frame().lines();
  }
  bool reads_once() const { return bands_.is_one_tile() && !tiles_.is_narrow(); }
  bool keeps_moments() const {
    return norm_.new_mean != Norm::none || norm_.statistics != Norm::none;
  }
  bool affine_along_lines() const { return norm_.over == Norm::Over::last_dims; }

  kernels::Matrix read(const Job& job, const Tile& tile, std::byte* scratch, bool last) const {
    return tiles_.read(job.call, tile, {buffer_.in(scratch), tile.columns.count},
                       spare_.in(scratch), last);
  }
  Moments own_moments(std::byte* scratch) const {
    return {mean_.in(scratch), squares_.in(scratch)};
  }
  Moments shared_moments(const Job& job, const Band& band, Index part) const {
    return Moments{shared_mean_.in(job.call.shared), shared_squares_.in(job.call.shared)}.from(
        (part * bands_.matrices + band.matrix) * bands_.lines + band.lines.first);
  }
  kernels::Coefficients coefficients(std::byte* scratch) const {
    return {centre_.in(scratch), scale_.in(scratch), shift_.in(scratch)};
  }

  void run_band(const Job& job, const Band& band, runtime::Worker& worker) const;
  void measure(const Job& job, const Band& band, Index part, std::byte* scratch) const;
  void measure_whole(const kernels::Matrix& values, Moments moments) const;
  void prepare(const Job& job, const Band& band, std::byte* scratch, bool records) const;
  void normalize(const Job& job, const Band& band, Range slices, std::byte* scratch) const;
  void apply(const Job& job, const Tile& tile, const kernels::Matrix& values, Index line,
             std::byte* scratch) const;

  const Problem& problem_;
  Isa isa_;
  Norm norm_;
  Tiles tiles_;
  Bands bands_;
  kernels::MomentsKernels moments_;
  kernels::MomentsKernels::Extend extend_;
  kernels::MomentsRule rule_;

  runtime::ScratchLayout shared_;
  Parameter weight_;
  Parameter bias_;
  Parameter running_mean_;
  Parameter running_var_;

  runtime::Slot<double> mean_, squares_, shared_mean_, shared_squares_;
  runtime::Slot<float> centre_, scale_, shift_, buffer_, spare_, new_running_;
};

Standardize::Standardize(const Problem& problem, const runtime::Cpu& cpu)
    : problem_(problem),
      isa_(cpu.isa),
      norm_(problem),
      tiles_(problem, norm_, cpu.isa),
      bands_(tiles_.frame(), norm_, tiles_.reorders(), tiles_.stages(), cpu),
      moments_(kernels::moments_kernels(cpu.isa)),
      extend_(tiles_.frame().lines_are_rows ? moments_.of_rows : moments_.of_columns),
      rule_(norm_.centered, norm_.eps),
      weight_(problem, norm_, norm_.weight, parameter_axis(), shared_),
      bias_(problem, norm_, norm_.bias, parameter_axis(), shared_),
      running_mean_(problem, norm_, norm_.running_mean, parameter_axis(), shared_),
      running_var_(problem, norm_, norm_.running_var, parameter_axis(), shared_) {
  runtime::ScratchLayout scratch;
  for (auto* slot : {&mean_, &squares_}) *slot = scratch.reserve<double>(bands_.band_lines);
  for (auto* slot : {&centre_, &scale_, &shift_}) *slot = scratch.reserve<float>(bands_.band_lines);
  if (tiles_.stages()) {
    for (auto* slot : {&buffer_, &spare_})
      *slot = scratch.reserve<float>(bands_.tile_lines * bands_.tile_length);
  }
  // After the moments of each part come those of whole lines, for the statistics' outputs.
  if (norm_.computes_statistics && (bands_.parts > 1 || keeps_moments())) {
    for (auto* slot : {&shared_mean_, &shared_squares_})
      *slot = shared_.reserve<double>((bands_.parts + 1) * bands_.matrices * bands_.lines);
  }
  if (keeps_moments()) new_running_ = shared_.reserve<float>(2 * bands_.lines);

  const auto count = static_cast<double>(problem.inputs[0].element_count());
  const double measuring = norm_.computes_statistics ? 3 * count / kernels::copy_lanes(isa_) : 0;
  needs_ = {
      .cycles = tiles_.cycles(count) + measuring + 10 * count / static_cast<double>(bands_.length),
      .worker_bytes = scratch.bytes(),
      .heap_bytes = tiles_.heap_bytes(),
      .shared_bytes = shared_.bytes()};
}

void Standardize::measure(const Job& job, const Band& band, Index part, std::byte* scratch) const {
  const Moments moments =
      bands_.parts == 1 ? own_moments(scratch) : shared_moments(job, band, part);
  bands_.for_each_tile(band, bands_.slices_of(part), [&](const Tile& tile, Index line, Index seen) {
    if (tiles_.is_narrow()) {
      moments_.of_narrow_columns(tiles_.narrow_values(job.call, tile), rule_, seen,
                                 moments.from(line));
    } else {
      extend_(read(job, tile, scratch, false), rule_, seen, moments.from(line));
    }
  });
}

void Standardize::measure_whole(const kernels::Matrix& values, Moments moments) const {
  const Index group = norm_.group_size;
  const bool by_rows = tiles_.frame().lines_are_rows;
  if (group == 1 || !by_rows || values.stride != bands_.length) {
    extend_(values, rule_, 0, moments);
    pool_groups(by_rows ? values.rows : values.columns, group, bands_.length, moments);
    return;
  }
  // The rows of a group follow each other, and are measured as one.
  const Index groups = values.rows / group;
  extend_({values.data, groups, group * bands_.length, group * bands_.length}, rule_, 0, moments);
  for (Index i = groups - 1; i >= 0; --i)
    share_out(moments.mean[i], moments.squares[i], group, moments.from(i * group));
}

void Standardize::prepare(const Job& job, const Band& band, std::byte* scratch,
                          bool records) const {
  const auto [first, count] = band.lines;
  const kernels::Affine affine = affine_along_lines() ? kernels::Affine{} : job.affine.from(first);
  if (!norm_.computes_statistics) {
    tiles_.kernels().from_given(count,
                                {job.running_mean + first, job.running_var + first, 1, norm_.eps},
                                affine, coefficients(scratch));
    return;
  }

  const Moments moments = own_moments(scratch);
  const auto copy = [&](Moments from, Moments to) {
    std::copy_n(from.mean, count, to.mean);
    std::copy_n(from.squares, count, to.squares);
  };
  if (bands_.parts > 1) copy(shared_moments(job, band, 0), moments);
  bands_.merge_parts(
      moments_, count, [&](Index part) { return shared_moments(job, band, part); }, moments);
  if (!reads_once()) pool_groups(count, norm_.group_size, bands_.length, moments);
  if (records && keeps_moments()) copy(moments, shared_moments(job, band, bands_.parts));
  tiles_.kernels().from_computed(
      count,
      {moments.mean, moments.squares, 1 / static_cast<double>(bands_.length * bands_.spanned),
       norm_.eps},
      affine, coefficients(scratch));
}

void Standardize::apply(const Job& job, const Tile& tile, const kernels::Matrix& values, Index line,
                        std::byte* scratch) const {
  const bool by_rows = tiles_.frame().lines_are_rows;
  const Index first = (by_rows ? tile.columns : tile.rows).first;
  (by_rows ? tiles_.kernels().to_rows : tiles_.kernels().to_columns)(
      values, coefficients(scratch).from(line),
      affine_along_lines() ? job.affine.from(first) : kernels::Affine{},
      tiles_.target(job.call, tile, buffer_.in(scratch)));
  tiles_.store(job.call, tile, buffer_.in(scratch));
}

void Standardize::normalize(const Job& job, const Band& band, Range slices,
                            std::byte* scratch) const {
  bands_.for_each_tile(band, slices, [&](const Tile& tile, Index line, Index /*seen*/) {
    if (tiles_.is_narrow()) {
      tiles_.kernels().to_narrow_columns(tiles_.narrow_values(job.call, tile),
                                         coefficients(scratch).from(line),
                                         tiles_.direct_target<BFloat16>(job.call, tile));
    } else {
      apply(job, tile, read(job, tile, scratch, true), line, scratch);
    }
  });
}

void Standardize::run_band(const Job& job, const Band& band, runtime::Worker& worker) const {
  if (norm_.computes_statistics && reads_once()) {
    // A band of one tile is read once.
    bands_.for_each_tile(band, {0, 1}, [&](const Tile& tile, Index /*line*/, Index /*seen*/) {
      const kernels::Matrix values = read(job, tile, worker.scratch, true);
      measure_whole(values, own_moments(worker.scratch));
      prepare(job, band, worker.scratch, true);
      apply(job, tile, values, 0, worker.scratch);
    });
    return;
  }
  if (norm_.computes_statistics) {
    for (Index part = 0; part < bands_.parts; ++part) measure(job, band, part, worker.scratch);
    prepare(job, band, worker.scratch, true);
  } else if (std::exchange(worker.scratch_holds, band.lines.first) != band.lines.first) {
    prepare(job, band, worker.scratch, false);  // Given statistics serve every image.
  }
  if (!norm_.computes_statistics) {
    normalize(job, band, {0, bands_.slices}, worker.scratch);
    return;
  }
  // The last parts are the likeliest to be in cache.
  for (Index part = bands_.parts - 1; part >= 0; --part)
    normalize(job, band, bands_.slices_of(part), worker.scratch);
}

void Standardize::run(const Call& call) const {
  const Job job{call,
                {weight_.stage(call, isa_), bias_.stage(call, isa_)},
                running_mean_.stage(call, isa_),
                running_var_.stage(call, isa_)};
  const Bands::Deal deal = bands_.deal(call.team.size());
  const Index bands = deal.count;

  if (bands_.parts == 1 || bands >= call.team.wanted_tasks()) {
    call.team.for_each(
        bands, [&](Index task, runtime::Worker& worker) { run_band(job, deal[task], worker); });
  } else {
    if (norm_.computes_statistics) {
      call.team.for_each(bands * bands_.parts, [&](Index task, runtime::Worker& worker) {
        measure(job, deal[task / bands_.parts], task % bands_.parts, worker.scratch);
      });
    }
    call.team.for_each(bands * bands_.parts, [&](Index turn, runtime::Worker& worker) {
      const Index task =
          norm_.computes_statistics ? retraced(turn, bands * bands_.parts, call.team.size()) : turn;
      const Band own = deal[task / bands_.parts];
      const Index part = task % bands_.parts;
      if (part == 0 || worker.scratch_holds != task / bands_.parts)
        prepare(job, own, worker.scratch, part == 0);
      worker.scratch_holds = task / bands_.parts;
      normalize(job, own, bands_.slices_of(part), worker.scratch);
    });
  }
  if (norm_.new_mean != Norm::none) {
    update_running(call, problem_, norm_, isa_, job.running_mean, job.running_var,
                   shared_moments(job, {0, {0, bands_.lines}}, bands_.parts), bands_.matrices,
                   bands_.length * bands_.spanned, new_running_.in(call.shared));
  }
  if (norm_.statistics != Norm::none) {
    const auto [mean, squares] = shared_moments(job, {0, {0, bands_.lines}}, bands_.parts);
    float* const room = new_running_.in(call.shared);
    store_channels(call, problem_, norm_.statistics, isa_, mean, 1, room);
    store_channels(call, problem_, norm_.statistics + 1, isa_, squares,
                   1 / static_cast<double>(bands_.length * bands_.spanned), room);
  }
}

}  // namespace

Offer plan_standardize(const Problem& problem, const runtime::Cpu& cpu) {
  return offer<Standardize>(problem, cpu);
}

}  // namespace ranvier::ops::norm
