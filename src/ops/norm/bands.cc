#include "ops/norm/bands.h"

#include <numeric>

namespace ranvier::ops::norm {

Bands::Bands(const Frame& frame, const Norm& norm, bool reorders, bool stages,
             const runtime::Cpu& cpu)
    : lines(frame.lines().size()),
      length(frame.along_lines().size()),
      spanned(norm.over == Norm::Over::batch && norm.computes_statistics ? frame.stack.size() : 1),
      matrices(frame.stack.size() / spanned),
      by_rows_(frame.lines_are_rows) {
  constexpr Index cache_line = 16;
  constexpr Index enough_tasks = 64;
  constexpr Index least_part = 16384;
  const Index group = norm.group_size;
  const Index in_l1 = cpu.l1_bytes / 8;
  const Index in_l2 = cpu.l2_bytes / 16;
  const bool affine_along_lines = norm.over == Norm::Over::last_dims;

  // A copy that transposes needs several lines at once.
  const Index fewest_lines = reorders ? cache_line : 1;

  Index wanted = 0;
  if (by_rows_) {
    granule_ = group;
    // Short rows of a batch are taken many at once, since each image has only a run of them.
    wanted = spanned > 1 ? std::max(in_l2 / (length * spanned), 1024 / length)
                         : std::min<Index>(in_l1 / length, 256);
    // Four rows share their loads of the weight and the bias.
    if (affine_along_lines && length <= in_l2 / 4) wanted = std::max<Index>(wanted / 4 * 4, 4);
    if (!norm.computes_statistics) wanted = std::min<Index>(in_l2 / length, 2048);
  } else {
    granule_ = std::lcm(group, cache_line) <= 512 ? std::lcm(group, cache_line) : group;
    // Whole pixels stream best. The pixels of a layer norm's band should stay in cache.
    wanted = affine_along_lines ? std::clamp<Index>(in_l2 / length, 64, 1024) : 1024;
  }
  band_lines =
      std::min(lines, std::max(round_up(fewest_lines, granule_), wanted / granule_ * granule_));

  const Index bands = matrices * ceil_div(lines, band_lines);
  const Index most_parts = std::clamp<Index>(band_lines * length * spanned / least_part, 1,
                                             ceil_div(enough_tasks, bands));
  Index longest = std::max<Index>(round_up(ceil_div(length * spanned, most_parts), cache_line),
                                  by_rows_ ? 1024 : 96);
  tile_lines = band_lines;
  if (stages) {
    tile_lines = std::min(band_lines, by_rows_ ? std::max(in_l1 / length, fewest_lines) : 1024);
    longest =
        std::min(longest, round_up(ceil_div(by_rows_ ? in_l2 / 4 : in_l2, tile_lines), cache_line));
  }
  tile_length = std::min(length, round_up(ceil_div(length, ceil_div(length, longest)), cache_line));
  slices_per_matrix_ = ceil_div(length, tile_length);
  slices = slices_per_matrix_ * spanned;
  parts = std::min(most_parts, slices);
}

Bands::Deal Bands::deal(int workers) const {
  const Index granules = ceil_div(lines, granule_);
  const Index wanted = std::max(ceil_div(workers, matrices * parts), ceil_div(lines, band_lines));
  const Index most = std::min(band_lines, granule_ * ceil_div(granules, wanted));
  const Index per_matrix = ceil_div(lines, most);
  return {lines, most, per_matrix, matrices * per_matrix};
}

void Bands::merge_parts(const kernels::MomentsKernels& kernels, Index count,
                        FunctionRef<kernels::Moments(Index part)> of_part,
                        kernels::Moments moments) const {
  for (Index part = 1; part < parts; ++part) {
    const loops::Range some = slices_of(part);
    const Index seen = values_before(some.first);
    kernels.merge(count, values_before(some.end()) - seen, of_part(part), seen, moments);
  }
}

Index retraced(Index task, Index count, int workers) {
  const loops::Range share = loops::even_part(count, workers, task * workers / count);
  return share.first + share.end() - 1 - task;
}

void share_out(double mean, double squares, Index group, kernels::Moments lines) {
  std::fill_n(lines.mean, group, mean);
  std::fill_n(lines.squares, group, squares / static_cast<double>(group));
}

void pool_groups(Index lines, Index group, Index length, kernels::Moments moments) {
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

}  // namespace ranvier::ops::norm
