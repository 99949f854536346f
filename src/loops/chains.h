#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "kernels/tile_amx.h"
#include "loops/product.h"

namespace ranvier::loops {

inline Index a_stride_of(const kernels::Tile& tile, const kernels::TileArguments& arguments) {
  return arguments.a_stride != 0 ? arguments.a_stride : tile.words * kernels::step_bytes;
}

/// Joins loops whose runs continue each other in both A and B.
inline void join_runs(Depth& depth, Index a_stride, Index b_stride) {
  for (auto loop = depth.loops.rbegin(); loop != depth.loops.rend(); ++loop) {
    if (loop->count == 1) continue;
    if (loop->a_bytes != depth.run_steps * a_stride || loop->b_bytes != depth.run_steps * b_stride)
      return;
    depth.run_steps *= loop->count;
    loop->count = 1;
  }
}

/// Hands out the depth as chains of nearly equal length. For a generated tile, a chain is whole
/// runs or a piece of one run, so that its segments are alike and few lengths occur.
class Chains {  // NOLINT(*-member-init): the segments are written before they are read.
 public:
  Chains(const kernels::Tile& tile, const Depth& depth,
         const kernels::TileArguments& arguments)  // NOLINT(*-member-init)
      : depth_(depth),
        a_stride_(a_stride_of(tile, arguments)),
        b_stride_(arguments.b_stride),
        next_panel_(arguments.next_b),
        left_(depth.steps()) {
    // Integer sums are exact, so only the room for segments limits them.
    if (tile.multiplies_bytes()) chain_steps_ = (max_chain_steps - 1) * depth.run_steps;
    if (left_ <= chain_steps_) return;
    if (tile.generated != nullptr) {
      within_runs_ = depth.run_steps > max_chain_steps;
      if (!within_runs_) chain_steps_ -= chain_steps_ % depth.run_steps;
      return;
    }
    chain_steps_ = ceil_div(left_, ceil_div(left_, chain_steps_));
    if (kernels::runs_on_amx(tile) && !tile.multiplies_bytes())
      chain_steps_ = round_up(chain_steps_, kernels::amx_side);
    // A lanewise tile tells its inputs apart by their place in the segment.
    if (tile.lanewise) chain_steps_ -= chain_steps_ % depth.run_steps;
  }

  bool done() const { return left_ == 0; }
  bool single() const { return left_ <= chain_steps_; }
  bool too_many_for_float() const {
    if (!within_runs_) return left_ > max_float_chains * chain_steps_;
    return left_ / depth_.run_steps * ceil_div(depth_.run_steps, chain_steps_) > max_float_chains;
  }

  /// Sets the segments of the next chain, and has it fetch the B that is needed after it.
  void next(kernels::TileArguments& arguments) {
    int count = 0;

    arguments.steps = std::min(chain_steps_, within_runs_ ? depth_.run_steps - within_run_ : left_);
    for (Index room = arguments.steps; room > 0;) {
      const Index steps = std::min(room, depth_.run_steps - within_run_);
      segments_[count++] = {a_offset_ + within_run_ * a_stride_,
                            b_offset_ + within_run_ * b_stride_, steps};
      room -= steps;
      left_ -= steps;
      within_run_ += steps;

      if (within_run_ == depth_.run_steps) next_run();
    }
    arguments.segments = segments_.data();
    arguments.segment_count = count;
    const auto ahead = static_cast<std::uintptr_t>(b_offset_ + within_run_ * b_stride_);
    arguments.next_b = next_panel_ == 0 || done()
                           ? next_panel_
                           : reinterpret_cast<std::uintptr_t>(arguments.b) + ahead;
  }

 private:
  void next_run() {
    within_run_ = 0;
    for (int level = 2; level >= 0; --level) {
      const Depth::Loop& loop = depth_.loops[level];
      a_offset_ += loop.a_bytes;
      b_offset_ += loop.b_bytes;
      if (++position_[level] < loop.count) return;
      position_[level] = 0;
      a_offset_ -= loop.count * loop.a_bytes;
      b_offset_ -= loop.count * loop.b_bytes;
    }
  }

  const Depth& depth_;
  Index a_stride_;
  Index b_stride_;
  std::uintptr_t next_panel_;
  Index left_;
  Index chain_steps_ = max_chain_steps;
  bool within_runs_ = false;
  std::array<Index, 3> position_{};
  Index a_offset_ = 0;
  Index b_offset_ = 0;
  Index within_run_ = 0;
  std::array<kernels::Segment, max_chain_steps> segments_;
};

}  // namespace ranvier::loops
