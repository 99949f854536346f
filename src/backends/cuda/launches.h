#pragma once

// How work is cut into threads, blocks and clusters. None of this needs a GPU.

#include <optional>

#include "backends/cuda/gpu.h"
#include "backends/cuda/kernels/fold.h"
#include "backends/cuda/kernels/rows.h"

namespace ranvier::backends::cuda {

/// The team for one of these rows, with no rows dealt to it yet. There is none for a row that no
/// cluster of this GPU can hold.
std::optional<RowLaunch> choose_team(const RowArguments& arguments, const Gpu& gpu);

/// Gives each team a few rows, on as many blocks as that takes.
void deal_rows(RowArguments& arguments, const Gpu& gpu);
/// Gives all rows to about `clusters` clusters, or a multiple, for work that has a cost for each
/// team.
void deal_rows_among(RowArguments& arguments, int clusters);

FoldLaunch choose_fold_launch(Index lines, Index length, Index group, bool across, const Gpu& gpu);

/// The tiles for each block of the map kernel.
int choose_map_turns(Index count, const Gpu& gpu);

}  // namespace ranvier::backends::cuda
