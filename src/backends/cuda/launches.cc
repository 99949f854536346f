#include "backends/cuda/launches.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "backends/cuda/kernels/map.h"

namespace ranvier::backends::cuda {
namespace {

int power_of_two_from(Index least, int most) {
  return static_cast<int>(
      std::bit_ceil(static_cast<std::uint64_t>(std::clamp<Index>(least, 1, most))));
}

Index slot_size(const RowArguments& arguments) { return vector_bytes / size_of(arguments.type); }

/// After this many rows, a row starts at the same place in a slot again.
Index alignment_period(const RowArguments& arguments) {
  return slot_size(arguments) / std::gcd(arguments.output.stride, slot_size(arguments));
}

/// A team keeps its columns and its weights only over rows that are a multiple of this apart.
Index least_step(const RowArguments& arguments) {
  return std::lcm(std::lcm(alignment_period(arguments), Index{arguments.groups}),
                  Index{arguments.launch.teams_per_cluster()});
}

void set_turns(RowArguments& arguments, Index step, Index turns) {
  RowLaunch& launch = arguments.launch;
  if (turns == 1) step = launch.teams_per_cluster();
  launch.step = static_cast<unsigned>(step);
  launch.turns = static_cast<int>(turns);
  launch.depth = std::min(launch.depth, launch.turns);
  const Index teams = ceil_div(arguments.rows, step * turns) * step;
  launch.blocks = static_cast<unsigned>(teams / launch.teams_per_cluster() * launch.cluster);
}

}  // namespace

std::optional<RowLaunch> choose_team(const RowArguments& arguments, const Gpu& gpu) {
  const Index size = slot_size(arguments);
  const Index latest_start = size - size / alignment_period(arguments);
  const Index slots = ceil_div(latest_start + arguments.length, size);
  const Index threads = ceil_div(slots, max_row_slots(arguments.kind, size_of(arguments.type),
                                                      size_of(arguments.parameter_type)));
  if (threads > Index{gpu.max_cluster} * max_row_threads) return std::nullopt;

  RowLaunch launch;
  if (threads <= warp_size) {
    launch.team = power_of_two_from(std::max(threads, std::min<Index>(slots, 4)), warp_size);
    launch.threads = 128;
  } else {
    launch.cluster = static_cast<int>(ceil_div(threads, max_row_threads));
    launch.threads = static_cast<int>(round_up(ceil_div(threads, launch.cluster), warp_size));
    launch.team = launch.cluster * launch.threads;
  }
  launch.slots = static_cast<int>(ceil_div(slots, launch.team));

  const int room = gpu.shared_bytes - launch.header_bytes();
  const int stage = launch.stage_bytes(arguments.input_count);
  if (stage > room) return std::nullopt;
  const int wanted = static_cast<int>(ceil_div(8, Index{launch.slots} * arguments.input_count));
  launch.depth = std::min(std::max(wanted, 2), room / stage);
  return launch;
}

void deal_rows(RowArguments& arguments, const Gpu& gpu) {
  const RowLaunch& launch = arguments.launch;
  const Index waves = arguments.rows * launch.team / (Index{gpu.processors} * max_row_threads);
  const Index step = least_step(arguments);
  set_turns(arguments, step, std::clamp<Index>(std::min(waves / 4, arguments.rows / step), 1, 8));
}

void deal_rows_among(RowArguments& arguments, int clusters) {
  const Index unit = least_step(arguments);
  const Index step =
      std::max<Index>(Index{clusters} * arguments.launch.teams_per_cluster() / unit, 1) * unit;
  // A team sums its rows in float32, which would drift over more.
  constexpr Index most_turns = 128;
  const Index turns = ceil_div(arguments.rows, step);
  set_turns(arguments, step, ceil_div(turns, ceil_div(turns, most_turns)));
}

FoldLaunch choose_fold_launch(Index lines, Index length, Index group, bool across, const Gpu& gpu) {
  FoldLaunch launch{.across = across};
  const Index per_round =
      across ? FoldLaunch::across_packs : FoldLaunch::along_pack * FoldLaunch::along_packs;
  const Index rounds = ceil_div(length, per_round);
  const Index wanted_blocks = Index{8} * gpu.processors;
  if (across) {
    // As wide as a warp if there are the lines for it, and wider if they are short or plenty.
    const Index packs = ceil_div(lines, FoldLaunch::across_pack);
    const int most = fold_threads / power_of_two_from(packs, warp_size);
    launch.team =
        power_of_two_from(std::min(rounds, ceil_div(wanted_blocks * fold_threads, packs)), most);
  } else if (rounds >= fold_threads / 2 &&
             (rounds >= 4 * fold_threads || lines < 8 * wanted_blocks)) {
    launch.team = fold_threads;
  } else {
    launch.team = power_of_two_from(rounds, warp_size);
  }

  constexpr Index least_rounds = 2;  // For each thread, to repay the merging.
  const Index parts = std::min(wanted_blocks / ceil_div(lines, launch.lines_per_block()),
                               rounds / (least_rounds * launch.team));
  const Index unit = per_round * launch.team;
  launch.part_length = std::max(round_up(ceil_div(length, std::max<Index>(parts, 1)), unit), unit);
  launch.parts = static_cast<int>(std::max<Index>(ceil_div(length, launch.part_length), 1));
  const Index states = group * launch.parts;
  launch.merging_team =
      states > 4 * warp_size ? fold_threads : power_of_two_from(states, warp_size);
  return launch;
}

int choose_map_turns(Index count, const Gpu& gpu) {
  return static_cast<int>(std::clamp<Index>(count / map_tile / (Index{16} * gpu.processors), 1, 4));
}

}  // namespace ranvier::backends::cuda
