// Every norm that subtracts a mean and divides by a deviation.
//
// A task takes a band of lines: it finds their moments, and applies them while the band is still
// in cache. Where bands are few, their lines are cut into a fixed number of parts, which threads
// can measure in one round and normalize in a second.

#include <algorithm>
#include <numeric>
#include <utility>

#include "ops/norm/parameters.h"
#include "ops/norm/tiles.h"

namespace ranvier::ops::norm {
namespace {

using kernels::Moments;
using loops::Range;

/// Whole groups of lines, in one matrix or, for a batch norm, in all of them.
struct Band {
  Index matrix;
  Range lines;
};

/// Gives each line of a group that group's mean, and an equal share of its squares.
void share_out(double mean, double squares, Index group, Moments lines) {
  std::fill_n(lines.mean, group, mean);
  std::fill_n(lines.squares, group, squares / static_cast<double>(group));
}

/// Gives each of `lines` lines of `length` values the moments of its group.
void pool_groups(Index lines, Index group, Index length, Moments moments) {
  if (group == 1) return;
  const double share = 1 / static_cast<double>(group);
  for (Index first = 0; first < lines; first += group) {
    const auto [means, squares] = moments.from(first);
    const double mean = std::reduce(means, means + group) * share;
    const double between = std::transform_reduce(means, means + group, 0.0, std::plus(),
                                                 [&](double x) { return (x - mean) * (x - mean); });
    const double all =
        std::reduce(squares, squares + group) + between * static_cast<double>(length);
    share_out(mean, all, group, moments.from(first));
  }
}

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

  void choose_sizes(const runtime::Cpu& cpu);
  const Axis& parameter_axis() const {
    return affine_along_lines() ? tiles_.frame().along_lines() : tiles_.frame().lines();
  }
  bool is_one_tile() const { return slices_ == 1 && band_lines_ == tile_lines_; }
  bool keeps_moments() const {
    return norm_.new_mean != Norm::none || norm_.statistics != Norm::none;
  }
  bool affine_along_lines() const { return norm_.over == Norm::Over::last_dims; }

  /// Calls `visit(tile, line, seen)` for the tiles of some slices of a band. `line` is the tile's
  /// first within the band, and `seen` counts each line's values in the tiles before.
  template <class Visit>
  void for_each_tile(const Band& band, Range slices, const Visit& visit) const;
  /// The values that each line has in the slices before this one.
  Index values_before(Index slice) const {
    return slice / slices_per_matrix_ * length_ + slice % slices_per_matrix_ * tile_length_;
  }
  kernels::Matrix read(const Job& job, const Tile& tile, std::byte* scratch, bool last) const {
    return tiles_.read(job.call, tile, {buffer_.in(scratch), tile.columns.count},
                       spare_.in(scratch), last);
  }
  Moments own_moments(std::byte* scratch) const {
    return {mean_.in(scratch), squares_.in(scratch)};
  }
  Moments shared_moments(const Job& job, const Band& band, Index part) const {
    return Moments{shared_mean_.in(job.call.shared), shared_squares_.in(job.call.shared)}.from(
        (part * matrices_ + band.matrix) * lines_ + band.lines.first);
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
  kernels::MomentsKernels moments_;
  kernels::MomentsKernels::Extend extend_;
  kernels::MomentsRule rule_;

  runtime::ScratchLayout shared_;
  Parameter weight_;
  Parameter bias_;
  Parameter running_mean_;
  Parameter running_var_;

  Index lines_;
  Index length_;          // Of a line, within one matrix.
  Index spanned_;         // The matrices that a line runs through.
  Index matrices_;        // Those that have lines of their own.
  Index band_lines_ = 0;  // At most.
  Index granule_ = 0;     // Bands are cut at multiples of this.
  Index tile_lines_ = 0;
  Index tile_length_ = 0;  // A slice is this much of each line of a band.
  Index slices_per_matrix_ = 0;
  Index slices_ = 0;
  Index parts_ = 1;

  runtime::Slot<double> mean_, squares_, shared_mean_, shared_squares_;
  runtime::Slot<float> centre_, scale_, shift_, buffer_, spare_, new_running_;
};

Standardize::Standardize(const Problem& problem, const runtime::Cpu& cpu)
    : problem_(problem),
      isa_(cpu.isa),
      norm_(problem),
      tiles_(problem, norm_, cpu.isa),
      moments_(kernels::moments_kernels(cpu.isa)),
      extend_(tiles_.frame().lines_are_rows ? moments_.of_rows : moments_.of_columns),
      rule_(norm_.centered, norm_.eps),
      weight_(problem, norm_, norm_.weight, parameter_axis(), shared_),
      bias_(problem, norm_, norm_.bias, parameter_axis(), shared_),
      running_mean_(problem, norm_, norm_.running_mean, parameter_axis(), shared_),
      running_var_(problem, norm_, norm_.running_var, parameter_axis(), shared_),
      lines_(tiles_.frame().lines().size()),
      length_(tiles_.frame().along_lines().size()),
      spanned_(norm_.over == Norm::Over::batch && norm_.computes_statistics
                   ? tiles_.frame().stack.size()
                   : 1),
      matrices_(tiles_.frame().stack.size() / spanned_) {
  choose_sizes(cpu);

  runtime::ScratchLayout scratch;
  for (auto* slot : {&mean_, &squares_}) *slot = scratch.reserve<double>(band_lines_);
  for (auto* slot : {&centre_, &scale_, &shift_}) *slot = scratch.reserve<float>(band_lines_);
  if (tiles_.stages()) {
    for (auto* slot : {&buffer_, &spare_})
      *slot = scratch.reserve<float>(tile_lines_ * tile_length_);
  }
  // After the moments of each part come those of whole lines, for the statistics' outputs.
  if (norm_.computes_statistics && (parts_ > 1 || keeps_moments())) {
    for (auto* slot : {&shared_mean_, &shared_squares_})
      *slot = shared_.reserve<double>((parts_ + 1) * matrices_ * lines_);
  }
  if (keeps_moments()) new_running_ = shared_.reserve<float>(2 * lines_);

  const auto count = static_cast<double>(problem.inputs[0].element_count());
  const double measuring = norm_.computes_statistics ? 3 * count / kernels::copy_lanes(isa_) : 0;
  needs_ = {.cycles = tiles_.cycles(count) + measuring + 10 * count / static_cast<double>(length_),
            .worker_bytes = scratch.bytes(),
            .heap_bytes = tiles_.heap_bytes(),
            .shared_bytes = shared_.bytes()};
}

void Standardize::choose_sizes(const runtime::Cpu& cpu) {
  constexpr Index cache_line = 16;
  constexpr Index enough_tasks = 64;
  constexpr Index least_part = 16384;
  const Index group = norm_.group_size;
  const Index in_l1 = cpu.l1_bytes / 8;
  const Index in_l2 = cpu.l2_bytes / 16;
  const bool by_rows = tiles_.frame().lines_are_rows;

  // A copy that transposes needs several lines at once.
  const Index fewest_lines = tiles_.reorders() ? cache_line : 1;

  Index wanted = 0;
  if (by_rows) {
    granule_ = group;
    // Short rows of a batch are taken many at once, since each image has only a run of them.
    wanted = spanned_ > 1 ? std::max(in_l2 / (length_ * spanned_), 1024 / length_)
                          : std::min<Index>(in_l1 / length_, 256);
    // Four rows share their loads of the weight and the bias.
    if (affine_along_lines() && length_ <= in_l2 / 4) wanted = std::max<Index>(wanted / 4 * 4, 4);
    if (!norm_.computes_statistics) wanted = std::min<Index>(in_l2 / length_, 2048);
  } else {
    granule_ = std::lcm(group, cache_line) <= 512 ? std::lcm(group, cache_line) : group;
    // Whole pixels stream best. The pixels of a layer norm's band should stay in cache.
    wanted = affine_along_lines() ? std::clamp<Index>(in_l2 / length_, 64, 1024) : 1024;
  }
  band_lines_ =
      std::min(lines_, std::max(round_up(fewest_lines, granule_), wanted / granule_ * granule_));

  const Index bands = matrices_ * ceil_div(lines_, band_lines_);
  const Index parts = std::clamp<Index>(band_lines_ * length_ * spanned_ / least_part, 1,
                                        ceil_div(enough_tasks, bands));
  Index longest = std::max<Index>(round_up(ceil_div(length_ * spanned_, parts), cache_line),
                                  by_rows ? 1024 : 96);
  tile_lines_ = band_lines_;
  if (tiles_.stages()) {
    tile_lines_ = std::min(band_lines_, by_rows ? std::max(in_l1 / length_, fewest_lines) : 1024);
    longest =
        std::min(longest, round_up(ceil_div(by_rows ? in_l2 / 4 : in_l2, tile_lines_), cache_line));
  }
  tile_length_ =
      std::min(length_, round_up(ceil_div(length_, ceil_div(length_, longest)), cache_line));
  slices_per_matrix_ = ceil_div(length_, tile_length_);
  slices_ = slices_per_matrix_ * spanned_;
  parts_ = std::min(parts, slices_);
}

template <class Visit>
void Standardize::for_each_tile(const Band& band, Range slices, const Visit& visit) const {
  Index matrix = band.matrix + slices.first / slices_per_matrix_;
  Index first = slices.first % slices_per_matrix_ * tile_length_;
  for (Index left = slices.count, seen = 0; left > 0; --left) {
    const Range along{first, std::min(tile_length_, length_ - first)};
    for (Index line = 0; line < band.lines.count; line += tile_lines_) {
      const Range lines{band.lines.first + line, std::min(tile_lines_, band.lines.count - line)};
      visit(tiles_.frame().lines_are_rows ? Tile{matrix, lines, along} : Tile{matrix, along, lines},
            line, seen);
    }
    seen += along.count;
    first = along.end() == length_ ? 0 : along.end();
    if (first == 0) ++matrix;
  }
}

void Standardize::measure(const Job& job, const Band& band, Index part, std::byte* scratch) const {
  const Moments moments = parts_ == 1 ? own_moments(scratch) : shared_moments(job, band, part);
  for_each_tile(band, loops::even_part(slices_, parts_, part),
                [&](const Tile& tile, Index line, Index seen) {
                  extend_(read(job, tile, scratch, false), rule_, seen, moments.from(line));
                });
}

void Standardize::measure_whole(const kernels::Matrix& values, Moments moments) const {
  const Index group = norm_.group_size;
  const bool by_rows = tiles_.frame().lines_are_rows;
  if (group == 1 || !by_rows || values.stride != length_) {
    extend_(values, rule_, 0, moments);
    pool_groups(by_rows ? values.rows : values.columns, group, length_, moments);
    return;
  }
  // The rows of a group follow each other, and are measured as one.
  const Index groups = values.rows / group;
  extend_({values.data, groups, group * length_, group * length_}, rule_, 0, moments);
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
  const auto copy = [count = count](Moments from, Moments to) {
    std::copy_n(from.mean, count, to.mean);
    std::copy_n(from.squares, count, to.squares);
  };
  if (parts_ > 1) copy(shared_moments(job, band, 0), moments);
  for (Index part = 1; part < parts_; ++part) {
    const Range slices = loops::even_part(slices_, parts_, part);
    const Index seen = values_before(slices.first);
    moments_.merge(count, values_before(slices.end()) - seen, shared_moments(job, band, part), seen,
                   moments);
  }
  if (!is_one_tile()) pool_groups(count, norm_.group_size, length_, moments);
  if (records && keeps_moments()) copy(moments, shared_moments(job, band, parts_));
  tiles_.kernels().from_computed(
      count,
      {moments.mean, moments.squares, 1 / static_cast<double>(length_ * spanned_), norm_.eps},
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
  for_each_tile(band, slices, [&](const Tile& tile, Index line, Index /*seen*/) {
    apply(job, tile, read(job, tile, scratch, true), line, scratch);
  });
}

void Standardize::run_band(const Job& job, const Band& band, runtime::Worker& worker) const {
  if (norm_.computes_statistics && is_one_tile()) {
    // A band of one tile is read once.
    for_each_tile(band, {0, 1}, [&](const Tile& tile, Index /*line*/, Index /*seen*/) {
      const kernels::Matrix values = read(job, tile, worker.scratch, true);
      measure_whole(values, own_moments(worker.scratch));
      prepare(job, band, worker.scratch, true);
      apply(job, tile, values, 0, worker.scratch);
    });
    return;
  }
  if (norm_.computes_statistics) {
    for (Index part = 0; part < parts_; ++part) measure(job, band, part, worker.scratch);
    prepare(job, band, worker.scratch, true);
  } else if (std::exchange(worker.scratch_holds, band.lines.first) != band.lines.first) {
    prepare(job, band, worker.scratch, false);  // Given statistics serve every image.
  }
  normalize(job, band, {0, slices_}, worker.scratch);
}

void Standardize::run(const Call& call) const {
  // A line's bits do not depend on its band, so bands may follow the number of threads.
  const Index granules = ceil_div(lines_, granule_);
  const Index wanted = ceil_div(call.team.size(), matrices_ * parts_);
  const Index band_lines = std::min(
      band_lines_, granule_ * ceil_div(granules, std::max(wanted, ceil_div(lines_, band_lines_))));
  const Job job{call,
                {weight_.stage(call, isa_), bias_.stage(call, isa_)},
                running_mean_.stage(call, isa_),
                running_var_.stage(call, isa_)};
  const Index per_matrix = ceil_div(lines_, band_lines);
  const Index bands = matrices_ * per_matrix;
  const auto band = [&](Index index) {
    const Index first = index % per_matrix * band_lines;
    return Band{index / per_matrix, {first, std::min(band_lines, lines_ - first)}};
  };

  if (parts_ == 1 || bands >= call.team.wanted_tasks()) {
    call.team.for_each(
        bands, [&](Index task, runtime::Worker& worker) { run_band(job, band(task), worker); });
  } else {
    if (norm_.computes_statistics) {
      call.team.for_each(bands * parts_, [&](Index task, runtime::Worker& worker) {
        measure(job, band(task / parts_), task % parts_, worker.scratch);
      });
    }
    call.team.for_each(bands * parts_, [&](Index task, runtime::Worker& worker) {
      const Band own = band(task / parts_);
      const Index part = task % parts_;
      if (part == 0 || worker.scratch_holds != task / parts_)
        prepare(job, own, worker.scratch, part == 0);
      worker.scratch_holds = task / parts_;
      normalize(job, own, loops::even_part(slices_, parts_, part), worker.scratch);
    });
  }
  if (norm_.new_mean != Norm::none) {
    update_running(call, problem_, norm_, isa_, job.running_mean, job.running_var,
                   shared_moments(job, {0, {0, lines_}}, parts_), matrices_, length_ * spanned_,
                   new_running_.in(call.shared));
  }
  if (norm_.statistics != Norm::none) {
    const auto [mean, squares] = shared_moments(job, {0, {0, lines_}}, parts_);
    float* const room = new_running_.in(call.shared);
    store_channels(call, problem_, norm_.statistics, isa_, mean, 1, room);
    store_channels(call, problem_, norm_.statistics + 1, isa_, squares,
                   1 / static_cast<double>(length_ * spanned_), room);
  }
}

}  // namespace

Offer plan_standardize(const Problem& problem, const runtime::Cpu& cpu) {
  return offer<Standardize>(problem, cpu);
}

}  // namespace ranvier::ops::norm
