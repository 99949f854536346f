// Local response norm, on tiles that hold every channel and are copied between margins of zeros.

#include <algorithm>

#include "kernels/copy.h"
#include "ops/checks.h"
#include "ops/norm/tiles.h"
#include "runtime/scratch.h"

namespace ranvier::ops::norm {
namespace {

class LocalResponse final : public Computation {
 public:
  LocalResponse(const Problem& problem, const runtime::Cpu& cpu)
      : tiles_(problem, Norm(problem), cpu.isa),
        copy_(kernels::copy_kernel(cpu.isa, DataType::float32, DataType::float32)),
        channels_(tiles_.frame().lines().size()),
        positions_(tiles_.frame().along_lines().size()) {
    const auto& options = options_of<LocalResponseNormOptions>(problem);
    const Index before = std::min(options.size / 2, channels_ - 1);
    const Index after = std::min((options.size - 1) / 2, channels_ - 1);
    const bool channels_are_rows = tiles_.frame().lines_are_rows;
    // Rows of an image are read in long runs, at the price of a tile that only fits in L2.
    const Index elements = channels_are_rows ? cpu.l2_bytes / 16 : cpu.l1_bytes / 16;
    tile_positions_ = std::min(positions_, round_up(ceil_div(elements, channels_), 16));
    stride_ = channels_are_rows ? odd_lines(tile_positions_) : round_up(channels_ + before, 16);
    response_ = {.before = before,
                 .size = before + 1 + after,
                 .step = channels_are_rows ? stride_ : 1,
                 .factor = options.alpha / static_cast<double>(options.size),
                 .beta = options.beta,
                 .k = options.k};

    // A margin is as wide as a window's longer side, and leaves room to read a vector more.
    margin_ = round_up(before * response_.step, 16) + widest_vector;
    padded_size_ =
        2 * margin_ + checked_product(channels_are_rows ? channels_ : tile_positions_, stride_);
    runtime::ScratchLayout scratch;
    padded_ = scratch.reserve<float>(padded_size_);
    if (tiles_.stages()) spare_ = scratch.reserve<float>(channels_ * tile_positions_);
    const auto count = static_cast<double>(problem.inputs[0].element_count());
    needs_ = {.cycles = tiles_.cycles(count) + count * static_cast<double>(8 + response_.size) /
                                                   kernels::copy_lanes(cpu.isa),
              .worker_bytes = scratch.bytes(),
              .heap_bytes = tiles_.heap_bytes()};
  }

  void run(const Call& call) const override {
    const Frame& frame = tiles_.frame();
    const loops::Grid grid =
        loops::Grid({frame.stack.size(), positions_}, {1, tile_positions_}, {1, 16})
            .refined(call.team.size());
    call.team.for_each(grid.count(), [&](Index task, runtime::Worker& worker) {
      if (worker.scratch_holds != 0) std::fill_n(padded_.in(worker.scratch), padded_size_, 0);
      worker.scratch_holds = 0;
      const loops::Box box = grid.box(task);
      Tile tile{box.origin[0], {box.origin[1], box.extent[1]}, {0, channels_}};
      if (frame.lines_are_rows) std::swap(tile.rows, tile.columns);

      float* const padded = padded_.in(worker.scratch) + margin_;
      float* const spare = spare_.in(worker.scratch);
      const kernels::Matrix values = tiles_.read(call, tile, {padded, stride_}, spare, true);
      if (values.data != padded)
        copy_({{values.rows, values.columns, values.data, values.stride, 1, padded, stride_, 1}});
      // An input that is read in place usually goes on with a tile of the same size.
      kernels::Matrix next = values;
      if (!tiles_.stages() && box.origin[1] + 2 * box.extent[1] <= positions_)
        next.data += frame.lines_are_rows ? values.columns : values.rows * values.stride;
      tiles_.kernels().local_response({padded, values.rows, values.columns, stride_}, response_,
                                      tiles_.target(call, tile, spare), next);
      tiles_.store(call, tile, spare);
    });
  }

 private:
  static constexpr Index widest_vector = 64;

  Tiles tiles_;
  kernels::CopyKernel copy_;
  Index channels_;
  Index positions_;
  Index tile_positions_;
  Index stride_;
  Index margin_;
  Index padded_size_;
  kernels::LocalResponse response_{};
  runtime::Slot<float> padded_;
  runtime::Slot<float> spare_;
};

}  // namespace

Offer plan_local_response(const Problem& problem, const runtime::Cpu& cpu) {
  return offer<LocalResponse>(problem, cpu);
}

}  // namespace ranvier::ops::norm
