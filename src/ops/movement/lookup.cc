#include "ops/movement/lookup.h"

#include <algorithm>
#include <cstdlib>
#include <optional>

#include "loops/copy.h"
#include "loops/grid.h"
#include "ops/index_check.h"
#include "ops/movement/staged.h"
#include "ops/nested.h"

namespace ranvier::ops {
namespace {

/// Loops over the positions, outermost first. There are at least two.
struct Nest {
  Dims shape;
  Dims table;
  Dims index;
  Dims values;

  void add(Index size, Index table_stride, Index index_stride, Index value_stride) {
    const bool continues = !shape.empty() && table.back() == size * table_stride &&
                           index.back() == size * index_stride &&
                           values.back() == size * value_stride;
    if (continues) {
      size *= shape.back();
      for (Dims* each : {&shape, &table, &index, &values}) each->pop_back();
    }
    shape.push_back(size);
    table.push_back(table_stride);
    index.push_back(index_stride);
    values.push_back(value_stride);
  }

  void add_outer() {
    for (Dims* each : {&shape, &table, &index, &values}) {
      each->push_back(each == &shape ? 1 : 0);
      std::ranges::rotate(*each, each->end() - 1);
    }
  }
};

/// The positions in the order that the output is stored.
Nest nest_of(const Problem& problem, const Lookup& lookup, Index step) {
  const Dims table = Layout(lookup.table(problem)).select(lookup.table_dims).strides;
  const Dims index = Layout(problem.inputs[lookup.index_input]).select(lookup.index_dims).strides;
  const Dims values = Layout(lookup.values(problem)).select(lookup.value_dims).strides;
  Dims order = all_dims(lookup.shape.size());
  std::ranges::sort(order, {}, [&](Index each) {
    const auto dim = static_cast<int>(each);
    return -std::abs(lookup.reads() ? values[dim] : dim == lookup.dim ? step : table[dim]);
  });
  Nest nest;
  for (const Index each : order) {
    const auto dim = static_cast<int>(each);
    if (lookup.shape[dim] != 1) nest.add(lookup.shape[dim], table[dim], index[dim], values[dim]);
  }
  while (nest.shape.size() < 2) nest.add_outer();
  return nest;
}

class Direct final : public Computation {
 public:
  Direct(const Problem& problem, const runtime::Cpu& cpu)
      : problem_(problem),
        lookup_(lookup_of(problem)),
        lowest_(lowest_index(problem, lookup_)),
        element_bytes_(size_of(problem.outputs[0].type())),
        step_(lookup_.table(problem).rank() == 0 ? 0 : lookup_.table(problem).stride(lookup_.dim)),
        nest_(nest_of(problem, lookup_, step_)),
        kernel_(kernels::indexed_kernel(cpu.isa, lookup_.access, problem.outputs[0].type())),
        check_(problem.inputs[lookup_.index_input], lowest_, lookup_.table_size, cpu) {
    const auto count = static_cast<double>(product(nest_.shape));
    needs_.cycles = loops::traffic_cycles(2 * count * static_cast<double>(element_bytes_)) +
                    (nest_.index.back() == 0 ? 0 : 2 * count);
    if (!lookup_.reads()) {
      start_.emplace(reorder_family, reorder_problem(problem.inputs[0], problem.outputs[0]), cpu);
      needs_.cycles += start_->needs().cycles;
      needs_.heap_bytes = start_->heap_bytes();
    }
    if (count == 0) return;

    // Positions that may share an element of the output stay in one task, and so in their order.
    Dims granule = Dims::filled(nest_.shape.size(), 1);
    granule.back() = 64;
    for (int dim = 0; dim < granule.size(); ++dim) {
      if (!lookup_.reads() && nest_.table[dim] == 0) granule[dim] = nest_.shape[dim];
    }
    positions_ = {nest_.shape, nest_.shape, granule};
  }

  void check_values(const Call& call) const override {
    if (product(nest_.shape) > 0)
      check_.enforce(index_name(problem_), call.input(lookup_.index_input), call.team);
  }

  void run(const Call& call) const override {
    if (start_ && call.input(0) != call.output()) (*start_)->run(call);
    if (product(nest_.shape) == 0) return;
    const loops::Grid grid = positions_.refined(wanted_tasks(call.team));
    call.team.for_each(grid.count(),
                       [&](Index task, runtime::Worker&) { run_box(call, grid.box(task)); });
  }

 private:
  /// The team is sized for the copy of the input too, which an update in place does not need.
  Index wanted_tasks(const runtime::Team& team) const {
    constexpr Index least_task_positions = 8192;
    return std::min(lookup_.reads() ? team.wanted_tasks() : team.size(),
                    ceil_div(product(nest_.shape), least_task_positions));
  }

  void run_box(const Call& call, const loops::Box& box) const {
    const bool reads = lookup_.reads();
    const Dims& from = reads ? nest_.table : nest_.values;
    const Dims& to = reads ? nest_.values : nest_.table;
    const std::byte* const source = call.input(reads ? lookup_.table_input : Lookup::src_input) +
                                    dot(box.origin, from) * element_bytes_;
    std::byte* const destination = call.output() + dot(box.origin, to) * element_bytes_;
    const Index* const indices =
        call.input<Index>(lookup_.index_input) + dot(box.origin, nest_.index);
    const int row = nest_.shape.size() - 2;
    for_each_index(Dims(box.extent.begin(), box.extent.begin() + row), [&](const Dims& outer) {
      kernel_({box.extent[row], box.extent.back(), source + dot(outer, from) * element_bytes_,
               from[row], from.back(), destination + dot(outer, to) * element_bytes_, to[row],
               to.back()},
              {indices + dot(outer, nest_.index), nest_.index[row], nest_.index.back(), step_,
               -lowest_});
    });
  }

  const Problem& problem_;
  Lookup lookup_;
  Index lowest_;
  Index element_bytes_;
  Index step_;
  Nest nest_;
  kernels::IndexedKernel kernel_;
  IndexCheck check_;
  std::optional<Nested> start_;
  loops::Grid positions_;
};

}  // namespace

Offer plan_lookup(const Problem& problem, const runtime::Cpu& cpu) {
  return offer<Direct>(problem, cpu);
}

}  // namespace ranvier::ops
