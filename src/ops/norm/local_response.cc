// Local response norm, on tiles that hold every channel and are copied between margins of zeros.

#include <algorithm>

#include "kernels/copy.h"
#include "ops/norm/tiles.h"
#include "ops/norm/windows.h"
#include "runtime/scratch.h"

namespace ranvier::ops::norm {
namespace {

class LocalResponse final : public Computation {
 public:
  LocalResponse(const Problem& problem, const runtime::Cpu& cpu)
      : tiles_(problem, Norm(problem), cpu.isa),
        copy_(kernels::copy_kernel(cpu.isa, DataType::float32, DataType::float32)),
        windows_(problem, tiles_.frame(), cpu) {
    runtime::ScratchLayout scratch;
    padded_ = scratch.reserve<float>(windows_.padded_size);
    if (tiles_.stages())
      spare_ = scratch.reserve<float>(windows_.channels * windows_.tile_positions);
    const auto count = static_cast<double>(problem.inputs[0].element_count());
    needs_ = {.cycles = tiles_.cycles(count) + count *
                                                   static_cast<double>(8 + windows_.response.size) /
                                                   kernels::copy_lanes(cpu.isa),
              .worker_bytes = scratch.bytes(),
              .heap_bytes = tiles_.heap_bytes()};
  }

  void run(const Call& call) const override {
    const Frame& frame = tiles_.frame();
    const loops::Grid grid = windows_.grid.refined(call.team.size());
    call.team.for_each(grid.count(), [&](Index task, runtime::Worker& worker) {
      if (worker.scratch_holds != 0)
        std::fill_n(padded_.in(worker.scratch), windows_.padded_size, 0);
      worker.scratch_holds = 0;
      const loops::Box box = grid.box(task);
      const Tile tile = windows_.tile_of(box);

      float* const padded = padded_.in(worker.scratch) + windows_.margin;
      float* const spare = spare_.in(worker.scratch);
      const kernels::Matrix values =
          tiles_.read(call, tile, {padded, windows_.stride}, spare, true);
      if (values.data != padded)
        copy_({{values.rows, values.columns, values.data, values.stride, 1, padded, windows_.stride,
                1}});
      // An input that is read in place usually goes on with a tile of the same size.
      kernels::Matrix next = values;
      if (!tiles_.stages() && box.origin[1] + 2 * box.extent[1] <= windows_.positions)
        next.data += frame.lines_are_rows ? values.columns : values.rows * values.stride;
      tiles_.kernels().local_response({padded, values.rows, values.columns, windows_.stride},
                                      windows_.response, tiles_.target(call, tile, spare), next);
      tiles_.store(call, tile, spare);
    });
  }

 private:
  Tiles tiles_;
  kernels::CopyKernel copy_;
  Windows windows_;
  runtime::Slot<float> padded_;
  runtime::Slot<float> spare_;
};

}  // namespace

Offer plan_local_response(const Problem& problem, const runtime::Cpu& cpu) {
  return offer<LocalResponse>(problem, cpu);
}

}  // namespace ranvier::ops::norm
