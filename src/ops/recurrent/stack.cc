// Runs the layers in turn, and shares out their sweeps among threads. How they are shared changes
// no sum.

#include "ops/recurrent/recurrent.h"
#include "ops/recurrent/sweep.h"

namespace ranvier::ops::recurrent {
namespace {

class Stack final : public Computation {
 public:
  Stack(const Problem& problem, const runtime::Cpu& cpu, bool dots)
      : s_(problem, cpu, dots),
        between_(DataType::float32, {s_.g.batch * s_.g.output_size(), s_.g.output_size(), 1}) {
    needs_ = s_.needs();
  }

  void run(const Call& call) const override {
    const Geometry& g = s_.g;
    const void* from = call.input(sequence_place);
    const Layout* from_layout = &s_.input_layouts[sequence_place];
    for (Index layer = 0; layer < g.layers; ++layer) {
      const Index later = g.layers - 1 - layer;
      const Index turn = (later + g.directions - 1) % g.directions;
      const bool aside = later > 0 && turn < std::ssize(s_.between_layers);
      void* to = call.output(sequence_place);
      if (aside) to = s_.between_layers[turn].in(call.shared);
      const Layout& to_layout = aside ? between_ : s_.output_layouts[sequence_place];
      run_layer(call, {layer * g.directions, {0, g.batch}, from, *from_layout, to, to_layout});
      from = to;
      from_layout = &to_layout;
    }
  }

 private:
  /// `whole` is the sweep of the first direction over all the rows.
  void run_layer(const Call& call, const Sweep& whole) const {
    const int directions = s_.g.directions;
    for (int direction = 0; direction < directions; ++direction)
      pack_cell(call, s_.cells[whole.cell + direction]);

    const CellWeights& cell = s_.cells[whole.cell];
    const Matrix& hidden = cell.hidden.matrix;
    Sharing sharing = share_sweeps(s_.g, hidden, cell.step_cycles(), s_.slices, call.team.size());
    const Index parts = row_parts(hidden, s_.g.batch / s_.slices, call.team.size());
    // Sharing each step pays only if it keeps many more threads busy.
    if (parts > 1 && hidden.blocks() * parts >= 3 * sharing.slices * directions)
      sharing = {s_.slices, false};
    const Index slices = sharing.slices;
    const auto sweep = [&](Index task) {
      Sweep part = whole;
      part.cell += task / slices;
      part.rows = loops::even_part(s_.g.batch, slices, task % slices);
      return part;
    };
    if (sharing.apart) {
      call.team.for_each(directions * slices, [&](Index task, runtime::Worker& worker) {
        run_sweep(s_, call, sweep(task), runtime::Team(nullptr, 1, worker.scratch, 0),
                  s_.own_sweep.in(worker.scratch));
      });
      return;
    }
    for (Index task = 0; task < directions * slices; ++task)
      run_sweep(s_, call, sweep(task), call.team, s_.shared_sweep.in(call.shared));
  }

  static void pack_cell(const Call& call, const CellWeights& cell) {
    const auto pack_one = [&](const Weights& weights) {
      weights.matrix.pack(call.input(weights.place), weights.packed.in(call.shared), call.team);
    };
    pack_one(cell.input);
    pack_one(cell.hidden);
    if (cell.projection) pack_one(*cell.projection);
  }

  Schedule s_;
  Layout between_;
};

}  // namespace

Offer plan_tiled(const Problem& problem, const runtime::Cpu& cpu) {
  return offer<Stack>(problem, cpu, false);
}

Offer plan_dots(const Problem& problem, const runtime::Cpu& cpu) {
  if (!Matrix::suits_dots(problem.inputs[first_param + 1]))
    return refuse("the rows of weight_hh are not contiguous float32");
  return offer<Stack>(problem, cpu, true);
}

}  // namespace ranvier::ops::recurrent
