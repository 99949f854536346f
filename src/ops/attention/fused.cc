// Attention a block at a time, with a running maximum and sum for each query: the block sizes, and
// the tasks.

#include <numeric>

#include "loops/copy.h"
#include "ops/attention/task.h"

namespace ranvier::ops::attention {
namespace {

/// The rows whose scores are held at once. More reuse a panel longer; fewer waste less beside a
/// causal mask's diagonal.
constexpr Index max_strip_rows = 48;
constexpr Index causal_strip_rows = 24;

/// The largest group of heads that share their keys and values and that fits a strip.
Index group_of(const Geometry& geometry) {
  const Index sharing = std::gcd(geometry.heads_per_key, geometry.heads_per_value);
  Index group = std::min(sharing, max_strip_rows);
  while (sharing % group != 0) --group;
  return group;
}

class Fused final : public Computation {
 public:
  Fused(const Problem& problem, const runtime::Cpu& cpu)
      : blocking_(problem, cpu),
        units_(product(blocking_.geometry.batch) / blocking_.group),
        grid_({units_, blocking_.geometry.queries}, {1, blocking_.block_queries},
              {1, blocking_.strip_queries}) {
    const Blocking& b = blocking_;
    const Geometry& g = b.geometry;
    const Index seen = g.key_end(g.queries - 1);
    if (g.queries <= b.strip_queries) {
      parts_ = std::clamp<Index>(seen / min_part_keys, 1, ceil_div(wanted_parts, units_));
      if (parts_ > 1) needs_.shared_bytes = units_ * parts_ * part_totals() * Index{sizeof(double)};
    }
    const double elements = static_cast<double>(units_) * static_cast<double>(g.key_end(0) + seen) /
                            2 * static_cast<double>(g.head_size + g.value_size);
    needs_.cycles = 0.6 * elements * static_cast<double>(g.queries * b.group) / b.tile.lanes +
                    loops::traffic_cycles(4 * elements) +
                    static_cast<double>(problem.outputs[0].element_count());
    needs_.worker_bytes = b.worker_bytes;
  }

  void run(const Call& call) const override {
    if (parts_ > 1) {
      run_in_parts(call);
      return;
    }
    const loops::Grid grid = grid_.refined(call.team.wanted_tasks());
    call.team.for_each(grid.count(), [&](Index task, runtime::Worker& worker) {
      // Under a causal mask the last queries have the most work, so they go first.
      const Index blocks = grid.count() / units_;
      const Index unit = task / blocks;
      loops::Range queries{0, blocking_.geometry.queries};
      if (blocks > 1) {
        const loops::Box box = grid.box(blocks - 1 - task % blocks);
        queries = {box.origin[1], box.extent[1]};
      }
      Task(blocking_, call, worker, unit, queries).run();
    });
  }

 private:
  /// A few queries on few heads are too few tasks, so their keys are cut. That changes the sums, so
  /// it cannot follow the number of threads.
  static constexpr Index wanted_parts = 32;
  static constexpr Index min_part_keys = 1024;

  Index part_totals() const {
    return blocking_.geometry.queries * blocking_.group * blocking_.total_stride();
  }

  void run_in_parts(const Call& call) const {
    const Geometry& g = blocking_.geometry;
    auto* const totals = reinterpret_cast<double*>(call.shared);
    call.team.for_each(units_ * parts_, [&](Index task, runtime::Worker& worker) {
      Task(blocking_, call, worker, task / parts_, {0, g.queries})
          .gather(loops::even_part(g.key_end(g.queries - 1), parts_, task % parts_),
                  totals + task * part_totals());
    });
    call.team.for_each(units_, [&](Index unit, runtime::Worker& worker) {
      Task(blocking_, call, worker, unit, {0, g.queries})
          .finish(totals + unit * parts_ * part_totals(), parts_);
    });
  }

  Blocking blocking_;
  Index units_;
  loops::Grid grid_;
  Index parts_ = 1;
};

}  // namespace

Blocking::Blocking(const Problem& problem, const runtime::Cpu& cpu)
    : geometry(problem),
      query(problem.inputs[query_input], geometry.rank()),
      key(problem.inputs[key_input], geometry.rank()),
      value(problem.inputs[value_input], geometry.rank()),
      mask(problem.inputs[mask_input], geometry.rank()),
      output(problem.outputs[0], geometry.rank()),
      isa(cpu.isa),
      tile(kernels::broadcast_tile(isa, DataType::float32)),
      direct_scores(kernels::direct_scores_kernel(isa)),
      kernel(kernels::attention_kernel(isa)),
      group(group_of(geometry)) {
  const Geometry& g = geometry;
  const Index lanes = tile.lanes;
  value_stride = round_up(g.value_size, lanes);
  panel_values =
      round_up(ceil_div(g.value_size, ceil_div(g.value_size, tile.max_columns())), lanes);
  // A block of keys and values takes up to half of L2, and divides a span.
  const Index row_bytes = (g.head_size + value_stride) * Index{sizeof(float)};
  const Index chains = row_bytes <= cpu.l2_bytes / 2 / (4 * loops::max_chain_steps) ? 4 : 2;
  block_keys = std::min(chains * loops::max_chain_steps, round_up(g.keys, tile.max_columns()));
  score_stride = round_up(odd_lines(block_keys), lanes);
  const Index strip_rows = g.key_end(0) < g.keys && group == 1 ? causal_strip_rows : max_strip_rows;
  strip_queries = std::min(g.queries, strip_rows / group);
  // The queries and the results take up to two thirds: to pack the keys again would cost more.
  const Index fitting = cpu.l2_bytes * 2 / 3 / row_bytes / group;
  block_queries = std::min(std::max<Index>(fitting / strip_queries, 1) * strip_queries,
                           round_up(g.queries, strip_queries));

  const Index rows = std::min(block_queries, g.queries) * group;
  const Index strip = strip_queries * group;
  // Transposing a key costs by its length, and reducing its products by the rows.
  packs_keys = !key.has_rows() || rows > std::clamp<Index>(g.head_size / 8, 8, 16) ||
               g.head_size > loops::max_chain_steps * kernels::copy_lanes(isa);

  runtime::ScratchLayout scratch;
  queries = scratch.reserve<float>(checked_product(rows, g.head_size));
  results = scratch.reserve<float>(checked_product(rows, value_stride));
  scores = scratch.reserve<float>(strip * score_stride);
  if (packs_keys) keys = scratch.reserve<float>(checked_product(block_keys, g.head_size));
  values =
      scratch.reserve<float>(checked_product(block_keys, round_up(g.value_size, panel_values)));
  if (has_mask()) staged_mask = scratch.reserve<float>(strip * score_stride);
  for (auto* slot : {&maxima, &sums}) *slot = scratch.reserve<float>(rows);
  for (auto* slot : {&mask_rows, &key_ends}) *slot = scratch.reserve<Index>(rows);
  for (auto* slot : {&query_rows, &score_rows, &weight_rows, &result_rows})
    *slot = scratch.reserve<Index>(strip);
  if (g.keys > span_keys) totals = scratch.reserve<double>(rows * total_stride());
  worker_bytes = scratch.bytes();
}

Offer plan_fused(const Problem& problem, const runtime::Cpu& cpu) {
  if (problem.inputs[key_input].element_count() == 0) return refuse("the key has no elements");
  return offer<Fused>(problem, cpu);
}

}  // namespace ranvier::ops::attention
