#include "ops/reduce/slabs.h"

#include <algorithm>

namespace ranvier::ops {
namespace {

using Loop = kernels::Slab::Loop;
/// Innermost first.
using Loops = InlineVector<Loop, max_rank>;

Loops joined_loops(const Dims& extent, const Dims& input, const Dims& states,
                   const Dims& positions) {
  Loops loops;
  for (int dim = extent.size() - 1; dim >= 0; --dim) {
    if (extent[dim] == 1) continue;
    const Loop outer{extent[dim], input[dim], states[dim], positions[dim]};
    const auto continues = [&](const Loop& inner) {
      return outer.input == inner.input * inner.count && outer.state == inner.state * inner.count &&
             outer.position == inner.position * inner.count;
    };
    if (!loops.empty() && continues(loops.back())) {
      loops.back().count *= outer.count;
    } else {
      loops.push_back(outer);
    }
  }
  return loops;
}

/// The innermost loop with this stride among the states, or the end.
Loop* find_loop(Loops& loops, Index state) { return std::ranges::find(loops, state, &Loop::state); }

/// Removes a loop and returns it. The end stands for a loop of one step with this stride.
Loop take(Loops& loops, Loop* which, Index state) {
  if (which == loops.end()) return {.state = state};
  const Loop loop = *which;
  std::copy(which + 1, loops.end(), which);
  loops.pop_back();
  return loop;
}

void walk(const kernels::Slab& slab, const Loops& loops, int depth, SlabOffsets offsets,
          FunctionRef<void(const kernels::Slab&, const SlabOffsets&)> visit) {
  if (depth == 0) {
    visit(slab, offsets);
    return;
  }
  const Loop& loop = loops[depth - 1];
  for (Index step = 0; step < loop.count; ++step) {
    walk(slab, loops, depth - 1, offsets, visit);
    offsets = {offsets.input + loop.input, offsets.state + loop.state,
               offsets.position + loop.position};
  }
}

/// The product of the sizes in `part` from the last dimension up to one that it leaves out.
Index trailing_run(const Dims& part) {
  Index run = 1;
  for (int dim = part.size() - 1; dim >= 0 && part[dim] > 1; --dim) run *= part[dim];
  return run;
}

}  // namespace

Split::Split(const TensorDesc& input, const Dims& combines) {
  // A broadcast dimension goes outside, where it does not break up the runs.
  const Dims order = storage_order(input);
  for (const bool broadcast : {true, false}) {
    for (const Index each : order) {
      const auto dim = static_cast<int>(each);
      if (input.size(dim) != 1 && (input.stride(dim) == 0) == broadcast) dims.push_back(dim);
    }
  }
  if (dims.empty()) dims.push_back(-1);
  shape = kept = combined = select(input.shape(), dims);
  for (int i = 0; i < dims.size(); ++i) {
    (dims[i] >= 0 && combines[static_cast<int>(dims[i])] != 0 ? kept : combined)[i] = 1;
  }
}

loops::Grid Split::kept_grid(const Layout& input) const {
  constexpr Index streamed_run = 4096;
  const Index for_runs =
      kept.back() > 1 ? trailing_run(kept) : streamed_run / trailing_run(combined);
  const Index for_tasks = task_elements / std::max<Index>(product(combined), 1);
  Dims block = loops::trailing_block(kept, std::min(std::max(for_runs, for_tasks), max_states));
  // Cuts leave whole vectors of states, and whole blocks of a blocked input.
  constexpr Index vector = 16;
  Dims granule = Dims::filled(kept.size(), 1);
  bool innermost = true;
  for (int dim = kept.size() - 1; dim >= 0; --dim) {
    if (kept[dim] == 1) continue;
    if ((innermost && block[dim] >= vector) || input.blocked(dim)) granule[dim] = vector;
    innermost = false;
  }
  return {kept, block, granule};
}

Dims Split::state_strides(const Dims& extent) const {
  Dims strides = row_major(DataType::none, extent).strides;
  for (int dim = 0; dim < strides.size(); ++dim) {
    if (combined[dim] != 1) strides[dim] = 0;
  }
  return strides;
}

Layout row_major(DataType type, const Dims& shape) {
  return Layout::dense(type, shape, shape.size() - 1);
}

bool is_direct(const Layout& layout, const Dims& shape, DataType type) {
  return layout.type == type && !layout.blocked() &&
         (layout.strides.back() == 1 || shape.back() == 1);
}

void for_each_slab(const Dims& extent, const Dims& input, const Dims& states, const Dims& positions,
                   FunctionRef<void(const kernels::Slab&, const SlabOffsets&)> visit) {
  Loops loops = joined_loops(extent, input, states, positions);
  const bool has_columns = extent.back() > 1 && loops[0].state <= 1;
  kernels::Slab slab;
  slab.columns = take(loops, has_columns ? loops.begin() : loops.end(), 1);
  Loop* const shared = find_loop(loops, 0);
  Loop* const own = find_loop(loops, 1);
  // Rows with their own states are folded a vector of them at a time, so a few would be slow.
  const bool shares = shared != loops.end() &&
                      (own == loops.end() || own->count < std::min<Index>(shared->count, 8));
  slab.rows = slab.columns.state != 0 || shares ? take(loops, shared, 0) : take(loops, own, 1);
  slab.planes = take(loops, loops.begin(), 0);
  walk(slab, loops, loops.size(), {}, visit);
}

void for_each_piece(const loops::Box& box, const Layout& source,
                    FunctionRef<void(const loops::Box&)> visit) {
  const loops::Grid grid = loops::streaming_grid(
      box.extent, source, row_major(source.type, box.extent), staged_elements);
  for (Index index = 0; index < grid.count(); ++index) {
    loops::Box piece = grid.box(index);
    for (int dim = 0; dim < box.origin.size(); ++dim) piece.origin[dim] += box.origin[dim];
    visit(piece);
  }
}

}  // namespace ranvier::ops
