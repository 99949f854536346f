// Attention's gradients a strip of queries at a time: the sizes, the tasks, and the sums of their
// shares.

#include <numeric>

#include "loops/copy.h"
#include "ops/attention/backward_task.h"

namespace ranvier::ops::attention {
namespace {

/// A strip's queries are the depth of two products, and each strip reads all the keys again. Fewer
/// waste less beside a causal mask's diagonal.
Index queries_in_strip(const Geometry& g) {
  constexpr Index most = 96;
  const Index limit = g.key_end(0) < g.keys ? std::clamp<Index>(g.keys / 8, 32, most) : most;
  return std::min(g.queries, round_up(ceil_div(g.queries, ceil_div(g.queries, limit)), 16));
}

/// Few units are too few tasks, so their strips are dealt out. That changes the sums, so it cannot
/// follow the number of threads.
Index parts_of_unit(Index units, Index rows) {
  constexpr Index wanted_tasks = 24;
  constexpr Index least_rows = 256;  // They repay packing the keys, and adding up the shares.
  return std::clamp<Index>(rows / least_rows, 1, ceil_div(wanted_tasks, units));
}

/// A panel of wider rows must not crowd into some of the cache's sets.
Index stride_for(Index size, const kernels::Tile& tile) {
  return size <= tile.max_columns() ? round_up(size, tile.lanes) : odd_lines(size);
}

Dims with_heads(Dims batch, Index heads) {
  batch.back() = heads;
  return batch;
}

class FusedBackward final : public Computation {
 public:
  FusedBackward(const Problem& problem, const runtime::Cpu& cpu)
      : blocking_(problem, forward_of(problem), cpu),
        add_(kernels::combine_kernel(cpu.isa, StepKind::add)) {
    const BackwardBlocking& b = blocking_;
    const Geometry& g = b.geometry;
    runtime::ScratchLayout scratch;
    const Index floats = std::max({summed_floats, g.head_size, g.value_size});
    sums_ = scratch.reserve<float>(floats);
    totals_ = scratch.reserve<double>(floats);

    const double pairs = static_cast<double>(product(g.batch) * g.queries) *
                         static_cast<double>(g.key_end(0) + g.key_end(g.queries - 1)) / 2;
    needs_.cycles =
        0.6 * pairs * static_cast<double>(3 * g.head_size + 2 * g.value_size) / b.tile.lanes;
    for (const TensorDesc& output : problem.outputs)
      needs_.cycles += static_cast<double>(output.element_count());
    needs_.worker_bytes = std::max(b.worker_bytes, scratch.bytes());
    needs_.shared_bytes = b.shared.bytes();
  }

  void run(const Call& call) const override {
    call.team.for_each(blocking_.units() * blocking_.parts,
                       [&](Index task, runtime::Worker& worker) {
                         run_backward_task(blocking_, call, worker.scratch, task);
                       });
    for (const Input each : {query_input, key_input, value_input}) {
      if (blocking_.gradients[each].pending) add_shares(call, each);
    }
  }

 private:
  static constexpr Index summed_floats = 4096;

  void add_shares(const Call& call, Input output) const {
    const Gradient& gradient = blocking_.gradients[output];
    const Index rows = gradient.matrix_shape[0];
    const Index columns = gradient.matrix_shape[1];
    const Index pieces = ceil_div(rows, std::max<Index>(summed_floats / columns, 1));
    Dims terms = gradient.shares;
    for (int dim = 0; dim < terms.size(); ++dim) terms[dim] /= gradient.batch[dim];

    call.team.for_each(product(gradient.batch) * pieces, [&](Index task, runtime::Worker& worker) {
      const Dims index = index_at(gradient.batch, task / pieces);
      const loops::Range piece = loops::even_part(rows, pieces, task % pieces);
      const Index count = piece.count * columns;
      LongSum sum(std::span(sums_.in(worker.scratch), count), totals_.in(worker.scratch));
      for_each_index(terms, [&](const Dims& term) {
        Index share = 0;
        for (int dim = 0; dim < terms.size(); ++dim)
          share = share * gradient.shares[dim] + index[dim] * terms[dim] + term[dim];
        const float* const from =
            gradient.pending->in(call.shared) + (share * rows + piece.first) * columns;
        add_({1, count, from, 0, 1, sum.next(), 0, 1}, 1);
      });
      loops::copy(blocking_.isa, {piece.count, columns},
                  {sum.result(), Layout(DataType::float32, {columns, 1})},
                  {gradient.matrix_in(call.output(output), task / pieces),
                   gradient.tensor.matrix,
                   {piece.first, 0}});
    });
  }

  BackwardBlocking blocking_;
  kernels::CombineKernel add_;
  runtime::Slot<float> sums_;
  runtime::Slot<double> totals_;
};

}  // namespace

BackwardBlocking::BackwardBlocking(const Problem& problem, const Problem& forward,
                                   const runtime::Cpu& cpu)
    : geometry(forward),
      grad_output(problem.inputs[grad_output_input], geometry.rank()),
      query(forward.inputs[query_input], geometry.rank()),
      key(forward.inputs[key_input], geometry.rank()),
      value(forward.inputs[value_input], geometry.rank()),
      mask(forward.inputs[mask_input], geometry.rank()),
      isa(cpu.isa),
      tile(kernels::broadcast_tile(isa, DataType::float32)),
      strided_tile(kernels::strided_tile(isa)),
      kernel(kernels::attention_kernel(isa)),
      group(std::gcd(geometry.heads_per_key, geometry.heads_per_value)),
      strip_queries(queries_in_strip(geometry)),
      parts(parts_of_unit(units(), group * geometry.queries)),
      key_stride(stride_for(geometry.head_size, tile)),
      value_stride(stride_for(geometry.value_size, tile)),
      score_stride(round_up(odd_lines(geometry.keys), tile.lanes)),
      keys_fit_cache(8 * geometry.keys * (key_stride + value_stride) * kernels::step_bytes <=
                     cpu.l2_bytes),
      gradients{
          Gradient(problem.outputs[query_input], geometry.batch, shared),
          Gradient(problem.outputs[key_input],
                   with_heads(geometry.batch, geometry.batch.back() / group * parts), shared),
          Gradient(problem.outputs[value_input],
                   with_heads(geometry.batch, geometry.batch.back() / group * parts), shared)} {
  const Geometry& g = geometry;
  runtime::ScratchLayout scratch;
  const Index key_floats = checked_product(g.keys, key_stride);
  const Index value_floats = checked_product(g.keys, value_stride);
  for (auto* slot : {&key_rows, &key_sums}) *slot = scratch.reserve<float>(key_floats);
  value_sums = scratch.reserve<float>(value_floats);
  key_panels = scratch.reserve<float>(panel_floats(g.head_size));
  value_panels = scratch.reserve<float>(panel_floats(g.value_size));
  if (ceil_div(group * head_strips(), parts) > LongSum::float_terms) {
    key_totals = scratch.reserve<double>(key_floats);
    value_totals = scratch.reserve<double>(value_floats);
  }

  // The strided tile reads a last row to the end of its vector.
  for (auto* slot : {&queries, &grad_queries})
    *slot = scratch.reserve<float>(strip_queries * g.head_size + tile.lanes);
  grad_outputs = scratch.reserve<float>(strip_queries * g.value_size + tile.lanes);
  for (auto* slot : {&scores, &grad_scores})
    *slot = scratch.reserve<float>(strip_queries * score_stride);
  if (has_mask()) staged_mask = scratch.reserve<float>(strip_queries * score_stride);
  weight_sums = scratch.reserve<float>(strip_queries);
  for (auto* slot : {&a_rows, &c_rows, &mask_rows})
    *slot = scratch.reserve<Index>(std::max(strip_queries, g.keys));
  worker_bytes = scratch.bytes();
}

Offer plan_fused_backward(const Problem& problem, const runtime::Cpu& cpu) {
  const auto is_empty = [](const TensorDesc& desc) { return desc.element_count() == 0; };
  if (std::ranges::any_of(problem.outputs, is_empty)) return refuse("an input has no elements");
  return offer<FusedBackward>(problem, cpu);
}

}  // namespace ranvier::ops::attention
